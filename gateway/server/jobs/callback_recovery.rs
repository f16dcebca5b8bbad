//! After an upgrade, or an edit of a callback format, reads the stored callbacks again for their
//! receipts and other details.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::digest::digest;
use crate::ledger::Callback;
use crate::server::App;

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub fn start(app: &Arc<App>) {
    if !app.callbacks.is_empty() {
        app.tasks.in_background(run(app.clone()));
    }
}

/// Ends when every callback has been read. A pass that is interrupted goes on at the next start, or
/// with the formats of the next configuration.
async fn run(app: Arc<App>) {
    let routes = app.callbacks.values();
    let formats = digest(routes.flat_map(|route| [&route.name, &route.format.digest]));
    loop {
        let (shared, formats, began) = (app.clone(), formats.clone(), Instant::now());
        let step = app.ledger.transact(move |ledger, tx, now| {
            if shared.pipeline.successor.get().is_some() {
                return Ok(false);
            }
            let read = |callback: &Callback| {
                let route = shared.callbacks.get(&callback.route)?;
                let notice = route.notice(&callback.body, callback.id)?;
                Some((route.upstream.clone(), notice))
            };
            ledger.recover_details(tx, &formats, read, now)
        });
        let rest = match step.await {
            Ok(false) => return,
            // Payments get at least half of the store's time.
            Ok(true) => began.elapsed(),
            // The store logs its errors.
            Err(_) => RETRY_AFTER,
        };
        tokio::time::sleep(rest).await;
    }
}
