//! JSON Lines, as `docs/json.md` describes them.

use std::fmt::Write;

use evidence::quote::is_active;
use evidence::units::{seconds, timestamp};
use evidence::{Call, Clock, Object, Server};
use judge::prefetch::classify::Fate;
use pg::{wait_event, wal};
use serde::Serialize;

use crate::{Class, Explanation, Interval, Note, Report};

/// Rises only if a field must change its meaning.
const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub(super) struct Line<'a, T> {
    r#type: &'static str,
    schema: u32,
    #[serde(flatten)]
    body: &'a T,
}

impl<'a, T> Line<'a, T> {
    pub(super) fn new(r#type: &'static str, body: &'a T) -> Self {
        Self { r#type, schema: SCHEMA, body }
    }
}

#[derive(Serialize)]
struct Noted<'a> {
    #[serde(flatten)]
    interval: &'a Interval,
    diagnosis: Explanation,
    notes: &'a [Note],
}

/// One call, as `--events` shows it.
#[derive(Serialize)]
pub struct Event {
    pub time: Option<String>,
    pub syscall: &'static str,
    pub path: Option<String>,
    pub block: Option<u32>,
    /// Of the WAL page read, or of the record that a prefetch was for.
    pub lsn: Option<String>,
    pub seconds: f64,
    pub result: i32,
    pub disk_bytes: Option<u32>,
    pub wait_event: Option<&'static str>,
    #[serde(flatten)]
    pub prefetch: Option<Prefetch>,
}

#[derive(Serialize)]
pub struct Prefetch {
    pub class: Class,
    pub wasted: Option<bool>,
    pub record_type: Option<String>,
}

impl Event {
    pub fn new(call: &Call, fate: Option<&Fate>, server: &Server) -> Self {
        let record = fate.and_then(|fate| fate.record);
        let (block, lsn) = match call.object {
            Object::Block(block) => (Some(block.number), record.map(|(lsn, _)| lsn)),
            Object::Wal(page) => (None, Some(page.lsn)),
            Object::Other | Object::Unknown { .. } => (None, None),
        };
        Self {
            time: timestamp(call.start, Clock::Utc, 6),
            syscall: call.syscall.name(),
            path: server.path_of_object(call.object),
            block,
            lsn: lsn.map(|lsn| lsn.to_string()),
            seconds: seconds(call.nanos),
            result: call.result,
            disk_bytes: call.disk_bytes,
            wait_event: wait_event::name(call.wait_event, server.major).map(|name| name.event),
            prefetch: fate.map(|fate| Prefetch {
                class: fate.class,
                wasted: call.disk_bytes.map(|_| fate.wasted),
                record_type: record.map(|(_, kind)| wal::record_name(kind, server.major)),
            }),
        }
    }
}

pub fn summary(report: &Report) -> String {
    line("summary", report)
}

/// `notes` are those of the timeline that came during the interval.
pub fn interval(interval: &Interval, notes: &[Note]) -> String {
    line("interval", &Noted { interval, diagnosis: Explanation::of(&interval.diagnosis), notes })
}

pub fn check(check: &judge::check::Check) -> String {
    line("check", check)
}

pub fn event(event: &Event) -> String {
    line("event", event)
}

pub(super) fn line(r#type: &'static str, body: &impl Serialize) -> String {
    let json = serde_json::to_string(&Line::new(r#type, body)).expect("every key is a string");
    if !json.contains(is_active) {
        return json + "\n";
    }
    // JSON allows these as they are, but a terminal would act on them.
    let mut safe = String::new();
    for character in json.chars() {
        let _ = match is_active(character) {
            true => write!(safe, "\\u{:04x}", u32::from(character)),
            false => safe.write_char(character),
        };
    }
    safe + "\n"
}
