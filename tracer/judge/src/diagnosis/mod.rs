//! Names the root cause of a lag.

mod history;
mod impact;
mod rules;

pub(crate) use self::history::History;
