//! `fadvise-trace watch`: its flags, and the checks that come before it starts.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;

use super::options::{Probing, Server, Sql};
use crate::live;
use crate::recorder::{Folder, parse_size};
use crate::server::{self, Choice};
use crate::watch::{self, Plan};

const AFTER_HELP: &str = "\
With no --pid and no -D, every standby and primary on this host is followed. With either, only that server is. Each \
is followed across its restarts and changes of role. SIGINT, SIGTERM and SIGHUP finish the recordings and exit with status 0.";

#[derive(Args)]
#[command(after_help = AFTER_HELP, mut_arg("mode", |it| it.default_value("auto")))]
pub(crate) struct Watch {
    #[command(flatten)]
    server: Server,
    /// Serve /metrics, /check and /healthz here, such as 0.0.0.0:9754; a bare port means loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Keep the newest recordings in this folder, for `fadvise-trace report`
    #[arg(long, value_name = "DIR")]
    record_dir: Option<PathBuf>,
    /// The most that the recordings take together; at least 1MB
    #[arg(long, value_name = "SIZE", default_value = "500MB", value_parser = parse_size, requires = "record_dir")]
    keep: u64,
    #[command(flatten)]
    probes: Probing,
    #[command(flatten)]
    sql: Sql,
    /// Print what the probes log
    #[arg(long)]
    verbose: bool,
}

pub(crate) fn run(options: &Watch) -> Result<ExitCode> {
    options.probes.check_privileges()?;
    let login = options.sql.login()?;
    let data_directory = match options.server.choice() {
        Choice::Pid(pid) => Some(server::data_directory_of(pid)?),
        Choice::DataDirectory(path) => Some(path),
        Choice::Any => None,
    };
    let bind = |address| {
        TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}: give --listen a free port of this host"))
    };
    let plan = Plan {
        data_directory,
        listener: options.listen.map(bind).transpose()?,
        folder: options.record_dir.as_deref().map(|path| Folder::open(path, options.keep)).transpose()?,
        login,
        probes: options.probes.load(options.verbose)?.attach()?,
        mode: options.probes.mode,
    };
    live::block_on(watch::run(plan)).map(|()| ExitCode::SUCCESS)
}

/// Takes no host name but `localhost`: what a name resolves to could expose the port by surprise.
fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "expected a port, or an IP address and a port, such as 9754, 0.0.0.0:9754 or [::]:9754")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_address_is_a_port_or_an_ip_address_with_one() {
        assert_eq!(address("localhost:80"), address("127.0.0.1:80"));
        assert_eq!(address("[::]:80").unwrap().to_string(), "[::]:80");
        for wrong in ["", ":80", "65536", "-1", "0.0.0.0", "example.com:80", "http://127.0.0.1:80"] {
            assert!(address(wrong).is_err(), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn only_an_ip_address_leads_off_loopback(text in "(localhost)?[0-9:+ ]{0,6}", port: u16) {
            prop_assert!(address(&text).ok().is_none_or(|address| address.ip().is_loopback()));
            prop_assert_eq!(address(&port.to_string()), Ok((Ipv4Addr::LOCALHOST, port).into()));
        }
    }
}
