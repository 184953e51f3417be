//! Names PostgreSQL's wait events, as `pg_stat_activity` does.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::{VERSIONS, WaitEvent};

/// `wait_event_type` and `wait_event` of `pg_stat_activity`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name {
    pub class: &'static str,
    pub event: &'static str,
}

impl Name {
    /// Whether it waits for others to unpin a buffer, under either of the names that this has had.
    pub fn is_buffer_pin(self) -> bool {
        matches!(self.event, "BufferPin" | "BufferCleanup")
    }
}

/// By major version and `wait_event_info`.
static TABLE: LazyLock<HashMap<(u32, WaitEvent), Name>> = LazyLock::new(|| {
    let named = VERSIONS.iter().flat_map(|version| {
        version.wait_events.lines().filter_map(parse).map(|(event, name)| ((version.major, event), name))
    });
    named.collect()
});

pub(super) fn parse(line: &'static str) -> Option<(WaitEvent, Name)> {
    let (number, name) = line.split_once(' ')?;
    let (class, event) = name.split_once(' ')?;
    Some((WaitEvent(u32::from_str_radix(number, 16).ok()?), Name { class, event }))
}

/// `None` for no wait, for an unknown version, and for a number that PostgreSQL itself does not define,
/// such as an extension's.
pub fn name(event: WaitEvent, major: Option<u32>) -> Option<Name> {
    TABLE.get(&(major?, event)).copied()
}
