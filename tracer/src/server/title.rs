//! Reads the titles that PostgreSQL gives its processes: `postgres: [cluster_name: ]type activity`.

use evidence::Lsn;

/// The title of one of the postmaster's children.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Title<'a> {
    pub cluster_name: Option<&'a str>,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Startup { conflict: bool },
    Walreceiver { streaming: Option<Lsn> },
    Other,
}

impl<'a> Title<'a> {
    /// `None` for the command line of a postmaster, or of any other program.
    pub(super) fn parse(cmdline: &'a str) -> Option<Self> {
        let title = cmdline.split('\0').next()?.strip_prefix("postgres: ")?;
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
    pub(super) fn of(cmdline: &str) -> Option<Self> {
        Title::parse(cmdline).map(|title| title.role)
    }
}
