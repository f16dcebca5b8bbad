//! Decides the queued calls under the shadow policy, and adds the differences to the store.
//!
//! The work is throttled to a fortieth of the CPU time that the gateway has: after each short turn
//! it sleeps in proportion. A low thread priority would not do. It does not protect a container's
//! CPU quota, and a starved evaluation would pass its time limit and be reported as a block.

use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::task::spawn_blocking;

use crate::evidence::shadow::Comparisons;
use crate::policy::{Policy, Shadow};
use crate::server::App;

const TURN: Duration = Duration::from_millis(5);
const COMMIT_EVERY: Duration = Duration::from_secs(1);
/// How long a stop works on what is queued. The rest is counted as dropped.
const LAST_TURN: Duration = Duration::from_secs(2);

/// The sleep after a turn, as a multiple of the turn's CPU time.
static REST_FACTOR: LazyLock<u32> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    40_u32.div_ceil(u32::try_from(cores).unwrap_or(u32::MAX)) - 1
});

/// Works on the queue in the background until it is empty.
pub fn round(app: &Arc<App>) {
    let shadow = app.pipeline.policy.shadow();
    let has_work = |shadow: &&Shadow| shadow.backlog() != (0, 0);
    let Some(claim) = shadow.filter(has_work).and_then(Shadow::try_claim) else {
        return;
    };
    let task_app = app.clone();
    // Not cancelled at a stop, which would lose what was compared and not yet committed.
    app.tasks.spawn(async move {
        while work_and_commit(&task_app).await {}
        drop(claim);
    });
}

/// For a stop, once no call can join the queue.
pub async fn finish(app: &Arc<App>) {
    let Some((shadow, policy)) = loaded_shadow(app) else {
        return;
    };
    let ends_at = Instant::now() + LAST_TURN;
    while shadow.backlog().0 > 0 && Instant::now() < ends_at {
        let (comparisons, _) = take_turn(app, &policy, Comparisons::new(&policy), ends_at).await;
        commit(app, shadow, comparisons).await;
    }
    shadow.drop_waiting();
    commit(app, shadow, Comparisons::new(&policy)).await;
}

fn loaded_shadow(app: &App) -> Option<(&Shadow, Arc<Policy>)> {
    let shadow = app.pipeline.policy.shadow()?;
    Some((shadow, shadow.current()?))
}

/// Returns whether to go on.
async fn work_and_commit(app: &Arc<App>) -> bool {
    let Some((shadow, policy)) = loaded_shadow(app) else {
        return false;
    };
    // After a reload of the configuration, the next round goes on under the new one.
    let is_current =
        || app.pipeline.successor.get().is_none() && !app.tasks.stopping.is_cancelled();
    let has_work = || shadow.backlog().0 > 0 && is_current();
    let (mut comparisons, commit_at) = (Comparisons::new(&policy), Instant::now() + COMMIT_EVERY);
    while has_work() && !comparisons.is_full() && Instant::now() < commit_at {
        let cpu_time;
        (comparisons, cpu_time) = take_turn(app, &policy, comparisons, Instant::now() + TURN).await;
        let rest = tokio::time::sleep(cpu_time * *REST_FACTOR);
        app.tasks.stopping.run_until_cancelled(rest).await;
    }
    commit(app, shadow, comparisons).await;
    has_work()
}

/// Also returns the CPU time that the turn took.
async fn take_turn(
    app: &Arc<App>,
    policy: &Arc<Policy>,
    mut comparisons: Comparisons,
    ends_at: Instant,
) -> (Comparisons, Duration) {
    let (pipeline, deciding) = (app.pipeline.clone(), policy.clone());
    let turn = spawn_blocking(move || {
        let cpu_before = thread_cpu_time();
        while let Some(call) = pipeline.policy.shadow().and_then(Shadow::next) {
            let compare = || comparisons.add(&deciding, call, &pipeline.profile.mask);
            if catch_unwind(AssertUnwindSafe(compare)).is_err() {
                comparisons.dropped += 1;
            }
            if comparisons.is_full() || Instant::now() >= ends_at {
                break;
            }
        }
        (comparisons, thread_cpu_time().saturating_sub(cpu_before))
    });
    // It fails only if the runtime is shutting down.
    turn.await
        .unwrap_or_else(|_| (Comparisons::new(policy), Duration::ZERO))
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

async fn commit(app: &App, shadow: &Shadow, mut comparisons: Comparisons) {
    comparisons.dropped += shadow.take_dropped();
    let calls = comparisons.calls();
    if calls == 0 {
        return;
    }
    let committed = (app.ledger).transact(move |_, tx, now| comparisons.commit(tx, now));
    // A commit that fails may have been made all the same, so a retry could count money twice. The
    // store logs its errors.
    if committed.await.is_err() {
        shadow.count_dropped(calls);
    }
}
