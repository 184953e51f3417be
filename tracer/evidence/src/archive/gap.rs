//! What keeps a stretch of WAL from being read, in words that name the cause and the remedy.

use std::io::{self, ErrorKind};
use std::ops::Range;

use crate::Lsn;
use crate::archiver::{self, Failure};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Missing,
    /// The restore command failed with this status, and these of its words are known.
    NotFetched(u8, Vec<&'static str>),
    Forbidden,
    Unreadable(String),
    Cut,
    Damaged,
    /// Zeros, or what a recycled file held before.
    Unwritten,
    /// The file has been reused for later WAL.
    Recycled,
    Encrypted,
    /// By a program whose format is not read here.
    Packed(&'static str),
    NotWal,
    /// It has this system identifier.
    OtherCluster(u64),
    /// What the server said when it was asked for it.
    Refused(String),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::Missing,
            ErrorKind::PermissionDenied => Self::Forbidden,
            ErrorKind::UnexpectedEof => Self::Cut,
            ErrorKind::InvalidData | ErrorKind::InvalidInput => Self::Damaged,
            _ => Self::Unreadable(error.to_string()),
        }
    }
}

impl Cause {
    /// How the restore command failed, if it did.
    pub fn failure(&self) -> Option<Failure> {
        let Self::NotFetched(status, reasons) = self else { return None };
        Some(archiver::judge(*status, reasons))
    }

    /// As `tell`, for a file that cannot be taken to be missing.
    pub fn doubt(&self, name: &str) -> String {
        match self {
            Self::NotFetched(status, reasons) => format!("For {name}, {}", exits(*status, reasons)),
            _ => self.tell(name, false),
        }
    }

    /// For the JSON, where it stays.
    pub fn word(&self) -> &'static str {
        match self {
            _ if self.failure() == Some(Failure::Broken) => "unreadable",
            Self::Missing | Self::NotFetched(..) | Self::Recycled => "missing",
            Self::Forbidden | Self::Unreadable(_) | Self::Packed(_) | Self::Refused(_) => "unreadable",
            Self::Cut => "truncated",
            Self::Damaged | Self::Unwritten | Self::NotWal => "damaged",
            Self::Encrypted => "encrypted",
            Self::OtherCluster(_) => "other_cluster",
        }
    }

    /// Two sentences without their last full stop. `subject` is one file, or several if `plural`.
    pub fn tell(&self, subject: &str, plural: bool) -> String {
        const COPY: &str = "Fetch another copy from the archive";
        let state = match self {
            Self::Missing => {
                "missing. Add a folder with the rest of this cluster's WAL, if there is one".to_owned()
            }
            Self::NotFetched(status, reasons) => {
                let state = match self.failure() {
                    Some(Failure::NotThere) => "missing",
                    Some(Failure::Broken) => "not readable",
                    _ => "missing or not readable",
                };
                format!("{state}: {}", exits(*status, reasons))
            }
            Self::Forbidden => {
                "not readable: permission denied. Run as the user who owns the WAL, as with sudo -u postgres"
                    .into()
            }
            Self::Unreadable(error) => format!("not readable: {error}. {COPY}"),
            Self::Cut => format!("cut short. {COPY}"),
            Self::Damaged => format!("damaged. {COPY}"),
            Self::Unwritten => {
                format!("damaged, with zeros or older WAL where the records should be. {COPY}")
            }
            Self::Recycled => {
                "missing: the server has reused the file for later WAL. Use the archive".to_owned()
            }
            Self::Encrypted => "encrypted. Use --restore-command with a command that decrypts, such as \
                                'pgbackrest --stanza=NAME archive-get %f %p'"
                .to_owned(),
            Self::Packed(packer) => format!(
                "packed with {packer}, and only gzip, lz4, zstd and bzip2 are read. Use --restore-command with a \
                 command that unpacks"
            ),
            Self::NotWal => {
                "not WAL that can be read: damaged, encrypted, or packed in another way than with gzip, \
                             lz4, zstd or bzip2. Use --restore-command with the standby's own restore_command"
                    .to_owned()
            }
            Self::OtherCluster(theirs) => format!(
                "from another cluster, with system identifier {theirs}. Give each cluster a folder of its own"
            ),
            Self::Refused(said) => format!("not readable on the server: {said}. Use the archive"),
        };
        format!("{subject} {} {state}", if plural { "are" } else { "is" })
    }
}

fn exits(status: u8, reasons: &[&str]) -> String {
    let reasons = if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join("; ")) };
    format!("the restore command exits with status {status}{reasons}. Run it by hand to see its messages")
}

/// A stretch of WAL that is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub range: Range<Lsn>,
    pub cause: Cause,
    /// The names of its first segment and its last. A server does not tell them.
    pub segments: Option<(String, String)>,
}

impl Gap {
    /// Takes in the next gap, if that is more of the same.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let continues = next.range.start <= self.range.end && next.cause == self.cause;
        if continues {
            self.range.end = self.range.end.max(next.range.end);
            if let Some(((_, last), (_, later))) = self.segments.as_mut().zip(next.segments.as_ref()) {
                last.clone_from(later);
            }
        }
        continues
    }

    pub fn reason(&self) -> String {
        match &self.segments {
            Some((first, last)) if first == last => self.cause.tell(&format!("Segment {first}"), false),
            Some((first, last)) => self.cause.tell(&format!("Segments {first} to {last}"), true),
            None => {
                self.cause.tell(&format!("The WAL from {} to {}", self.range.start, self.range.end), false)
            }
        }
    }
}
