//! The functions of one version of the catalog. A plan names its functions, so all nodes of a query must have the
//! same set, which they tell by its digest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::{Expr, LogicalPlan};
use parking_lot::Mutex;
use withy_model::Function;
use withy_node::handle::KnownCatalog;

use super::Program;
use super::udf::udf;

pub(crate) struct FunctionSet {
    /// 0 for none.
    pub digest: u64,
    pub programs: BTreeMap<String, Arc<Program>>,
    /// The node's settings and functions, and these. It is boxed as that of the node is.
    pub state: Box<dyn Deref<Target = SessionState> + Send + Sync>,
}

/// The set that was last asked for.
#[derive(Default)]
pub(crate) struct FunctionSets(Mutex<Option<Arc<FunctionSet>>>);

impl FunctionSets {
    pub fn of(&self, catalog: &KnownCatalog, base: &SessionState) -> Arc<FunctionSet> {
        let digest = catalog.functions().fold(0, |all, it| all ^ it.digest);
        let mut last = self.0.lock();
        if let Some(same) = last.as_ref().filter(|it| it.digest == digest) {
            return same.clone();
        }
        let mut programs = BTreeMap::new();
        let mut state = base.clone();
        for stored in catalog.functions() {
            let known = last.as_ref().and_then(|it| it.programs.get(&stored.name));
            let known = known.filter(|it| it.digest == stored.digest).cloned();
            let new = || {
                Function::try_from(stored.clone())
                    .ok()
                    .map(Program::new)
                    .map(Arc::new)
            };
            if let Some(program) = known.or_else(new) {
                state.register_udf(Arc::new(udf(program.clone()))).ok();
                programs.insert(stored.name.clone(), program);
            }
        }
        let set = FunctionSet {
            digest,
            programs,
            state: Box::new(Box::new(state)),
        };
        last.insert(Arc::new(set)).clone()
    }
}

impl FunctionSet {
    /// The names of those that a plan calls.
    pub fn called_in(&self, plan: &LogicalPlan) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        let mut note = |expr: &Expr| {
            if let Expr::ScalarFunction(call) = expr
                && self.programs.contains_key(call.name())
            {
                names.insert(call.name().to_owned());
            }
            Ok(TreeNodeRecursion::Continue)
        };
        if !self.programs.is_empty() {
            let walk =
                |operator: &LogicalPlan| operator.apply_expressions(|expr| expr.apply(&mut note));
            plan.apply_with_subqueries(walk).ok();
        }
        names
    }
}
