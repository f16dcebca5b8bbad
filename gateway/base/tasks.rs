//! The tasks that outlive a request, and the signal that tells them to stop.

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    /// Cancelled when shutdown begins.
    pub stopping: CancellationToken,
}

impl Tasks {
    /// Runs work that shutdown waits for, such as a payment in flight.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.tracker.spawn(work)
    }

    /// Runs work that shutdown may cancel, because the ledger schedules it again after a restart.
    pub fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker
            .spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// Waits for every task. Call it once nothing can start another.
    pub async fn wait(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}
