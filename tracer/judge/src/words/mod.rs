//! The sentences and the commands that several causes share.

pub(crate) mod archive;
pub(crate) mod commands;
pub(crate) mod manager;
pub mod outflow;
pub(crate) mod process;
pub(crate) mod replay;
pub(crate) mod stream;

use evidence::units::{count, duration};

/// The sentences that there are.
pub(crate) fn sentences<const N: usize>(parts: [Option<String>; N]) -> Vec<String> {
    parts.into_iter().flatten().collect()
}

pub(crate) fn times(number: u64) -> String {
    match number {
        1 => "once".to_owned(),
        2 => "twice".to_owned(),
        _ => format!("{} times", count(number)),
    }
}

/// A setting in milliseconds.
pub(crate) fn millis(setting: u32) -> String {
    duration(f64::from(setting) / 1000.0)
}
