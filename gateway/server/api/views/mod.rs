//! The admin API's request and response types, which the console and the command line share.

mod accounts;
mod batches;
mod calls;
mod controls;
mod search;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use accounts::{
    AccountRequestView, AgentView, ClientView, GrantView, NewClient, NewPerson, PersonView, Proved,
    Reset,
};
pub use batches::{BatchView, NewBatch, RowQuery, RowView, RowsView, Striking};
pub use calls::{
    Approval, CallQuery, CallView, CallbackView, Denial, Ended, ItemView, LikePayment, Settling,
    TimelineEntry,
};
pub use controls::{Acceptance, BalanceView, FreezeTarget, FreezeView, MandateView, NewMandate};
pub use search::{AttemptView, AuditPage, AuditQuery, Found, PaymentPage, SearchPage, TotalsView};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}
