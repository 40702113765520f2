//! A point statement with its names resolved and its parameters in place.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use withy_model::{BoundFilter, Column, Comparison, Result, Table, Type, Value};
use withy_node::handle::KnownCatalog;

use super::syntax::{Item, Operand, Select, Verb};
use crate::errors::from_arrow;
use crate::sql::statement::Request;
use crate::types::{array_of, field_of};

pub(super) struct Bound<'a> {
    pub table: &'a Arc<Table>,
    /// The position in the table of each column of the result.
    pub positions: Vec<usize>,
    pub schema: SchemaRef,
    pub filters: Vec<BoundFilter>,
    /// An expression, and the value that it must equal. Only an index on it can test that.
    pub computed: Option<(String, Value)>,
    /// The positions of the columns of ORDER BY, each with whether it descends.
    pub order: Vec<(usize, bool)>,
    pub limit: Option<usize>,
    pub offset: usize,
}

impl<'a> Bound<'a> {
    pub fn new(select: &Select, catalog: &'a KnownCatalog, request: &Request) -> Option<Self> {
        let parameters = &request.parameters[..];
        let table = catalog
            .table(&select.table)
            .filter(|it| request.rights.allows(it))?;
        if table.is_hidden() || parameters.len() != select.parameters {
            return None;
        }
        let columns = table.columns();
        let names: Vec<_> = columns.iter().map(|it| it.name.to_lowercase()).collect();
        let position_of = |name: &str| table.named().find(|&it| names[it] == name);

        let mut items = Vec::new();
        for item in &select.items {
            match item {
                Item::All => {
                    let shown = table.declared();
                    items.extend(shown.map(|position| (position, &names[position])));
                }
                Item::Column { name, alias } => {
                    items.push((position_of(name)?, alias.as_ref().unwrap_or(name)));
                }
            }
        }
        let mut taken = HashSet::new();
        let mut fields = Vec::with_capacity(items.len());
        for &(position, name) in &items {
            taken.insert(name).then_some(())?;
            let defined = || position_of(name).map(|it| &columns[it].name);
            let spelled = select.spellings.get(name).or_else(defined).unwrap_or(name);
            let field = field_of(&columns[position]).with_nullable(true);
            fields.push(field.with_name(spelled));
        }

        let value_of = |operand: &Operand| operand.value(parameters);
        let mut filters = Vec::new();
        let mut computed = None;
        for condition in &select.conditions {
            if condition.is_computed {
                let is_lookup =
                    select.verb == Verb::Read && condition.comparison == Comparison::Equal;
                (is_lookup && computed.is_none()).then_some(())?;
                computed = Some((
                    condition.column.clone(),
                    value_of(condition.operand.as_ref()?),
                ));
                continue;
            }
            let position = position_of(&condition.column)?;
            let comparison = condition.comparison;
            let value = match &condition.operand {
                Some(operand) => comparable(&columns[position], comparison, value_of(operand))?,
                None => Value::Null,
            };
            filters.push(BoundFilter {
                position,
                comparison,
                value,
            });
        }
        let mut order = Vec::new();
        for key in &select.order {
            let position = position_of(&key.column)?;
            // The name of another column of the result would come first.
            let is_shadowed = |it: &(usize, &String)| *it.1 == key.column && it.0 != position;
            (!items.iter().any(is_shadowed)).then_some(())?;
            order.push((position, key.is_descending));
        }
        let count = |operand: &Option<Operand>| match operand.as_ref().map(value_of) {
            Some(Value::Int(count)) => usize::try_from(count).ok().map(Some),
            Some(_) => None,
            None => Some(None),
        };
        Some(Self {
            table,
            positions: items.iter().map(|it| it.0).collect(),
            schema: Arc::new(Schema::new(fields)),
            filters,
            computed,
            order,
            limit: count(&select.limit)?,
            offset: count(&select.offset)?.unwrap_or(0),
        })
    }

    /// The result for whole rows of the table.
    pub fn batch(&self, rows: &[Vec<Value>]) -> Result<RecordBatch> {
        let column =
            |&position: &usize| array_of(rows, position, self.table.columns()[position].ty);
        let columns = self.positions.iter().map(column).collect();
        RecordBatch::try_new(self.schema.clone(), columns).map_err(from_arrow)
    }
}

/// The value in its column's own type, if SQL is sure to compare the two just as the store does.
pub(super) fn comparable(column: &Column, comparison: Comparison, value: Value) -> Option<Value> {
    let is_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
    match (column.ty, value) {
        (Type::Bool, value @ Value::Bool(_))
        | (Type::Int, value @ Value::Int(_))
        | (Type::Text, value @ Value::Text(_))
        | (Type::Bytes, value @ Value::Bytes(_))
        | (Type::Date, value @ Value::Date(_))
        | (Type::Timestamp, value @ Value::Timestamp(_))
        | (Type::Uuid, value @ Value::Uuid(_)) => Some(value),
        (Type::Decimal { .. }, value @ (Value::Int(_) | Value::Decimal(_))) => {
            column.coerce(value).ok()
        }
        (Type::Uuid, Value::Text(text)) if is_equality && text.len() == 36 => {
            Value::parse(&text, Type::Uuid).ok()
        }
        (Type::Date, Value::Text(text)) if has_shape(&text, &[10]) => {
            Value::parse(&text, Type::Date).ok()
        }
        (Type::Timestamp, Value::Text(text)) if has_shape(&text, &[10, 19]) => {
            Value::parse(&text, Type::Timestamp).ok()
        }
        _ => None,
    }
}

/// Whether a text is a date, or a date with a time to the second, in the plainest spelling.
fn has_shape(text: &str, lengths: &[usize]) -> bool {
    let fits = |(found, wanted): (u8, u8)| match wanted {
        b'0' => found.is_ascii_digit(),
        b' ' => matches!(found, b' ' | b'T'),
        _ => found == wanted,
    };
    lengths.contains(&text.len()) && text.bytes().zip(*b"0000-00-00 00:00:00").all(fits)
}
