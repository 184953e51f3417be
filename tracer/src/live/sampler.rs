//! Reads the server's state at each tick, on a thread of its own. The worker may then be waiting for a starved disk,
//! or for a reader of its output, and a tick that it handles late still needs the state of its own time.
//!
//! While the probes are off, it also looks between the ticks: for trouble, and for where replay's time goes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use evidence::{Glimpse, SECOND, Sample};

use super::Mode;
use super::auto::AutoProbes;
use super::ticks::TickRate;
use crate::probe::clock;
use crate::server::{Ease, Target};

/// A sample serves a tick that is at most this much older.
pub(super) const NEAR: u64 = SECOND / 10;
/// How often a calm standby's disk reads are counted. It bounds how much of a flood the probes miss, and is most of
/// what `auto` costs.
const COUNT_EVERY: Duration = Duration::from_millis(100);
/// How often a standby that is not calm is glimpsed. It is out of step with the kernel's timers.
const GLIMPSE_EVERY: Duration = Duration::from_micros(9_700);
/// Bounds the kinds of glimpse in one sample.
const MOST_GLIMPSES: usize = 32;

struct Shared {
    target: Mutex<Target>,
    auto: Mutex<AutoProbes>,
    probed: AtomicBool,
}

pub(super) struct Sampler {
    shared: Arc<Shared>,
    /// One for each tick, with that tick's stamp. There is no sample if it would have come too late.
    samples: Receiver<(u64, Option<Sample>)>,
}

impl Sampler {
    /// Takes a sample for each stamp that is sent to it, until the sender is gone.
    pub(super) fn start(
        target: Target,
        mode: Mode,
        tick_rate: TickRate,
    ) -> std::io::Result<(Self, Sender<u64>)> {
        let ((ticks, due), (taken, samples)) = (channel::<u64>(), channel());
        let probed = AtomicBool::new(mode == Mode::Always);
        let shared = Arc::new(Shared { target: Mutex::new(target), auto: Mutex::default(), probed });
        let mut thread = SampleThread {
            shared: shared.clone(),
            mode,
            tick_rate,
            glimpses: Vec::new(),
            calm: true,
            wanted: false,
        };
        let work = move || {
            while let Some(stamp) = thread.wait(&due) {
                let _ = taken.send((stamp, thread.sample(stamp)));
            }
        };
        std::thread::Builder::new().name("sample".to_owned()).spawn(work)?;
        Ok((Self { shared, samples }, ticks))
    }

    /// No sample is taken while this is held, so neither WAL may be read nor output written meanwhile.
    pub(super) fn target(&self) -> MutexGuard<'_, Target> {
        lock(&self.shared.target)
    }

    pub(super) fn auto(&self) -> MutexGuard<'_, AutoProbes> {
        lock(&self.shared.auto)
    }

    pub(super) fn set_probed(&self, probed: bool) {
        self.shared.probed.store(probed, Relaxed);
    }

    /// The sample for a tick. Those for earlier ticks are dropped.
    pub(super) fn take(&self, stamp: u64) -> Option<Sample> {
        let patience = || Duration::from_nanos((stamp + 2 * NEAR).saturating_sub(clock::now()));
        let mut samples = std::iter::from_fn(|| self.samples.recv_timeout(patience()).ok());
        samples.find(|(of, _)| *of >= stamp)?.1
    }
}

/// The thread's own side.
struct SampleThread {
    shared: Arc<Shared>,
    mode: Mode,
    tick_rate: TickRate,
    /// Since the last sample.
    glimpses: Vec<(Glimpse, u32)>,
    calm: bool,
    /// Whether the probes were wanted at the last look.
    wanted: bool,
}

impl SampleThread {
    /// Looks about until the next tick, and gives its stamp.
    fn wait(&mut self, due: &Receiver<u64>) -> Option<u64> {
        while self.mode == Mode::Auto || self.mode == Mode::Never && !self.calm {
            let probed = self.shared.probed.load(Relaxed);
            let mut every = if self.calm || probed { COUNT_EVERY } else { GLIMPSE_EVERY };
            if self.mode == Mode::Auto {
                every = every.min(Duration::from_nanos(lock(&self.shared.auto).steady_for(clock::now())));
            }
            match due.recv_timeout(every) {
                Err(RecvTimeoutError::Timeout) => {}
                tick => return tick.ok(),
            }
            let shared = self.shared.clone();
            let target = lock(&shared.target);
            // Time in which the process did not run needs one sight of where it sleeps.
            if !probed && (!self.calm || self.glimpses.iter().all(|(glimpse, _)| glimpse.syscall.is_none())) {
                self.glimpse(&target);
            }
            if self.mode == Mode::Auto {
                self.count(&target);
                // The probes are switched after a tick.
                let wanted = lock(&shared.auto).are_on(clock::now());
                if std::mem::replace(&mut self.wanted, wanted) != wanted && wanted != probed {
                    self.tick_rate.tick_now();
                }
            }
        }
        due.recv().ok()
    }

    fn sample(&mut self, stamp: u64) -> Option<Sample> {
        let shared = self.shared.clone();
        let mut target = lock(&shared.target);
        let mut sample = (clock::now().saturating_sub(stamp) < NEAR).then(|| target.sample())?;
        if self.mode != Mode::Always {
            (sample.read_bytes, self.calm) = (self.count(&target), target.ease == Ease::Calm);
            let mut auto = lock(&shared.auto);
            auto.sampled(stamp, target.ease);
            self.tick_rate.set(self.mode == Mode::Auto && self.calm && !auto.is_alert(stamp));
        }
        if !shared.probed.load(Relaxed) {
            self.glimpse(&target);
        }
        Some(Sample { glimpses: std::mem::take(&mut self.glimpses), ..sample })
    }

    /// The bytes read.
    fn count(&self, target: &Target) -> Option<u64> {
        target.read_bytes().inspect(|bytes| lock(&self.shared.auto).counted(clock::now(), *bytes))
    }

    /// The latest comes last.
    fn glimpse(&mut self, target: &Target) {
        let Some(glimpse) = target.glimpse() else { return };
        let known = self.glimpses.iter().position(|(earlier, _)| *earlier == glimpse);
        let times = known.map_or(0, |index| self.glimpses.remove(index).1);
        self.glimpses.truncate(MOST_GLIMPSES - 1);
        self.glimpses.push((glimpse, times.saturating_add(1)));
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
