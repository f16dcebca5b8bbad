//! The parts of a running gateway, as its HTTP handlers and background jobs reach them.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::config::StatementLayouts;
use crate::base::tasks::Tasks;
use crate::identity::IdentityContext;
use crate::pipeline::{Pipeline, PipelineContext};
use crate::store::LedgerHandle;
use crate::upstream::callback::Routes;

pub struct App {
    pub ledger: Arc<LedgerHandle>,
    pub identity: Arc<IdentityContext>,
    pub pipeline: Arc<PipelineContext>,
    pub calls: Pipeline,
    pub callbacks: Routes,
    pub statement_layouts: StatementLayouts,
    /// See `api::upload`.
    pub uploads: Arc<Semaphore>,
    pub tasks: Tasks,
}
