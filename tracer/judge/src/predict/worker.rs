//! Runs one stage of the prediction on another core, while the stage before it goes on.

use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::sync::{Arc, Mutex};
use std::{mem, thread};

/// Bounds the batches that wait for a stage, and so their memory.
const MOST_WAITING: usize = 8;
const GONE: &str = "a thread of the prediction has panicked";

pub(super) trait Stage: Send + 'static {
    type Batch: Default + Send;

    /// It leaves the batch empty.
    fn run(&mut self, batch: &mut Self::Batch);
}

/// Its thread ends when it is dropped.
pub(super) struct Worker<S: Stage> {
    stage: Arc<Mutex<S>>,
    full: Sender<S::Batch>,
    emptied: Receiver<S::Batch>,
    waiting: usize,
}

impl<S: Stage> Worker<S> {
    pub(super) fn start(name: &str, stage: S) -> Self {
        let stage = Arc::new(Mutex::new(stage));
        let ((full, batches), (give_back, emptied)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::clone(&stage);
        // If no thread can be had, `batches` is dropped, and the caller runs the stage itself.
        _ = thread::Builder::new().name(name.to_owned()).spawn(move || {
            batches.into_iter().try_for_each(|mut batch: S::Batch| {
                shared.lock().ok()?.run(&mut batch);
                give_back.send(batch).ok()
            })
        });
        Self { stage, full, emptied, waiting: 0 }
    }

    /// Hands a batch over, and leaves an empty one in its place.
    pub(super) fn run(&mut self, batch: &mut S::Batch) {
        let emptied = match self.waiting {
            MOST_WAITING => Some(self.emptied.recv().expect(GONE)),
            _ => self.emptied.try_recv().ok(),
        };
        self.waiting -= usize::from(emptied.is_some());
        match self.full.send(mem::replace(batch, emptied.unwrap_or_default())) {
            Ok(()) => self.waiting += 1,
            Err(SendError(mut batch)) => self.stage.lock().expect(GONE).run(&mut batch),
        }
    }

    /// Does something with the stage, once it has run every batch and then the `last`.
    pub(super) fn after<T>(&mut self, last: &mut S::Batch, action: impl FnOnce(&mut S) -> T) -> T {
        for _ in 0..mem::take(&mut self.waiting) {
            self.emptied.recv().expect(GONE);
        }
        let mut stage = self.stage.lock().expect(GONE);
        stage.run(last);
        action(&mut stage)
    }
}
