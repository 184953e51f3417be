//! Reads the clock that the probes use, and turns its readings into dates.

use std::sync::LazyLock;

use evidence::{SECOND, Time};
use rustix::time::{ClockId, clock_gettime};

/// A time namespace shifts our monotonic clock, but not the probes'.
static SHIFT: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let mut parts = line.split_whitespace().filter_map(|number| number.parse::<i64>().ok());
    parts.next().unwrap_or(0) * SECOND as i64 + parts.next().unwrap_or(0)
});

fn nanos(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * SECOND + now.tv_nsec as u64
}

/// Now, as the probes would stamp it.
pub(crate) fn now() -> u64 {
    nanos(ClockId::Monotonic).wrapping_add_signed(-*SHIFT)
}

/// Dates the probes' stamps. It is fixed for a trace, so that time never runs backwards in one.
#[derive(Clone, Copy)]
pub(crate) struct Calendar(u64);

impl Calendar {
    pub(crate) fn new() -> Self {
        Self(nanos(ClockId::Realtime).wrapping_sub(now()))
    }

    #[inline]
    pub(crate) fn date(self, stamp: u64) -> Time {
        Time(stamp.wrapping_add(self.0))
    }
}
