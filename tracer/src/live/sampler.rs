//! Reads the server's state at each tick, on a thread of its own. The worker may then be waiting for a starved disk,
//! or for a reader of its output, and a tick that it handles late still needs the state of its own time.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::model::{SECOND, Sample};
use crate::probe::clock;
use crate::server::Target;

/// A sample serves a tick that is at most this much older.
pub const NEAR: u64 = SECOND / 10;

pub struct Sampler {
    target: Arc<Mutex<Target>>,
    /// One for each tick, with that tick's stamp. There is no sample if it would have come too late.
    samples: Receiver<(u64, Option<Sample>)>,
}

impl Sampler {
    /// Takes a sample for each stamp that is sent to it, until the sender is gone.
    pub fn start(target: Target) -> std::io::Result<(Self, Sender<u64>)> {
        let (target, (ticks, due), (taken, samples)) =
            (Arc::new(Mutex::new(target)), channel::<u64>(), channel());
        let shared = target.clone();
        let work = move || {
            for stamp in due {
                let mut target = lock(&shared);
                let _ =
                    taken.send((stamp, (clock::now().saturating_sub(stamp) < NEAR).then(|| target.sample())));
            }
        };
        std::thread::Builder::new().name("sample".to_owned()).spawn(work)?;
        Ok((Self { target, samples }, ticks))
    }

    /// No sample is taken while this is held, so neither WAL may be read nor output written meanwhile.
    pub fn target(&self) -> MutexGuard<'_, Target> {
        lock(&self.target)
    }

    /// The sample for a tick. Those for earlier ticks are dropped.
    pub fn take(&self, stamp: u64) -> Option<Sample> {
        let patience = || Duration::from_nanos((stamp + 2 * NEAR).saturating_sub(clock::now()));
        let mut samples = std::iter::from_fn(|| self.samples.recv_timeout(patience()).ok());
        samples.find(|(of, _)| *of >= stamp)?.1
    }
}

fn lock(target: &Mutex<Target>) -> MutexGuard<'_, Target> {
    target.lock().unwrap_or_else(PoisonError::into_inner)
}
