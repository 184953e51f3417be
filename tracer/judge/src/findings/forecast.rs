//! The backlog, and what will become of it.

use evidence::Walreceiver;

use super::{Lag, Progress, Trend};

#[derive(Clone, Debug, Default)]
pub(crate) struct Forecast {
    pub backlog: Option<u64>,
    pub received: Option<evidence::Lsn>,
    pub replayed: Option<evidence::Lsn>,
    pub trend: Option<Trend>,
    pub replay_rate: Option<f64>,
    pub arrival_rate: Option<f64>,
    pub drain_seconds: Option<f64>,
    pub catch_up_seconds: Option<f64>,
    pub promotion_seconds: Option<f64>,
    pub promoting: bool,
    pub surveyed: Option<f64>,
    pub crowded: Option<f64>,
    pub reads_outlast: f64,
    /// Whether the backlog copies a whole database.
    pub copies: bool,
    /// Whether the server has a `restore_command`, and still asks it.
    pub restores: bool,
    pub restores_ahead: Option<u64>,
    pub restore_seconds: Option<f64>,
    pub walreceiver: Option<Walreceiver>,
    pub lag: Lag,
    pub progress: Option<Progress>,
    pub unprobed: bool,
}
