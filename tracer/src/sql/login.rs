//! Decides where to log in and as whom, from `--dsn`, the `PG*` variables and the password files.

use std::fmt;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::conninfo::{KEYWORDS, Parameters};
use super::passfile::{self, Key};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_ROLE: &str = "postgres";
/// Where to log in when the user names no database. Every cluster starts with them.
const FIRST_DATABASES: [&str; 2] = ["postgres", "template1"];
/// Where to log in when the user names no host. libpq is usually built with one of them.
const USUAL_SOCKETS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// The values of the keywords that take one of a few.
const CHOICES: [(&str, &[&str]); 8] = [
    ("sslmode", &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"]),
    ("channel_binding", &["disable", "prefer", "require"]),
    ("gssencmode", &["disable", "prefer"]),
    ("sslcertmode", &["disable", "allow", "require"]),
    ("sslnegotiation", &["postgres", "direct"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"]),
    ("ssl_max_protocol_version", &["TLSv1.2", "TLSv1.3"]),
    ("min_protocol_version", &["3.0"]),
];

/// Keywords that we cannot honour. To ignore one would weaken the login, or send it elsewhere.
const UNSUPPORTED: [&str; 3] = ["require_auth", "requirepeer", "service"];

/// The user's settings for logging in. Not `Debug`: they may hold a password.
#[derive(Clone)]
pub(crate) struct Login {
    parameters: Arc<Parameters>,
    /// Where libpq's files may be, in the order to look.
    homes: Vec<Home>,
    /// The role to try first when the user names none.
    account: Option<String>,
}

#[derive(Clone)]
struct Home {
    path: PathBuf,
    /// Who must own a file there, so that a link cannot make root read another user's.
    owner: Option<u32>,
}

/// A place to connect to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Address {
    /// A directory that starts with `@` is abstract.
    Unix {
        directory: String,
        port: u16,
    },
    Tcp {
        host: String,
        ip: Option<IpAddr>,
        port: u16,
    },
}

impl Login {
    /// Fails only for a bad `dsn`. A bad variable is reported at the login.
    pub(crate) fn new(dsn: &str) -> Result<Self> {
        Self::with_environment(dsn, |name| {
            // A service may have no HOME. libpq then asks for the account's, and so does this.
            let value = if name == "HOME" { std::env::home_dir()?.into() } else { std::env::var_os(name)? };
            Some(value.to_string_lossy().into_owned())
        })
    }

    pub(super) fn with_environment(dsn: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let parsed = Parameters::parse(dsn).and_then(|parameters| {
            validate(&parameters)?;
            Ok(parameters)
        });
        let mut parameters = parsed.context("--dsn is not a connection string that can be used")?;
        for (keyword, name) in KEYWORDS {
            if let Some(value) = variable(name) {
                parameters.0.entry(keyword).or_insert(value);
            }
        }
        if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            parameters.0.entry("sslmode").or_insert("require".into());
        }
        let own = variable("HOME").map(|path| Home { path: path.into(), owner: None });
        let sudo = variable("SUDO_UID").and_then(|uid| {
            let path = variable("SUDO_HOME").or_else(|| home_of(&uid))?;
            Some(Home { path: path.into(), owner: Some(uid.parse().ok()?) })
        });
        Ok(Self {
            parameters: Arc::new(parameters),
            homes: own.into_iter().chain(sudo).collect(),
            account: None,
        })
    }

    pub(super) fn for_account(self, account: Option<String>) -> Self {
        Self { account, ..self }
    }

    pub(super) fn with_database(&self, database: &str) -> Self {
        let mut parameters = Parameters(self.parameters.0.clone(), &[]);
        parameters.0.insert("dbname", database.into());
        Self { parameters: Arc::new(parameters), ..self.clone() }
    }

    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.parameters.get(keyword)
    }

    /// The places to try, in order. There is at least one.
    pub(super) fn addresses(&self) -> Result<Vec<Address>> {
        let addresses = validate(&self.parameters).context("a PG* variable cannot be used")?;
        for address in &addresses {
            ensure!(
                self.get("sslcertmode") != Some("require") || matches!(address, Address::Tcp { .. }),
                "sslcertmode=require needs TLS, which a Unix socket does not have"
            );
        }
        Ok(addresses)
    }

    /// The roles to try, in order. There is at least one.
    pub(super) fn roles(&self) -> Vec<&str> {
        match (self.get("user"), self.account.as_deref()) {
            (Some(user), _) => vec![user],
            (None, Some(owner)) if owner != DEFAULT_ROLE => vec![owner, DEFAULT_ROLE],
            (None, _) => vec![DEFAULT_ROLE],
        }
    }

    /// The databases to try, in order.
    pub(super) fn databases(&self) -> Vec<&str> {
        self.get("dbname").map_or(FIRST_DATABASES.to_vec(), |database| vec![database])
    }

    /// The password for one login. An error says why a password file was passed over. May block.
    pub(super) fn password(&self, address: &Address, database: &str, user: &str) -> Result<Option<Vec<u8>>> {
        if let Some(password) = self.get("password") {
            return Ok(Some(password.into()));
        }
        let (hosts, port) = match address {
            Address::Unix { directory, port } if USUAL_SOCKETS.contains(&&**directory) => {
                (vec!["localhost", directory], *port)
            }
            Address::Unix { directory: host, port } | Address::Tcp { host, port, .. } => {
                (vec![&**host], *port)
            }
        };
        let key = Key { hosts: &hosts, port, database, user };
        let mut outcome = Ok(None);
        for file in self.files("passfile", ".pgpass") {
            match file.map(|bytes| passfile::find(&bytes, &key)) {
                Ok(None) => {}
                Ok(password) => return Ok(password),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// The contents of the file that `keyword` names, or else of each home's `default`. May block.
    pub(super) fn files(&self, keyword: &str, default: &str) -> impl Iterator<Item = Result<Vec<u8>>> {
        let named = self.get(keyword);
        let places = match named {
            Some(path) => vec![(PathBuf::from(path), None)],
            None => self.homes.iter().map(|home| (home.path.join(default), home.owner)).collect(),
        };
        places.into_iter().filter_map(move |(path, owner)| {
            let contents = passfile::read(&path, |metadata| {
                ensure!(
                    owner.is_none_or(|uid| uid == metadata.uid()),
                    "the user who ran sudo does not own it"
                );
                let forbidden = match keyword {
                    "sslkey" if metadata.uid() == 0 => 0o037,
                    "sslkey" | "passfile" => 0o077,
                    _ => 0,
                };
                ensure!(metadata.mode() & forbidden == 0, "others have access to it (chmod 600 it)");
                Ok(())
            });
            let contents =
                contents.transpose().or_else(|| named.map(|_| Err(anyhow::anyhow!("it does not exist"))));
            Some(contents?.with_context(|| format!("cannot use {}", path.display())))
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix { directory, port } => {
                write!(f, "{}/.s.PGSQL.{port}", directory.trim_end_matches('/'))
            }
            Self::Tcp { host, port, .. } => write!(f, "{host} port {port}"),
        }
    }
}

/// Checks every value, and gives the addresses. No error quotes a value.
fn validate(parameters: &Parameters) -> Result<Vec<Address>> {
    if let Some(keyword) = UNSUPPORTED.iter().find(|keyword| parameters.get(keyword).is_some()) {
        bail!("{keyword} is not supported; leave it out, and give host, port and user in --dsn");
    }
    for (keyword, choices) in CHOICES {
        let known = match parameters.0.get(keyword) {
            Some(value) if keyword.starts_with("ssl_") => {
                value.is_empty() || choices.iter().any(|choice| choice.eq_ignore_ascii_case(value))
            }
            // An empty value would hide a stricter variable.
            value => value.is_none_or(|value| choices.contains(&&**value)),
        };
        ensure!(known, "{keyword} must be one of {}", choices.join(", "));
    }
    let list = |keyword| parameters.get(keyword).map_or(Vec::new(), |list| list.split(',').collect());
    let (hosts, ips, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = hosts.len().max(ips.len());
    ensure!(
        hosts.is_empty() || ips.is_empty() || hosts.len() == ips.len(),
        "give one hostaddr for each host"
    );
    ensure!(ports.len() <= 1 || count == 0 || ports.len() == count, "give one port, or one for each host");
    let each = (0..count.max(1)).map(|index| {
        let port = match ports.get(index).or(ports.first()) {
            None | Some(&"") => DEFAULT_PORT,
            Some(port) => {
                let port = port.trim().parse().ok().filter(|port| *port != 0);
                port.context("port must be a number from 1 to 65535")?
            }
        };
        let ip = ips.get(index).filter(|ip| !ip.is_empty());
        let ip =
            ip.map(|ip| ip.parse::<IpAddr>().ok().context("hostaddr must be an IP address")).transpose()?;
        let unix = |directory: &str| Address::Unix { directory: directory.into(), port };
        Ok(match (hosts.get(index).copied().unwrap_or(""), ip) {
            ("", None) => USUAL_SOCKETS.map(unix).to_vec(),
            ("", Some(ip)) => vec![Address::Tcp { host: ip.to_string(), ip: Some(ip), port }],
            (host, None) if host.starts_with(['/', '@']) => vec![unix(host)],
            (host, ip) => vec![Address::Tcp { host: host.into(), ip, port }],
        })
    });
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

/// A static binary has no name service, so only local accounts are found.
fn home_of(uid: &str) -> Option<String> {
    let accounts = passfile::read(Path::new("/etc/passwd"), |_| Ok(())).ok()??;
    String::from_utf8_lossy(&accounts).lines().find_map(|line| {
        let mut fields = line.split(':');
        (fields.nth(2)? == uid).then(|| fields.nth(2).map(String::from))?
    })
}
