//! Asks the primary where its WAL ends, while the stream does not say.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::login::Address;
use super::session::{Route, Session};
use super::{Local, Login, Permit, catalog, reason};
use crate::model::{Lsn, Sample};

/// The time between two queries,
const EVERY: Duration = Duration::from_millis(500);
/// between two logins that fail,
const AFTER_FAILURE: Duration = Duration::from_secs(10);
/// and between two that find a standby.
const AFTER_STANDBY: Duration = Duration::from_secs(600);
/// With so much WAL on its way, the primary's messages are old when they arrive.
const FAR_AHEAD: u64 = 1 << 20;

/// No method blocks, and dropping it closes the connection.
pub struct PrimaryEnd {
    wanted: watch::Sender<bool>,
    answers: watch::Receiver<Option<Lsn>>,
    task: tokio::task::AbortHandle,
}

impl PrimaryEnd {
    /// `None` if the login leads only to the traced server.
    pub fn start(runtime: &tokio::runtime::Handle, login: &Login, local: Local) -> Option<Self> {
        login.addresses(&local).ok()?.iter().find(|address| **address != Address::Own)?;
        // It is never granted, so a standby gets no query.
        let route = Route::new(login, local, Permit::default());
        let ((wanted, wants), (tell, answers)) = (watch::channel(false), watch::channel(None));
        Some(Self { wanted, answers, task: runtime.spawn(ask(route, wants, tell)).abort_handle() })
    }

    pub fn follow(&self, sample: &Sample) {
        let unreceived = sample.primary.zip(sample.received).map(|(it, received)| it.wal_end.since(received));
        self.wanted.send_replace(unreceived.is_none_or(|bytes| bytes >= FAR_AHEAD));
    }

    /// An answer that has come since the last call.
    pub fn poll(&mut self) -> Option<Lsn> {
        self.answers.has_changed().ok()?.then(|| *self.answers.borrow_and_update())?
    }
}

impl Drop for PrimaryEnd {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn ask(route: Route, mut wants: watch::Receiver<bool>, tell: watch::Sender<Option<Lsn>>) {
    while wants.wait_for(|wanted| *wanted).await.is_ok() {
        let pause = match timeout(reason::PATIENCE, route.enter_any()).await {
            Ok(Ok(session)) => {
                let asked = keep_asking(&session, &wants, &tell).await;
                drop(timeout(reason::PATIENCE, session.close()).await);
                if asked.is_ok() { EVERY } else { AFTER_FAILURE }
            }
            _ if route.met_standby() => AFTER_STANDBY,
            _ => AFTER_FAILURE,
        };
        sleep(pause).await;
    }
}

async fn keep_asking(
    session: &Session,
    wants: &watch::Receiver<bool>,
    tell: &watch::Sender<Option<Lsn>>,
) -> Result<()> {
    while *wants.borrow() {
        tell.send_replace(Some(timeout(reason::PATIENCE, catalog::wal_end(session)).await??));
        sleep(EVERY).await;
    }
    Ok(())
}
