//! *Point statements*: a SELECT of a few rows of one table, by key, by unique index, or from a range
//! with a LIMIT. One runs on the node that got it as a get, a scan or a find would, with no plan and
//! no task. So does a simple INSERT, UPDATE or DELETE of one row.
//!
//! This is a shortcut, and never changes an answer. It *declines* whatever it is not sure of: any
//! other syntax, a value of another type than its column, a stale definition, or a range that turns
//! out to be long. The statement is then planned like any other, which also gives it its error.

mod access;
mod bind;
mod change;
mod run;
mod syntax;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use parking_lot::RwLock;
use withy_model::{Reason, Result};
use withy_node::handle::NodeHandle;

use self::access::Access;
use self::bind::Bound;
pub(super) use self::change::Change;
use self::syntax::{Select, Verb};
use super::answer::Answer;
use super::statement::Request;
use crate::plan::Strategy;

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

    fn of_read(&self, request: &Request) -> Option<Arc<Select>> {
        self.parse(&request.text)
            .filter(|it| it.verb == Verb::Read && request.strategy == Strategy::Auto)
    }

    /// Whether the request has the form of a point statement that reads some rows.
    pub fn may_read(&self, request: &Request) -> bool {
        self.of_read(request)
            .is_some_and(|it| !it.conditions.is_empty())
    }

    /// The request as a statement of a transaction, which may yet decline.
    pub(super) fn change<'a>(&self, request: &'a Request) -> Option<Change<'a>> {
        Some(Change::new(self.parse(&request.text)?, request))
    }

    /// Runs a SELECT that is a transaction of its own, unless it declines.
    pub(super) async fn read(
        &self,
        node: &NodeHandle,
        request: &Request,
    ) -> Result<Option<Answer>> {
        let Some(select) = self.of_read(request) else {
            return Ok(None);
        };
        let catalog = node.catalog();
        let Some(bound) = Bound::new(&select, &catalog, request) else {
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
    pub async fn schema(&self, node: &NodeHandle, request: &Request) -> Result<Option<SchemaRef>> {
        let Some(select) = self.of_read(request) else {
            return Ok(None);
        };
        let catalog = node.fresh_catalog().await?;
        let bound = Bound::new(&select, &catalog, request);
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
