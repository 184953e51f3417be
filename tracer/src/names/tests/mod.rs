//! Tests of the lookup.

mod calm;
#[cfg(feature = "live-tests")]
mod catalogs;
#[cfg(feature = "live-tests")]
mod files;
#[cfg(feature = "live-tests")]
mod logins;
mod lookup;
mod parsing;
#[cfg(feature = "live-tests")]
mod restraint;
#[cfg(feature = "live-tests")]
mod servers;

use std::sync::Arc;

use anyhow::Result;
#[cfg(feature = "live-tests")]
use {
    self::servers::{check, *},
    super::*,
    std::{fs, os::unix::fs::MetadataExt, os::unix::fs::PermissionsExt, path::Path},
    xtask::cluster::{Options, Pair, Server, Shutdown},
    xtask::process::wait_for,
};

use super::{Local, Login};
use crate::model::Pid;

/// A server that has no socket.
fn unreachable_server() -> Local {
    Local {
        open_socket: Arc::new(|| Err(std::io::ErrorKind::NotFound.into())),
        socket_path: None,
        port: None,
        postmaster: Pid(0),
        uid: 0,
        gid: 0,
        owner: None,
        system_identifier: None,
    }
}

/// A login that sees none of this process's variables.
fn login(dsn: &str, variables: &[(&str, &str)]) -> Result<Login> {
    let variable =
        |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into());
    Login::with_environment(Some(dsn), variable)
}
