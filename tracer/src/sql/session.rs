//! Logs in to one database, runs read-only queries there, and logs out.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use evidence::quote::printable;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::error::{DbError, SqlState};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::login::Address;
use super::socket::{self, Socket};
use super::{Login, tls};

/// How long a server may take before we say that it does not answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
pub(super) const REMEDY: &str = "Check --dsn, the PG* variables and ~/.pgpass";
/// Bounds what a server's message adds to a report, in bytes.
const MAX_MESSAGE: usize = 500;

/// Goes before each query, in the same message, so that both are one transaction that ends without our help.
/// Unlike startup options, this passes a pooler, and leaves nothing behind in it.
///
/// The timeouts bound how long we can hold up replay. Under `SQL_ASCII` the server converts no text.
const GUARD: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY; \
    SET LOCAL statement_timeout = '2s'; SET LOCAL lock_timeout = '200ms'; \
    SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL client_encoding = 'SQL_ASCII';";

/// Dropping it cuts the connection; [`Session::close`] ends it in order.
pub(super) struct Session {
    client: Client,
    /// Whether the server said so at the login.
    pub is_primary: bool,
    /// Such as `as postgres on /run/postgresql/.s.PGSQL.5432`.
    pub how: String,
    connection: JoinSet<()>,
    socket: OwnedFd,
}

impl Session {
    /// Tries each address until one answers. An error is the first one met.
    pub(super) async fn open(login: &Login) -> Result<Self> {
        let mut first = None;
        for address in login.addresses()? {
            match Self::at(login, &address).await {
                Ok(session) => return Ok(session),
                Err(error) => drop(first.get_or_insert(error)),
            }
        }
        Err(first.unwrap_or_else(|| anyhow!("there is no address to log in at")))
    }

    /// Tries each role until one is known, and each database until one is open. An error is the first one met.
    pub(super) async fn at(login: &Login, address: &Address) -> Result<Self> {
        let mut first = None;
        'roles: for role in login.roles() {
            for database in login.databases() {
                let how = one_line(&format!("as {role} on {address}"));
                let error = match Self::attempt(login, address, role, database, &how).await {
                    Ok(session) => return Ok(session),
                    Err(error) => error.context(format!("cannot log in {how}")),
                };
                let state = state(&error).cloned();
                first.get_or_insert(error);
                match state {
                    Some(SqlState::INVALID_CATALOG_NAME | SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE) => {}
                    Some(SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => continue 'roles,
                    _ => break 'roles,
                }
            }
        }
        Err(first.unwrap_or_else(|| anyhow!("there is no role to log in as")))
    }

    async fn attempt(
        login: &Login,
        address: &Address,
        role: &str,
        database: &str,
        how: &str,
    ) -> Result<Self> {
        let mut config = Config::new();
        config.user(role).dbname(database).application_name("fadvise-trace").ssl_mode(SslMode::Disable);
        if let Some(options) = login.get("options") {
            config.options(options);
        }
        config.channel_binding(match login.get("channel_binding") {
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            _ => ChannelBinding::Prefer,
        });
        let (login, place, role, database) =
            (login.clone(), address.clone(), role.to_owned(), database.to_owned());
        let (password, tls) = socket::on_thread(move || {
            let tls = if matches!(place, Address::Tcp { .. }) { tls::configure(&login) } else { Ok(None) };
            (login.password(&place, &database, &role), tls)
        })
        .await?;
        let tls = tls?;
        if let Ok(Some(password)) = &password {
            config.password(password);
        }

        let stream = socket::connect(address).await?;
        let socket = stream.duplicate()?;
        let started = match (stream, tls, address) {
            (Socket::Tcp(stream), Some((mode, tls)), Address::Tcp { host, .. }) => {
                let mut tls = MakeRustlsConnect::new(tls);
                let tls = MakeTlsConnect::<tokio::net::TcpStream>::make_tls_connect(&mut tls, host)?;
                start(config.ssl_mode(mode), stream, tls).await
            }
            (Socket::Tcp(stream), ..) => start(&config, stream, NoTls).await,
            (Socket::Unix(stream), ..) => start(&config, stream, NoTls).await,
        };
        match started {
            Ok((client, connection, is_primary)) => {
                Ok(Self { client, is_primary, how: how.into(), connection, socket })
            }
            Err(error) => {
                socket::hang_up(socket).await;
                let unanswered = format!("{error:#}").contains("password missing");
                Err(match password {
                    Err(reason) if unanswered => reason.context("the server asks for a password"),
                    _ if unanswered => anyhow!("the server asks for a password, and none was given"),
                    _ => error,
                })
            }
        }
    }

    /// Runs statements in one read-only transaction, and gives the rows of all of them.
    pub(super) async fn select(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        let messages = self.client.simple_query(&format!("{GUARD} {sql}")).await.context("a query failed")?;
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    /// Waits a few seconds at most for the backend to be gone.
    pub(super) async fn close(mut self) {
        drop(self.client);
        let gone = async {
            self.connection.join_next().await;
            socket::hang_up(self.socket).await;
        };
        let _ = tokio::time::timeout(PATIENCE, gone).await;
    }
}

/// Also says whether the server is a primary, which it tells without a query.
async fn start<S, T>(config: &Config, stream: S, tls: T) -> Result<(Client, JoinSet<()>, bool)>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    T: TlsConnect<S, Stream: Send + 'static>,
{
    let (client, connection) = config.connect_raw(stream, tls).await?;
    let is_primary = connection.parameter("in_hot_standby") == Some("off");
    let mut task = JoinSet::new();
    // The client learns of a broken connection when it next asks.
    task.spawn(async { drop(connection.await) });
    Ok((client, task, is_primary))
}

/// The code of the server's error, if that is what `error` comes from.
pub(super) fn state(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref::<tokio_postgres::Error>()?.code()
}

/// An error on one line that is safe to print.
pub(super) fn cause(error: &anyhow::Error) -> String {
    // tokio-postgres's own layer says only "db error", and the server's detail and hint take several lines.
    let causes = error.chain().filter_map(|cause| match cause.downcast_ref::<DbError>() {
        Some(server) => Some(server.message().to_owned()),
        None => Some(cause.to_string()).filter(|text| text != "db error"),
    });
    one_line(&causes.collect::<Vec<_>>().join(": "))
}

fn one_line(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(MAX_MESSAGE)]).into_owned()
}
