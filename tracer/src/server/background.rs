//! Keeps work that may wait for a disk, or take long, off the thread that samples.

use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// One piece of work at a time.
pub(super) struct Background<T> {
    thread: Option<JoinHandle<T>>,
    began: Option<Instant>,
}

impl<T> Default for Background<T> {
    fn default() -> Self {
        Self { thread: None, began: None }
    }
}

impl<T: Send + 'static> Background<T> {
    /// Gives each result once.
    pub(super) fn finished(&mut self) -> Option<T> {
        self.thread.take_if(|thread| thread.is_finished())?.join().ok()
    }

    /// Whether the last piece of work has given its result, and began at least this long ago.
    pub(super) fn is_due(&self, every: Duration) -> bool {
        self.thread.is_none() && self.began.is_none_or(|at| at.elapsed() >= every)
    }

    pub(super) fn start(&mut self, work: impl FnOnce() -> T + Send + 'static) {
        self.began = Some(Instant::now());
        self.thread = std::thread::Builder::new().name("look".to_owned()).spawn(work).ok();
    }
}
