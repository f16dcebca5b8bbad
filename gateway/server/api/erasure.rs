//! Erases personal data at an administrator's request.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AdminContext, Reply, invalid};
use crate::evidence::oscal::Scope;
use crate::identity::people::{Offered, prove};
use crate::ledger::Erased;
use crate::model::reason::ledger_unavailable;
use crate::store::retention;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Erasing {
    /// The first day to keep, in the profile's time zone, or an instant such as
    /// 2026-06-01T09:00:00Z.
    pub before: String,
    #[serde(default)]
    pub proof: Offered,
}

pub(super) async fn erase(
    admin: &AdminContext,
    _: &str,
    Erasing { before, proof }: Erasing,
) -> Reply<Erased> {
    let (app, by) = (admin.app().clone(), admin.person.id.clone());
    let before = match Scope::period(Some(&before), None, &app.pipeline.profile.time_zone)
        .map_err(invalid)?
    {
        Scope::Period {
            from: Some(before), ..
        } if before <= app.ledger.clock.now() => before,
        _ => return Err(invalid("`before` is in the future")),
    };
    prove(&app.identity, &admin.person, proof).await?;
    // Spawned, so that erasure continues if the client disconnects.
    let stopping = app.tasks.stopping.clone();
    let work = async move { retention::erase(&app.ledger, before, Some(by)).await };
    let erasing = admin
        .app()
        .tasks
        .spawn(stopping.run_until_cancelled_owned(work));
    Ok(erasing
        .await
        .ok()
        .flatten()
        .ok_or_else(ledger_unavailable)??)
}
