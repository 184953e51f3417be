//! Runs the model and the billing on other cores, while more WAL is decoded.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::{mem, thread};

use super::billing::Billing;
use super::input::Batch;
use super::model::Model;

/// Bounds the batches that are under way, and so their memory.
const MOST_WAITING: usize = 6;
const GONE: &str = "a thread of the prediction has panicked";

/// Its threads end when it is dropped.
pub(super) struct Worker {
    model: Arc<Mutex<Model>>,
    billing: Arc<Mutex<Billing>>,
    /// To the model, and back from the billing. If no threads can be had, the caller does their work.
    channels: Option<(Sender<Batch>, Receiver<Batch>)>,
    waiting: usize,
}

/// Starts a thread that runs each batch through `stage`, and passes it on.
fn spawn<S: Send + 'static>(
    name: &str,
    stage: &Arc<Mutex<S>>,
    run: fn(&mut S, &mut Batch),
    batches: Receiver<Batch>,
) -> Option<Receiver<Batch>> {
    let (stage, (pass_on, passed)) = (Arc::clone(stage), mpsc::channel());
    let work = move || {
        batches.into_iter().try_for_each(|mut batch| {
            run(&mut *stage.lock().ok()?, &mut batch);
            pass_on.send(batch).ok()
        })
    };
    thread::Builder::new().name(name.to_owned()).spawn(work).ok().map(|_| passed)
}

impl Worker {
    pub(super) fn start(model: Model) -> Self {
        let (model, billing, (full, batches)) =
            (Arc::new(Mutex::new(model)), Arc::default(), mpsc::channel());
        let emptied = spawn("predict", &model, Model::run, batches)
            .and_then(|replayed| spawn("jobs", &billing, Billing::run, replayed));
        Self { model, billing, channels: emptied.map(|emptied| (full, emptied)), waiting: 0 }
    }

    /// Hands a batch over, and leaves an empty one in its place.
    pub(super) fn run(&mut self, batch: &mut Batch) {
        let Some((full, emptied)) = &self.channels else { return self.after(batch, |_, _| ()) };
        let empty = if self.waiting == MOST_WAITING {
            Some(emptied.recv().expect(GONE))
        } else {
            emptied.try_recv().ok()
        };
        self.waiting += usize::from(empty.is_none());
        full.send(mem::replace(batch, empty.unwrap_or_default())).expect(GONE);
    }

    /// Does something with both, once they have run every batch and then the `last`.
    pub(super) fn after<T>(
        &mut self,
        last: &mut Batch,
        action: impl FnOnce(&mut Model, &mut Billing) -> T,
    ) -> T {
        if let Some((_, emptied)) = &self.channels {
            (0..mem::take(&mut self.waiting)).for_each(|_| _ = emptied.recv().expect(GONE));
        }
        let (mut model, mut billing) = (self.model.lock().expect(GONE), self.billing.lock().expect(GONE));
        model.run(last);
        billing.run(last);
        let result = action(&mut model, &mut billing);
        billing.settle(&[], &mut model.bill);
        result
    }
}
