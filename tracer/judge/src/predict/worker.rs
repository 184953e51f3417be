//! Runs the model on another core, while the WAL is decoded and the jobs are counted.

use std::sync::mpsc::{self, Receiver, SendError, Sender};
use std::sync::{Arc, Mutex};
use std::{mem, thread};

use super::billing::Billing;
use super::input::Batch;
use super::model::Model;

/// Bounds the batches that wait for the model, and so their memory.
const MOST_WAITING: usize = 6;
const GONE: &str = "the thread of the prediction has panicked";

/// Its thread ends when it is dropped.
pub(super) struct Worker {
    model: Arc<Mutex<Model>>,
    full: Sender<Batch>,
    emptied: Receiver<Batch>,
    waiting: usize,
}

impl Worker {
    pub(super) fn start(model: Model) -> Self {
        let model = Arc::new(Mutex::new(model));
        let ((full, batches), (give_back, emptied)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::clone(&model);
        // If no thread can be had, `batches` is dropped, and the caller runs the model itself.
        _ = thread::Builder::new().name("predict".to_owned()).spawn(move || {
            batches.into_iter().try_for_each(|mut batch: Batch| {
                shared.lock().ok()?.run(&mut batch);
                give_back.send(batch).ok()
            })
        });
        Self { model, full, emptied, waiting: 0 }
    }

    /// Hands a batch over, and leaves an empty one in its place.
    pub(super) fn run(&mut self, batch: &mut Batch, billing: &mut Billing) {
        let emptied = match self.waiting {
            MOST_WAITING => Some(self.emptied.recv().expect(GONE)),
            _ => self.emptied.try_recv().ok(),
        };
        self.waiting -= usize::from(emptied.is_some());
        match self.full.send(mem::replace(batch, emptied.unwrap_or_default())) {
            Ok(()) => self.waiting += 1,
            Err(SendError(back)) => {
                *batch = back;
                self.model.lock().expect(GONE).run(batch);
            }
        }
        billing.settle(&mut batch.bill);
    }

    /// Does something with the model, once it has run every batch and then the `last`.
    pub(super) fn after<T>(
        &mut self,
        last: &mut Batch,
        billing: &mut Billing,
        action: impl FnOnce(&mut Model) -> T,
    ) -> T {
        for _ in 0..mem::take(&mut self.waiting) {
            billing.settle(&mut self.emptied.recv().expect(GONE).bill);
        }
        let mut model = self.model.lock().expect(GONE);
        model.run(last);
        billing.settle(&mut last.bill);
        let result = action(&mut model);
        billing.settle(&mut model.bill);
        result
    }
}
