//! The parts of a node that its handle calls.

use std::sync::Arc;

use withy_store::Disk;

use super::lease::ShortTurns;
use super::serials::Serials;
use crate::context::Context;
use crate::control::Catalog;
use crate::gateway::Gateway;
use crate::replica::Registry;
use crate::routing::{MetaClient, Reports, Router};
use crate::transport::Transport;
use crate::txn::IntentResolver;

pub(crate) struct HandleParts {
    pub context: Arc<Context>,
    pub disk: Arc<Disk>,
    pub transport: Arc<Transport>,
    pub router: Arc<Router>,
    pub meta: Arc<MetaClient>,
    pub reports: Reports,
    pub registry: Arc<Registry>,
    pub resolver: Arc<IntentResolver>,
    pub gateway: Arc<Gateway>,
    pub catalog: Catalog,
    pub short_turns: ShortTurns,
    pub serials: Serials,
}
