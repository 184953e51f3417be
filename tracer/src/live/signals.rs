//! Waits for the signals that end a trace.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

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

    /// Waits for a signal that comes later than `pause` from now.
    pub(crate) async fn again_after(&mut self, pause: Duration) {
        let began = Instant::now();
        loop {
            self.next().await;
            if began.elapsed() > pause {
                return;
            }
        }
    }
}
