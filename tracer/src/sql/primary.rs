//! Asks the primary where its WAL ends, which the stream may fail to say. A standby gets no query.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use evidence::{Lsn, Server};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::login::Address;
use super::session::{self, PATIENCE, Session};
use super::{Login, value};
use crate::probe::clock;

/// The time between two queries,
const EVERY: Duration = Duration::from_millis(900);
/// and between two logins that fail.
const AFTER_FAILURE: Duration = Duration::from_secs(10);
/// Bounds the answers that wait for a trace that is behind.
const MOST_ANSWERS: usize = 64;

/// No method blocks, and dropping it closes the connection.
pub(crate) struct PrimaryEnd {
    /// Each with the stamp of its arrival.
    answers: mpsc::Receiver<(u64, Lsn)>,
    /// One that came after the last tick.
    early: Option<(u64, Lsn)>,
    warnings: watch::Receiver<Option<String>>,
    task: tokio::task::AbortHandle,
}

impl PrimaryEnd {
    pub(crate) fn start(login: &Login, standby: &Server) -> Self {
        let ((tell, answers), (warn, warnings)) = (mpsc::channel(MOST_ANSWERS), watch::channel(None));
        let task = tokio::spawn(ask(Search::new(login, standby), tell, warn)).abort_handle();
        Self { answers, early: None, warnings, task }
    }

    /// The latest new answer that had come by `stamp`. A later one would make the standby look behind.
    pub(crate) fn answer_before(&mut self, stamp: u64) -> Option<(u64, Lsn)> {
        let mut latest = None;
        loop {
            self.early = self.early.or_else(|| self.answers.try_recv().ok());
            let Some(answer) = self.early.take_if(|(came, _)| *came <= stamp) else { return latest };
            latest = Some(answer);
        }
    }

    /// Why no primary can be asked, if that is news.
    pub(crate) fn warning(&mut self) -> Option<String> {
        let latest = self.warnings.borrow_and_update();
        latest.as_ref().filter(|_| latest.has_changed()).map(|reason| format!("--dsn is not used: {reason}"))
    }
}

impl Drop for PrimaryEnd {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Looks for a standby's primary among the addresses of a login.
struct Search {
    login: Login,
    system_identifier: Option<u64>,
    /// Even a login reads catalogs, so these are not tried again.
    standbys: Vec<Address>,
}

impl Search {
    fn new(login: &Login, standby: &Server) -> Self {
        let login = login.clone().for_account(standby.owner.clone());
        Self { login, system_identifier: standby.system_identifier, standbys: Vec::new() }
    }

    /// An error gives the cause and the remedy.
    async fn primary(&mut self) -> Result<Session, String> {
        let explain = |error: anyhow::Error| format!("{}. {}", session::cause(&error), session::REMEDY);
        let mut failures = Vec::new();
        for address in self.login.addresses().map_err(explain)? {
            if !self.standbys.contains(&address) {
                match self.enter(&address).await {
                    Ok(Some(session)) => return Ok(session),
                    Ok(None) => self.standbys.push(address),
                    Err(error) => failures.push(explain(error)),
                }
            }
        }
        let standbys = self.standbys.iter().map(|address| {
            let place = evidence::quote::printable(&address.to_string()).into_owned();
            format!(
                "{place} is a standby, or does not say that it is a primary. It gets no query, because one could \
                 hold up replay. Point --dsn at the primary"
            )
        });
        Err(failures.into_iter().chain(standbys).next().unwrap_or_default())
    }

    /// `None` for a standby.
    async fn enter(&self, address: &Address) -> Result<Option<Session>> {
        let session = Session::at(&self.login, address).await?;
        let checked = async {
            if session.is_primary {
                let ours = self.system_identifier.context(
                    "the traced server's system identifier is not known, so this may be another cluster",
                )?;
                let rows = session.select("SELECT system_identifier FROM pg_control_system()").await?;
                let theirs = value::<i64>(rows.first(), 0)?.cast_unsigned();
                ensure!(
                    theirs == ours,
                    "that is another cluster, with system identifier {theirs} instead of {ours}"
                );
            }
            Ok(session.is_primary)
        };
        let checked = checked.await;
        if matches!(checked, Ok(true)) {
            return Ok(Some(session));
        }
        session.close().await;
        checked.map(|_| None)
    }
}

fn silence() -> String {
    format!("no answer within {} s of logging in. Check that --dsn names the primary", PATIENCE.as_secs())
}

async fn ask(mut search: Search, tell: mpsc::Sender<(u64, Lsn)>, warnings: watch::Sender<Option<String>>) {
    let warn = |reason: String| {
        warnings.send_if_modified(|last| last.replace(reason.clone()) != Some(reason));
    };
    loop {
        // A login that hangs is kept: giving up would not end its backend, and a retry would add one.
        let mut login = pin!(search.primary());
        let found = if let Ok(found) = timeout(PATIENCE, &mut login).await {
            found
        } else {
            warn(silence());
            login.await
        };
        match found {
            Ok(session) => {
                while let Ok(lsn) = flushed(&session).await {
                    let _ = tell.try_send((clock::now(), lsn));
                    sleep(EVERY).await;
                }
                session.close().await;
            }
            Err(reason) => warn(reason),
        }
        sleep(AFTER_FAILURE).await;
    }
}

/// What a primary has flushed is what it would send.
async fn flushed(session: &Session) -> Result<Lsn> {
    let rows = timeout(PATIENCE, session.select("SELECT pg_current_wal_flush_lsn() - '0/0'")).await??;
    value(rows.first(), 0).map(Lsn)
}

/// Logs in to the primary once, within a few seconds. Says how, or gives the cause and the remedy.
pub(crate) async fn check(login: &Login, standby: &Server) -> Result<String> {
    let found = timeout(PATIENCE, Search::new(login, standby).primary()).await;
    let session = found.unwrap_or_else(|_| Err(silence())).map_err(|reason| anyhow!(reason))?;
    let how = format!("logged in {}", session.how);
    session.close().await;
    Ok(how)
}
