//! Tells segments and history files by their names, whatever an archiver has added to them.

use std::fmt;

use evidence::{File, Lsn};

const SEGMENT_LENGTH: usize = 24;
/// pgBackRest adds the SHA-1 of the content.
const CHECKSUM_LENGTH: usize = 40;
const PACKED: [&str; 6] = ["gz", "lz4", "zst", "zstd", "bz2", "partial"];
/// Files that are named after a segment and are none, or are still being copied.
const BYSTANDERS: [&str; 12] =
    ["backup", "done", "error", "json", "md5", "ok", "ready", "sha1", "sha256", "sig", "temp", "tmp"];

/// The three numbers in a segment's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub timeline: u32,
    high: u32,
    low: u32,
}

impl Segment {
    /// The one that holds `lsn` on the way to a timeline.
    pub(super) fn on(lineage: &pg::timeline::Lineage, lsn: Lsn, segment_bytes: u32) -> Self {
        Self::at(lineage.timeline_at(lsn, segment_bytes), lsn, segment_bytes)
    }

    /// The one that holds `lsn`.
    pub(crate) fn at(timeline: u32, lsn: Lsn, segment_bytes: u32) -> Self {
        Self { timeline, high: (lsn.0 >> 32) as u32, low: lsn.0 as u32 / segment_bytes }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        match File::at(name, |_| None)? {
            File::Wal { timeline: timeline @ 1.., high, low } if name.len() == SEGMENT_LENGTH => {
                Some(Self { timeline, high, low })
            }
            _ => None,
        }
    }

    /// `None` if segments of that size cannot have this name.
    pub(crate) fn start(self, segment_bytes: u32) -> Option<Lsn> {
        let low = self.low.checked_mul(segment_bytes)?;
        (self.high < u32::MAX).then(|| Lsn(u64::from(self.high) << 32 | u64::from(low)))
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08X}{:08X}{:08X}", self.timeline, self.high, self.low)
    }
}

/// What a name says of a file. Of two copies of a segment, the lesser is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Whole,
    /// Still being written, or cut off by a promotion.
    Partial,
    /// With a suffix that is not known, such as `.gpg`.
    Odd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Segment(Segment, Form),
    History(u32),
}

impl Name {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split(['.', '-']);
        let (stem, parts) = (parts.next()?, Vec::from_iter(parts));
        if parts.iter().any(|part| BYSTANDERS.contains(part)) {
            return None;
        }
        if stem.len() == 8 && is_hex(stem) && parts.first() == Some(&"history") {
            return u32::from_str_radix(stem, 16).ok().map(Self::History);
        }
        let known = |part: &&str| PACKED.contains(part) || part.len() == CHECKSUM_LENGTH && is_hex(part);
        let form = match () {
            () if !parts.iter().all(known) => Form::Odd,
            () if parts.contains(&"partial") => Form::Partial,
            () => Form::Whole,
        };
        Some(Self::Segment(Segment::parse(stem)?, form))
    }
}

/// As PostgreSQL asks for it.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Segment(segment, _) => segment.fmt(f),
            Self::History(timeline) => write!(f, "{timeline:08X}.history"),
        }
    }
}

/// Whether a file is named after a segment, and is none.
pub(super) fn is_bystander(name: &str) -> bool {
    Name::parse(name).is_none() && name.split(['.', '-']).next().and_then(Segment::parse).is_some()
}

/// pgBackRest and Barman keep segments in folders that are named by the first two numbers.
pub(super) fn is_group(folder: &str) -> bool {
    folder.len() == 16 && is_hex(folder)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
