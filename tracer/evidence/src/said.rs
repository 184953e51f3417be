//! What the server's processes say, and how the runs of `restore_command` end. All text here is untrusted.

use serde::{Deserialize, Serialize};

use crate::{Time, WalPage};

/// A line of the server's log, without its secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub at: Time,
    pub speaker: Speaker,
    /// Whether its severity is `ERROR` or above.
    pub failure: bool,
    pub text: String,
    /// The known phrases that it holds in any language, as PostgreSQL's source has them.
    pub phrases: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    Startup,
    Walreceiver,
    /// A child of the startup process that is still running.
    Command,
}

/// One run of `restore_command`, or of `archive_command`, for a segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restore {
    /// When it ended.
    pub at: Time,
    pub segment: WalPage,
    pub outcome: Outcome,
    /// The reasons that were recognised in its words. An old recording has the words themselves.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The server took the file.
    Fetched,
    /// With 0, the command left no file of a segment's size.
    Exit(u8),
    Signal(u8),
    /// It gave no file, and began before the trace.
    Failed,
}
