//! Logs in to one database of the traced cluster, and out again.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow, ensure};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, NoTls};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::login::Address;
use super::socket::{self, Socket};
use super::{Local, Login, NotCalm, Permit, catalog, tls};

/// Where to ask which databases there are, when the user names none.
const FIRST_DATABASES: [&str; 2] = ["postgres", "template1"];

/// Everything that a login needs.
#[derive(Clone)]
pub struct Route {
    login: Login,
    local: Local,
    pub permit: Permit,
    /// The addresses at which the last login met a standby. Behind a pooler or a NAT, that may be the traced one.
    standbys: Arc<Mutex<Vec<Address>>>,
    /// Whether no server is traced, so that no cluster is the wrong one.
    any_cluster: bool,
}

/// A connection to the traced cluster. Dropping it cuts the connection; [`Session::close`] ends it in order.
pub struct Session {
    client: Client,
    /// What each query needs, unless this is a primary.
    permit: Option<Permit>,
    /// Such as `as postgres on /run/postgresql/.s.PGSQL.5432`.
    pub how: String,
    connection: JoinSet<()>,
    socket: OwnedFd,
}

impl Route {
    pub fn new(login: &Login, local: Local, permit: Permit) -> Self {
        Self { login: login.clone(), local, permit, standbys: Arc::default(), any_cluster: false }
    }

    pub fn for_any_cluster(self) -> Self {
        Self { any_cluster: true, ..self }
    }

    fn standbys(&self) -> MutexGuard<'_, Vec<Address>> {
        self.standbys.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether any address has led to a standby. It is forgotten then, so that the next login tries it again.
    pub fn met_standby(&self) -> bool {
        !std::mem::take(&mut *self.standbys()).is_empty()
    }

    /// How the first login will be tried, in the form of [`Session::how`].
    pub fn plan(&self) -> Result<String> {
        Ok(self.how(self.login.roles(&self.local)[0], &self.login.addresses(&self.local)?[0]))
    }

    fn how(&self, role: &str, address: &Address) -> String {
        match (address, &self.local.socket_path) {
            (Address::Own, Some(path)) => format!("as {role} on {path}"),
            _ => format!("as {role} on {address}"),
        }
    }

    /// Logs in to the database that the user named, or else to one that every cluster starts with.
    pub async fn enter_any(&self) -> Result<Session> {
        if let Some(database) = self.login.get("dbname") {
            return self.enter(database).await;
        }
        let closed = [SqlState::INVALID_CATALOG_NAME, SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE];
        match self.enter(FIRST_DATABASES[0]).await {
            Err(error) if state(&error).is_some_and(|state| closed.contains(state)) => {
                self.enter(FIRST_DATABASES[1]).await
            }
            outcome => outcome,
        }
    }

    /// Tries each address until one answers, and each role until one is known. An error is the first one met.
    pub async fn enter(&self, database: &str) -> Result<Session> {
        let mut first = None;
        for address in self.login.addresses(&self.local)? {
            for role in self.login.roles(&self.local) {
                let how = self.how(role, &address);
                let error = match self.attempt(&address, role, database, &how).await {
                    Ok(session) => return Ok(session),
                    Err(error) => error.context(format!("cannot log in {how}")),
                };
                let other_role = state(&error) == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
                first.get_or_insert(error);
                if !other_role {
                    break;
                }
            }
        }
        Err(first.unwrap_or_else(|| anyhow!("there is no address to log in at")))
    }

    async fn attempt(&self, address: &Address, role: &str, database: &str, how: &str) -> Result<Session> {
        let needs_calm = *address == Address::Own || self.standbys().contains(address);
        let may_log_in = || if needs_calm { self.permit.check() } else { Ok(()) };
        may_log_in()?;
        let mut config = Config::new();
        config.user(role).dbname(database).application_name("fadvise-trace").ssl_mode(SslMode::Disable);
        if let Some(options) = self.login.get("options") {
            config.options(options);
        }
        config.channel_binding(match self.login.get("channel_binding") {
            Some("require") => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            _ => ChannelBinding::Prefer,
        });
        let (route, place, role, database) =
            (self.clone(), address.clone(), role.to_owned(), database.to_owned());
        let (password, tls) = socket::on_thread(move || {
            let tls =
                if matches!(place, Address::Tcp { .. }) { tls::configure(&route.login) } else { Ok(None) };
            (route.login.password(&place, &route.local, &database, &role), tls)
        })
        .await?;
        let tls = tls?;
        if let Ok(Some(password)) = &password {
            config.password(password);
        }

        let stream = socket::connect(address, &self.local, &self.permit).await?;
        // Reading the password and finding the socket may have waited for a disk.
        may_log_in()?;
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
        let session = match started {
            Ok((client, connection, is_primary)) => {
                let mut standbys = self.standbys();
                standbys.retain(|known| known != address);
                standbys.extend((!is_primary).then(|| address.clone()));
                let permit = (!is_primary).then(|| self.permit.clone());
                Session { client, permit, how: how.into(), connection, socket }
            }
            Err(error) => {
                socket::hang_up(socket).await;
                let unanswered = format!("{error:#}").contains("password missing");
                return Err(match password {
                    Err(reason) if unanswered => reason.context("the server asks for a password"),
                    _ if unanswered => anyhow!("the server asks for a password, and none was given"),
                    _ => error,
                });
            }
        };
        if let Err(error) = self.check_cluster(address, &session).await {
            session.close().await;
            return Err(error);
        }
        Ok(session)
    }

    /// Another cluster would give other tables' names for the same numbers.
    async fn check_cluster(&self, address: &Address, session: &Session) -> Result<()> {
        if *address == Address::Own || self.any_cluster {
            return Ok(());
        }
        let Some(ours) = self.local.system_identifier else {
            anyhow::bail!(
                "the traced server's system identifier is not known, so this may be another cluster"
            );
        };
        let theirs = catalog::system_identifier(session).await?;
        ensure!(theirs == ours, "that is another cluster, with system identifier {theirs} instead of {ours}");
        Ok(())
    }
}

impl Session {
    /// For one query, to be sent at once.
    pub fn client(&self) -> Result<&Client, NotCalm> {
        self.permit.as_ref().map_or(Ok(()), Permit::check).map(|()| &self.client)
    }

    /// Returns when the backend is gone.
    pub async fn close(mut self) {
        drop(self.client);
        self.connection.join_next().await;
        socket::hang_up(self.socket).await;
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
pub fn state(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref::<tokio_postgres::Error>()?.code()
}
