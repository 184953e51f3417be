//! Says why a standby lags, or proves that it does not.
//!
//! `locate` finds the places in trouble, `choose` refines the worst to a named cause where one fits, `history` keeps
//! the answer steady over time, and `impact` keeps the worst that it came to.

mod choose;
mod history;
mod impact;
pub mod incidents;
mod locate;
#[cfg(test)]
mod tests;

pub(crate) use self::choose::diagnose;
pub(crate) use self::history::History;
