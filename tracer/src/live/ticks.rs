//! Says when the next tick is due: often while some server needs watching, and else once a second.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// The longest time between two ticks. Shorter shows changes sooner, and costs more on an idle standby.
const LONGEST: Duration = Duration::from_millis(250);
/// The same while every server is at rest.
const LONGEST_AT_REST: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Shared {
    alarm: Notify,
    /// The servers that are not at rest.
    restless: AtomicUsize,
}

pub(super) struct Ticks {
    shared: Arc<Shared>,
    /// Ticks are whole periods after this, so that one falls on the end of each interval.
    origin: Instant,
    last: Instant,
    interval: Duration,
}

impl Ticks {
    pub(super) fn new(interval: Duration) -> Self {
        Self { shared: Arc::default(), origin: Instant::now(), last: Instant::now(), interval }
    }

    pub(super) fn reset(&mut self) {
        self.origin = Instant::now();
        self.last = self.origin;
    }

    /// One that is at rest.
    pub(super) fn tick_rate(&self) -> TickRate {
        TickRate { shared: self.shared.clone(), at_rest: true }
    }

    /// Nothing is lost if the wait is cancelled. Ticks that were missed are left out.
    pub(super) async fn tick(&mut self) {
        let longest = if self.shared.restless.load(Relaxed) == 0 { LONGEST_AT_REST } else { LONGEST };
        let period = self.interval.div_f64(self.interval.div_duration_f64(longest).ceil());
        let periods = (self.last - self.origin).div_duration_f64(period).floor() + 1.0;
        tokio::select! {
            () = sleep_until(self.origin + period.mul_f64(periods)) => {}
            () = self.shared.alarm.notified() => {}
        }
        self.last = Instant::now();
    }
}

/// One server's say in that.
pub(super) struct TickRate {
    shared: Arc<Shared>,
    at_rest: bool,
}

impl TickRate {
    /// For a server that is not yet at rest.
    pub(super) fn another(&self) -> Self {
        self.shared.restless.fetch_add(1, Relaxed);
        Self { shared: self.shared.clone(), at_rest: false }
    }

    pub(super) fn tick_now(&self) {
        self.shared.alarm.notify_one();
    }

    pub(super) fn set(&mut self, at_rest: bool) {
        match (std::mem::replace(&mut self.at_rest, at_rest), at_rest) {
            (false, true) => drop(self.shared.restless.fetch_sub(1, Relaxed)),
            (true, false) if self.shared.restless.fetch_add(1, Relaxed) == 0 => self.tick_now(),
            _ => {}
        }
    }
}

impl Drop for TickRate {
    fn drop(&mut self) {
        self.set(true);
    }
}
