//! A shared value that a reload replaces whole.

use std::sync::Arc;

use parking_lot::RwLock;

/// Every clone sees a replacement. A reader keeps the value that it took.
pub struct Current<T>(Arc<RwLock<Arc<T>>>);

impl<T> Current<T> {
    pub fn new(value: Arc<T>) -> Self {
        Self(Arc::new(RwLock::new(value)))
    }

    pub fn get(&self) -> Arc<T> {
        self.0.read().clone()
    }

    /// Returns the previous value, so that the caller chooses where it is dropped.
    pub fn replace(&self, value: Arc<T>) -> Arc<T> {
        std::mem::replace(&mut self.0.write(), value)
    }
}

impl<T> Clone for Current<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
