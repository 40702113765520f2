//! *Point statements*: a SELECT of a few rows of one table, by key, by unique index, or from a range
//! with a LIMIT. One runs on the node that got it as a get, a scan or a find would, with no plan and
//! no task.
//!
//! This is a shortcut, and never changes an answer. It *declines* whatever it is not sure of: any
//! other syntax, a value of another type than its column, a stale definition, or a range that turns
//! out to be long. The statement is then planned like any other, which also gives it its error.

mod access;
mod bind;
mod run;
mod syntax;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::RwLock;
use withy_model::{Reason, Result, Value};
use withy_node::handle::NodeHandle;

use self::access::Access;
use self::bind::Bound;
pub(crate) use self::run::PointRows;
use self::syntax::Select;

/// Longer statements are not looked at.
const MOST_TEXT_BYTES: usize = 8 << 10;
/// How many parsed statements are kept.
const MOST_KEPT: usize = 512;

/// The point statements that a node has parsed lately, by their text.
#[derive(Default)]
pub(crate) struct Points(RwLock<HashMap<String, Arc<Select>>>);

impl Points {
    fn parse(&self, text: &str) -> Option<Arc<Select>> {
        if text.len() > MOST_TEXT_BYTES {
            return None;
        }
        if let Some(select) = self.0.read().get(text) {
            return Some(select.clone());
        }
        let select = Arc::new(Select::parse(text)?);
        let mut kept = self.0.write();
        if kept.len() >= MOST_KEPT {
            // Statements with parameters are the ones that come again.
            kept.retain(|_, it| it.parameters > 0 && rand::random_bool(0.9));
        }
        kept.insert(text.to_owned(), select.clone());
        Some(select)
    }

    /// Runs a statement, unless it declines.
    pub async fn run(
        &self,
        node: &NodeHandle,
        text: &str,
        parameters: &[Value],
    ) -> Result<Option<PointRows>> {
        let Some(select) = self.parse(text) else {
            return Ok(None);
        };
        let catalog = node.catalog();
        let Some(bound) = Bound::new(&select, &catalog, parameters) else {
            return Ok(None);
        };
        let Some(access) = Access::choose(&bound, &catalog) else {
            return Ok(None);
        };
        match run::run(node, &bound, &access).await {
            Err(error) if !has_waited(error.reason) => Ok(None),
            outcome => outcome,
        }
    }

    /// The columns of a statement's result by the latest catalog, unless it declines.
    pub async fn schema(
        &self,
        node: &NodeHandle,
        text: &str,
        parameters: &[Value],
    ) -> Result<Option<SchemaRef>> {
        let Some(select) = self.parse(text) else {
            return Ok(None);
        };
        let catalog = node.fresh_catalog().await?;
        let bound = Bound::new(&select, &catalog, parameters);
        Ok(bound.map(|it| it.schema))
    }
}

/// Whether an error comes only after a request's whole time, which a plan would take once more.
fn has_waited(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::NoMajority | Reason::Unreachable | Reason::Contended
    )
}
