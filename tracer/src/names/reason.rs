//! Says why there are no names, and what to do about it, in one line that is safe to print.

use std::time::Duration;
use std::{fmt, io};

use rustix::thread::CapabilitySet;
use tokio_postgres::error::{DbError, SqlState};

use super::{NotCalm, session};
use crate::quote::printable;

/// How long the server may take before we say that it does not answer.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// Bounds what a server's message adds to a report, in bytes.
const MAX_MESSAGE: usize = 500;

pub const SLOW_FILES: &str =
    "the catalog files are large or the disk is starved, and their reading has not ended";
pub const NOT_IN_FILES: &str = "the catalog files do not name every relation, as happens when one was made, \
    changed or dropped since the last restartpoint, or its name is neither ASCII nor UTF-8";

/// A cause that no other login would cure.
#[derive(Debug)]
pub struct Final(pub &'static str);

impl fmt::Display for Final {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

pub fn explain(error: &anyhow::Error) -> String {
    if error.is::<NotCalm>() {
        return NotCalm.to_string();
    }
    let cause = cause(error);
    let remedy = match session::state(error) {
        _ if error.is::<Final>() => return cause,
        Some(&SqlState::CANNOT_CONNECT_NOW | &SqlState::TOO_MANY_CONNECTIONS) => {
            "Try later, or point --dsn at the primary"
        }
        Some(
            &SqlState::QUERY_CANCELED | &SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_SERIALIZATION_FAILURE,
        ) => "The server is busy: try later, or point --dsn at the primary",
        Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) if !may_change_user() => {
            "Peer authentication needs CAP_SETUID. Add it, or give a login with --dsn"
        }
        _ if error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind)
            == Some(io::ErrorKind::PermissionDenied) =>
        {
            "Run with sudo or CAP_DAC_READ_SEARCH, or give a login with --dsn"
        }
        _ => "Give a login to this server or its primary with --dsn, the PG* variables or ~/.pgpass",
    };
    format!("{cause}. {remedy}")
}

pub fn cause(error: &anyhow::Error) -> String {
    // tokio-postgres's own layer says only "db error", and the server's detail and hint take several lines.
    let causes = error.chain().filter_map(|cause| match cause.downcast_ref::<DbError>() {
        Some(server) => Some(server.message().to_owned()),
        None => Some(cause.to_string()).filter(|text| text != "db error"),
    });
    one_line(&causes.collect::<Vec<_>>().join(": "))
}

fn may_change_user() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.permitted.contains(CapabilitySet::SETUID))
}

/// `how` is a [`session::Session::how`].
pub fn silence(how: &str) -> String {
    let cause = format!("no answer within {} s of logging in {how}", PATIENCE.as_secs());
    format!("{}. The server is busy: wait, or point --dsn at the primary", one_line(&cause))
}

/// Text from a server, on one line of bounded length.
pub fn one_line(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(MAX_MESSAGE)]).into_owned()
}
