//! Waits for the signals that end a trace.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A terminal and `sudo` may each pass on the same Ctrl-C. Only a signal later than this is a second one.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

pub(crate) struct Signals([Signal; 3]);

impl Signals {
    /// From here on, SIGINT, SIGTERM and SIGHUP no longer kill the process.
    pub(crate) fn catch() -> Result<Self> {
        let catch = |kind| signal(kind).context("cannot catch signals");
        Ok(Self([
            catch(SignalKind::interrupt())?,
            catch(SignalKind::terminate())?,
            catch(SignalKind::hangup())?,
        ]))
    }

    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }

    /// Waits for a second one, just after the first.
    pub(crate) async fn again(&mut self) {
        let began = Instant::now();
        while began.elapsed() <= SAME_SIGNAL {
            self.next().await;
        }
    }
}
