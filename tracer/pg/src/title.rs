//! Reads the titles that PostgreSQL gives its processes: `postgres: [cluster_name: ]type activity`.

use crate::Lsn;

/// The title of one of the postmaster's children.
#[derive(Debug, PartialEq, Eq)]
pub struct Title<'a> {
    pub cluster_name: Option<&'a str>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Startup { conflict: bool },
    Walreceiver { streaming: Option<Lsn> },
    Other,
}

impl<'a> Title<'a> {
    /// `None` for the command line of a postmaster, or of any other program.
    pub fn parse(cmdline: &'a str) -> Option<Self> {
        let title = whole(cmdline).strip_prefix("postgres: ")?;
        // The name may hold a colon, but the activities of interest do not.
        let (cluster_name, rest) = title.rsplit_once(": ").map_or((None, title), |(a, b)| (Some(a), b));
        let segment = |name: &str| name.len() == 24 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let role = match rest.split_whitespace().collect::<Vec<_>>()[..] {
            ["startup"] => Role::Startup { conflict: false },
            ["startup", "recovering", name] | ["startup", "waiting", "for", name] if segment(name) => {
                Role::Startup { conflict: false }
            }
            ["startup", "recovering", name, "waiting"] | ["startup", "waiting", "for", name, "waiting"]
                if segment(name) =>
            {
                Role::Startup { conflict: true }
            }
            ["walreceiver"] | ["walreceiver", "idle"] => Role::Walreceiver { streaming: None },
            ["walreceiver", "restarting", "at", lsn] if Lsn::parse(lsn).is_some() => {
                Role::Walreceiver { streaming: None }
            }
            ["walreceiver", "streaming", lsn] if Lsn::parse(lsn).is_some() => {
                Role::Walreceiver { streaming: Lsn::parse(lsn) }
            }
            _ => Role::Other,
        };
        Some(Self { cluster_name, role })
    }
}

impl Role {
    pub fn of(cmdline: &str) -> Option<Self> {
        Title::parse(cmdline).map(|title| title.role)
    }
}

/// A session's has the user, the database, the client and the kind of statement, and nothing of the statement's text.
pub fn whole(cmdline: &str) -> &str {
    cmdline.split('\0').next().unwrap_or_default()
}

/// The file that the startup process has asked `restore_command` for.
pub fn awaited_file(cmdline: &str) -> Option<&str> {
    whole(cmdline).rsplit_once("waiting for ")?.1.split(' ').next()
}

/// A session's title begins with its user, who may have any name, and goes on with its database and its client.
pub fn is_checkpointer(cmdline: &str) -> bool {
    let rest = whole(cmdline).rsplit(": ").next().unwrap_or_default().trim();
    rest == "checkpointer" || rest.starts_with("checkpointer performing ") && rest.ends_with("point")
}
