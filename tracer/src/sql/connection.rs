//! A connection for a command that may wait for its answers.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::runtime::Runtime;
use tokio_postgres::SimpleQueryRow;
use tokio_postgres::error::SqlState;

use super::Login;
use super::session::{self, Session};

/// Bounds the wait for a login, and for an answer that the server's own timeouts fail to end.
const PATIENCE: Duration = Duration::from_secs(90);

/// One connection to the server that `--dsn` names.
pub(crate) struct Connection {
    login: Login,
    session: Option<Session>,
    runtime: Runtime,
    /// Such as `as postgres on db1 port 5432`.
    pub how: String,
}

/// Why the server gave no answer, on one line.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub message: String,
    /// Whether the server itself said so, and the connection still stands.
    pub state: Option<SqlState>,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// One cell of an answer.
pub(crate) fn value<T: FromStr>(row: Option<&SimpleQueryRow>, column: usize) -> Result<T> {
    let value = row.and_then(|row| row.try_get(column).ok()??.parse().ok());
    value.context("the server gave an answer that PostgreSQL does not give")
}

fn wait<T>(runtime: &Runtime, work: impl Future<Output = Result<T>>) -> Result<T, Refusal> {
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    let outcome = outcome.unwrap_or_else(|_| Err(anyhow!("no answer within {} s", PATIENCE.as_secs())));
    outcome
        .map_err(|error| Refusal { message: session::cause(&error), state: session::state(&error).cloned() })
}

impl Connection {
    pub(crate) fn open(dsn: &str) -> Result<Self> {
        let login = Login::new(dsn)?.for_account(std::env::var("USER").ok());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let session = wait(&runtime, Session::open(&login))
            .map_err(|refusal| anyhow!("{refusal}. {}", session::REMEDY))?;
        Ok(Self { how: session.how.clone(), login, session: Some(session), runtime })
    }

    /// Runs statements in one read-only transaction, and gives the rows of all of them.
    pub(crate) fn select(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, Refusal> {
        wait(&self.runtime, async { self.session.as_ref().context("it has logged out")?.select(sql).await })
    }

    /// Logs out, and then in to another database.
    pub(crate) fn change_database(&mut self, database: &str) -> Result<(), Refusal> {
        self.close();
        self.session = Some(wait(&self.runtime, Session::open(&self.login.with_database(database)))?);
        Ok(())
    }

    pub(crate) fn close(&mut self) {
        self.session.take().into_iter().for_each(|session| self.runtime.block_on(session.close()));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}
