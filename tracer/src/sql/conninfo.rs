//! Parses a connection string, in either of libpq's forms.
//!
//! No error quotes the string: once it is malformed, any part of it may be a piece of a password.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

/// Values by libpq's keyword, and further keywords to ignore. Not `Debug`: one may be a password.
#[derive(Default)]
pub(super) struct Parameters(pub BTreeMap<&'static str, String>, pub &'static [&'static str]);

/// The keywords that matter to us, each with its environment variable.
pub(super) const KEYWORDS: [(&str, &str); 25] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("gssencmode", "PGGSSENCMODE"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslsni", "PGSSLSNI"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("service", "PGSERVICE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
];

/// Keywords that an application's string may hold, and that neither choose a server nor protect the login.
const IGNORED: [&str; 12] = [
    "client_encoding",
    "connect_timeout",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "max_protocol_version",
    "sslcompression",
    "target_session_attrs",
    "tcp_user_timeout",
];

const ENCODE: &str = "in a URI, write @ / ? & and % in a name or password as %40 %2F %3F %26 and %25";
const QUOTE: &str = "write postgresql://USER@HOST:PORT/DATABASE or keyword=value pairs, \
                     with single quotes around a value that is empty or has spaces";

/// What may be shown of a standby's `primary_conninfo`. `None` unless all of it is understood.
pub(crate) fn public_parts(conninfo: &str) -> Option<evidence::Conninfo> {
    // The client has no use for these, and refuses them.
    let others = &["replication", "sslpassword", "krbsrvname", "gsslib", "gssdelegation", "sslkeylogfile"];
    let parameters = Parameters(BTreeMap::new(), others).read(conninfo).ok()?;
    let text = |keyword| parameters.get(keyword).map(|value| value.chars().take(255).collect());
    Some(evidence::Conninfo {
        host: text("host").or(text("hostaddr")),
        port: parameters.get("port").and_then(|port| port.parse().ok()),
        application_name: text("application_name"),
    })
}

impl Parameters {
    pub(super) fn parse(text: &str) -> Result<Self> {
        Self::default().read(text)
    }

    fn read(mut self, text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim_ascii();
        match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
            Some(uri) => self.read_uri(uri)?,
            None => self.read_pairs(text)?,
        }
        Ok(self)
    }

    /// An empty value counts as none.
    pub(super) fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn set(&mut self, keyword: &str, value: String, remedy: &str) -> Result<()> {
        if IGNORED.contains(&keyword) || self.1.contains(&keyword) {
            return Ok(());
        }
        if keyword == "requiressl" {
            return self.set(
                "sslmode",
                if value.starts_with('1') { "require" } else { "prefer" }.into(),
                remedy,
            );
        }
        let mut known = KEYWORDS.iter().map(|(known, _)| known).chain(&["application_name"]);
        let Some(keyword) = known.find(|known| **known == keyword) else {
            bail!("it has a keyword that is unknown or not supported; {remedy}");
        };
        ensure!(!value.contains('\0'), "{keyword} holds a zero byte");
        // Messages show the other values, and `user= password=x` makes the password part of one.
        let swallowed = value.contains("password=") || value.contains("://");
        ensure!(*keyword == "password" || !swallowed, "{keyword} runs into another setting; {remedy}");
        self.0.insert(keyword, value);
        Ok(())
    }

    fn read_pairs(&mut self, mut rest: &str) -> Result<()> {
        while !rest.is_empty() {
            let (keyword, after) =
                rest.split_once('=').with_context(|| format!("a word lacks its \"=\"; {QUOTE}"))?;
            let after = after.trim_ascii_start();
            let quoted = after.strip_prefix('\'');
            let mut chars = quoted.unwrap_or(after).chars();
            let mut value = String::new();
            loop {
                match (chars.next(), quoted.is_some()) {
                    (Some('\\'), _) => value.extend(chars.next()),
                    (None, true) => bail!("a quote is not closed; {QUOTE}"),
                    (None, false) | (Some('\''), true) => break,
                    (Some(space), false) if space.is_ascii_whitespace() => break,
                    (Some(other), _) => value.push(other),
                }
            }
            self.set(keyword.trim_ascii(), value, QUOTE)?;
            rest = chars.as_str().trim_ascii_start();
        }
        Ok(())
    }

    fn read_uri(&mut self, uri: &str) -> Result<()> {
        let (uri, query) = uri.split_once('?').unwrap_or((uri, ""));
        let (authority, database) = uri.split_once('/').unwrap_or((uri, ""));
        ensure!(!database.contains('@'), "an @ follows a /; {ENCODE}");
        let (credentials, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (mut hosts, mut ports) = (Vec::new(), Vec::new());
        for address in addresses.split(',') {
            let (host, port) = match address.strip_prefix('[') {
                Some(ipv6) => {
                    let (host, rest) = ipv6.split_once(']').context("an IPv6 address lacks its \"]\"")?;
                    (host, rest.strip_prefix(':').unwrap_or(rest))
                }
                None => address.split_once(':').unwrap_or((address, "")),
            };
            hosts.push(host);
            ports.push(port);
        }
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let parts = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        for (keyword, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            self.set(keyword, decode(value)?, ENCODE)?;
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').with_context(|| format!("a parameter lacks its \"=\"; {ENCODE}"))? {
                ("ssl", "true") => self.set("sslmode", "require".into(), ENCODE)?,
                (keyword, value) => self.set(&decode(keyword)?, decode(value)?, ENCODE)?,
            }
        }
        Ok(())
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok();
    Ok(decoded.with_context(|| format!("a %-escape is not UTF-8; {ENCODE}"))?.into_owned())
}
