//! [`ViewClient`]: reading a view as a table is scanned, by way of SQL.

use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use withy_model::{Comparison, Error, Reason, Result, Row, Table, Value, View};

use super::{QueryResult, Sql, run_sql};
use crate::catalog;
use crate::connection::Connection;
use crate::scan::Scan;

/// A view, from [`Client::view`](crate::Client::view).
#[derive(Clone)]
pub struct ViewClient {
    connection: Connection,
    view: View,
    shape: Table,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl ViewClient {
    pub(crate) async fn open(connection: &Connection, name: &str) -> Result<Self> {
        let mut views = catalog::views(connection).await?.into_iter();
        let missing = || Error::new(Reason::TableNotFound, format!("there is no view {name}"));
        let view = views.find(|it| it.name == name).ok_or_else(missing)?;
        Ok(Self {
            connection: connection.clone(),
            shape: view.as_table()?,
            view,
        })
    }

    pub fn definition(&self) -> &View {
        &self.view
    }

    /// Its name and columns as a table's, for [`Filter::parse_all`](crate::Filter::parse_all).
    pub fn shape(&self) -> &Table {
        &self.shape
    }

    /// The rows of one instant. Of `scan`, it takes the filters, the columns and the limit, and refuses
    /// what needs a key or a snapshot.
    pub fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Row>> {
        let connection = self.connection.clone();
        let sql = self.select(scan, false);
        let next =
            |mut result: QueryResult| async { Ok(result.next().await?.map(|row| (row, result))) };
        stream::once(async move { run_sql(&connection, sql?).await })
            .map_ok(move |result| stream::try_unfold(result, next))
            .try_flatten()
            .boxed()
    }

    /// How many rows [`scan`](Self::scan) would give.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let mut result = run_sql(&self.connection, self.select(scan, true)?).await?;
        match result.next().await?.as_ref().map(Row::values) {
            Some([Value::Int(count)]) => Ok(count.unsigned_abs()),
            _ => Err(Error::internal("a node's reply lacks its count")),
        }
    }

    fn select(&self, scan: Scan, counts: bool) -> Result<Sql> {
        let shape = &self.shape;
        let has_bounds = [&scan.equal, &scan.from, &scan.to]
            .iter()
            .any(|it| !it.is_empty());
        if has_bounds || scan.prefix.is_some() || scan.reverse || scan.has_snapshot() {
            return Err(Error::invalid(format!(
                "{} {} has no key and no snapshots; choose its rows with filters, or use SQL",
                self.view.kind(),
                shape.name()
            )));
        }
        let name_at = |position: usize| quoted(&shape.columns()[position].name);
        let mut positions = shape.positions(scan.columns.iter().map(String::as_str))?;
        if positions.is_empty() {
            positions.extend(shape.declared());
        }
        let names: Vec<_> = positions.into_iter().map(name_at).collect();
        let mut text = format!(
            "select {} from {} where true",
            names.join(", "),
            quoted(shape.name())
        );
        let mut values = Vec::new();
        for filter in shape.bind(shape.normalize(scan.filters)?)? {
            let test = match filter.comparison {
                Comparison::Equal => "= ?",
                Comparison::NotEqual => "<> ?",
                Comparison::Less => "< ?",
                Comparison::LessOrEqual => "<= ?",
                Comparison::Greater => "> ?",
                Comparison::GreaterOrEqual => ">= ?",
                Comparison::IsNull => "is null",
                Comparison::IsNotNull => "is not null",
            };
            text += &format!(" and {} {test}", name_at(filter.position));
            values.extend(test.ends_with('?').then_some(filter.value));
        }
        if let Some(rows) = scan.limit {
            text += &format!(" limit {}", rows.min(i64::MAX as u64));
        }
        if counts {
            text = format!("select count(*) from ({text}) as chosen");
        }
        Ok(values.into_iter().fold(Sql::new(text), Sql::bind))
    }
}
