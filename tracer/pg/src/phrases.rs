//! The phrases in PostgreSQL's messages that tell why no WAL arrives.

/// What a message says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    WalRemoved,
    SlotMissing,
    SlotInUse,
    /// The WAL has another system identifier.
    OtherCluster,
    Diverged,
    LoginRefused,
    /// The primary is there, and takes no logins from anyone.
    NotReady,
    NoSpace,
    TimedOut,
    /// Replay cannot read the next record. It also says so at the end of the WAL.
    BadRecord,
    /// The reason follows.
    NoConnection,
    /// It tells nothing of a fault.
    Routine,
}

/// A `%` stands for any text. A message with several phrases has the meaning that comes first here.
const PHRASES: [(Meaning, &[&str]); 12] = [
    (Meaning::WalRemoved, &["requested WAL segment % has already been removed"]),
    (
        Meaning::SlotMissing,
        &["replication slot \"%\" does not exist", "can no longer access replication slot"],
    ),
    (Meaning::SlotInUse, &["replication slot \"%\" is active for PID"]),
    (
        Meaning::OtherCluster,
        &["database system identifier differs between", "WAL file is from different database system"],
    ),
    (
        Meaning::Diverged,
        &[
            "forked off current database system timeline",
            "is not a child of database system timeline",
            "is not in this server's history",
            "is not a child of this server's history",
            "of the primary is behind recovery timeline",
        ],
    ),
    (
        Meaning::LoginRefused,
        &[
            "authentication failed for user",
            "no pg_hba.conf entry",
            "pg_hba.conf rejects",
            "standby connections exceeds",
            "too many clients",
            "too many connections for",
            "remaining connection slots",
            "role \"%\" does not exist",
            "is not permitted to log in",
            "to start walsender",
            "to start WAL sender",
            "requires a valid client certificate",
            "fe_sendauth",
        ],
    ),
    (
        Meaning::NotReady,
        &[
            "the database system is starting up",
            "the database system is shutting down",
            "the database system is in recovery mode",
            "the database system is not %accepting connections",
        ],
    ),
    (Meaning::NoSpace, &["No space left on device", "Disk quota exceeded"]),
    (Meaning::TimedOut, &["terminating walreceiver due to timeout"]),
    (
        Meaning::BadRecord,
        &[
            "incorrect resource manager data checksum",
            "record with incorrect prev-link",
            "invalid record length at",
            "invalid resource manager ID % at",
            "invalid magic number % segment",
            "invalid info bits",
            "unexpected pageaddr",
            "out-of-sequence timeline ID",
            "invalid contrecord length",
            "there is no contrecord flag",
            "contrecord is requested by",
            "record with invalid length at",
        ],
    ),
    (Meaning::NoConnection, &["could not connect to the primary server"]),
    (
        Meaning::Routine,
        &[
            "started streaming WAL from primary",
            "restored log file",
            "waiting for WAL to become available",
            "terminating walreceiver process due to administrator command",
        ],
    ),
];

/// What follows the name of a severity, in any language.
pub const SEVERITY_END: &str = ":  ";
/// The severities at which a walreceiver ends.
pub const FAILURES: [&str; 3] = ["ERROR", "FATAL", "PANIC"];
/// The other severities.
pub const NOTICES: [&str; 5] = ["DEBUG", "INFO", "NOTICE", "WARNING", "LOG"];

/// The known phrases in an English message, or in its template.
pub fn found_in(text: &str) -> impl Iterator<Item = &'static str> {
    let all = PHRASES.into_iter().flat_map(|(_, phrases)| phrases).copied();
    all.filter(move |phrase| holds(text, phrase.split('%')))
}

pub fn meaning(found: &[String]) -> Option<Meaning> {
    let is_found = |phrase: &&str| found.iter().any(|it| it == phrase);
    PHRASES.into_iter().find(|(_, phrases)| phrases.iter().any(is_found)).map(|(meaning, _)| meaning)
}

/// Whether a text has all the pieces, in their order.
pub fn holds<'a>(text: &str, pieces: impl IntoIterator<Item = &'a str>) -> bool {
    pieces.into_iter().try_fold(text, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}
