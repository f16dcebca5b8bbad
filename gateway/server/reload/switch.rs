//! Puts an edited configuration in force, atomically.
//!
//! The new [`App`] is built beside the old one, which changes nothing. One transaction then checks
//! it against the store, builds the balances of its new budgets, withdraws the votes that it voids,
//! and audits it. As soon as that commits, and before any other transaction can run, the store's
//! writer swaps three pointers:
//!
//! | Pointer | So that |
//! |---|---|
//! | The ledger's rules | Every later transaction counts towards the new budgets, even the outcome of an older call |
//! | The old pipeline's successor | A call that was checked under the old configuration, and is not yet admitted, starts again |
//! | The `App` | New requests and jobs see the new configuration |
//!
//! So in the audit log, every admission before the reload's record was decided wholly by the old
//! configuration, and every one after it wholly by the new. A call that was admitted before goes on
//! with its old upstream and manifest, which it keeps alive.

use serde_json::json;

use super::{Edit, Rejection, Reloader};
use crate::base::source::SourceError;
use crate::identity::access;
use crate::ledger::{Stored, Tx};
use crate::model::audit::{Event, Kind};
use crate::policy::Role;
use crate::server::App;
use crate::server::jobs::{callback_recovery, policy_reload};
use crate::server::ledger_setup::LedgerSetup;

impl Reloader {
    pub(super) async fn switch(&self, old: &App, edit: Edit) -> Stored<Result<(), Rejection>> {
        let Edit {
            config,
            mut settings,
            tls,
            changed,
        } = edit;
        let (warnings, providers) = (
            settings.warnings(&config),
            std::mem::take(&mut settings.providers),
        );
        let mut setup = LedgerSetup::new(&config, &settings, old.ledger.store.is_shared());
        let rules = setup.rules.clone();
        let building = App::build(&self.persistent, Some(old), &config, settings, rules, tls);
        let (new, upstreams) = building.await?;

        *new.config.tried_files.lock() = old.config.tried_files.lock().clone();
        setup.summary["config_revision"] = json!(new.config.revision);
        setup.summary["previous_revision"] = json!(old.config.revision);
        setup.summary["changed"] = json!(changed);
        let policies = Some((old.pipeline.policy.status(), new.pipeline.policy.status())).filter(
            |(before, after)| before.revision != after.revision || before.rejection.is_some(),
        );
        let policy_event = (policies.as_ref()).map(|(before, after)| {
            policy_reload::reload_event(Role::InForce, before, after, old.ledger.clock.now())
        });
        let (identity, file) = (
            old.identity.clone(),
            config.read_from().map(ToOwned::to_owned),
        );
        let record = move |tx: &mut dyn Tx| {
            let now = identity.ledger.clock_check.now();
            for upstream in &setup.upstreams {
                // Calls, callbacks and freezes in progress would go on under the old name.
                if upstream.awaits_rename(tx, now)? {
                    let setting = format!("upstreams.{}.renamed_from", upstream.name);
                    return Ok(Err(Rejection::NeedsRestart(vec![setting])));
                }
            }
            let event = Event::new(Kind::ConfigReloaded, now).with(setup.summary.clone());
            if let Err(reason) = setup.open(tx, &event, now)? {
                let file = file.unwrap_or_default();
                return Ok(Err(SourceError::new(file.display(), reason.message).into()));
            }
            policy_event.iter().try_for_each(|event| tx.audit(event))?;
            access::withdraw_void_votes(&identity, &setup.rules, tx, now).map(Ok)
        };
        let (current, next) = (self.app.clone(), new.clone());
        let swap = move |recorded: Stored<Result<(), Rejection>>| {
            let old = current.get();
            match &recorded {
                Ok(Ok(())) => {
                    next.ledger
                        .rules_in_force
                        .replace(next.ledger.rules.clone());
                    old.pipeline.successor.get_or_init(|| next.calls.clone());
                    current.replace(next);
                }
                Ok(Err(_)) => {}
                // The commit may have taken effect, and the old budgets must go on binding.
                Err(_) => old.ledger.rules.doubt_meters(),
            }
            recorded
        };
        if let Err(rejection) = old.ledger.store.transact_then(record, swap).await? {
            return Ok(Err(rejection));
        }

        upstreams.apply();
        // `[[issuers]]` is as it was, so these are the same providers.
        for (in_force, loaded) in new.identity.providers.iter().zip(providers) {
            in_force.client_secret.replace(loaded.client_secret.get());
        }
        callback_recovery::start(&new);
        tracing::info!(
            "configuration revision {} is in force; it changes {}",
            new.config.revision,
            changed.join(", ").escape_debug()
        );
        if let Some((before, after)) = &policies {
            policy_reload::log_reload(Role::InForce, before, after);
        }
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        Ok(Ok(()))
    }
}
