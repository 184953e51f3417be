//! `fadvise-trace doctor`: tries each thing that a trace needs, and says what a failure costs and what cures it.

mod names;
mod primary;

use std::io::Write;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use evidence::quote::printable;
use evidence::wal::Follower;
use evidence::{Evidence, Fact, Observation, WalPage, units};
use pg::PREFETCH_SINCE;

use super::options::{Server, Sql};
use crate::probe::diagnosis;
use crate::server::{self, Running, Target};

/// Bounds the wait for WAL from a starved disk.
const WAL_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 a trace can run, 1 it cannot, 2 wrong usage.")]
pub(crate) struct Args {
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    sql: Sql,
}

/// What was found, or the cause and the remedy.
type Finding = Result<String, String>;

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    diagnosis::check_descriptors()?;
    let mut checks = Checks::default();
    let privileged =
        checks.needed("privileges", diagnosis::check_privileges().map(|()| "may load eBPF programs".into()));
    let btf = diagnosis::check_btf().map(|()| "shows where the kernel counts a task's reads".into());
    let has_btf = btf.is_ok();
    checks.wanted("BTF", "all figures of disk reads", btf);
    if checks.needed("lockdown", diagnosis::check_lockdown()) && privileged {
        checks.needed("probes", diagnosis::check_probes().map(|()| "attached, and saw a test call".into()));
    } else {
        print("skipped", "probes", "they cannot be loaded");
    }

    let login = args.sql.login();
    match server::find(&args.server.choice()) {
        Ok(mut running) => {
            checks.needed("target", Ok(identity(running.server())));
            match &mut running {
                Running::Recovering(target) => checks.inspect(target, has_btf),
                Running::Primary(primary) => checks.inspect_primary(primary),
            }
            checks.names(login, Some(&running))?;
        }
        Err(error) => {
            checks.needed("target", Err(error));
            for name in ["WAL", "descriptors", "memory", "disk reads", "device"] {
                print("skipped", name, "there is no target");
            }
            checks.names(login, None)?;
        }
    }

    let conclusion = match checks {
        Checks { failed: true, .. } => "A trace cannot run.",
        Checks { warned: true, .. } => "A trace can run, without what the warnings name.",
        _ => "A trace can run.",
    };
    let _ = writeln!(std::io::stdout(), "\n{conclusion}");
    Ok(if checks.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

#[derive(Default)]
struct Checks {
    failed: bool,
    warned: bool,
}

impl Checks {
    /// Something without which no trace runs. Returns whether it is there.
    fn needed(&mut self, name: &str, finding: Result<String>) -> bool {
        match &finding {
            Ok(found) => print("ok", name, found),
            Err(error) => print("FAILED", name, &format!("no trace: {error:#}")),
        }
        self.failed |= finding.is_err();
        finding.is_ok()
    }

    /// Something without which a trace lacks what is `lost`.
    fn wanted(&mut self, name: &str, lost: &str, finding: Finding) {
        match &finding {
            Ok(found) => print("ok", name, found),
            Err(reason) => print("warning", name, &format!("a trace lacks {lost}: {reason}")),
        }
        self.warned |= finding.is_err();
    }

    fn inspect(&mut self, target: &mut Target, has_btf: bool) {
        let mut missing = target.missing();
        missing.extend(target.why_no_replay_position().map(|reason| (Evidence::ReplayPosition, reason)));
        let lack =
            |wanted| missing.iter().find(|(evidence, _)| *evidence == wanted).map(|(_, why)| why.clone());

        if target.server().major.is_some_and(|major| major < PREFETCH_SINCE) {
            print("skipped", "WAL", "this version does not prefetch; a trace still says what limits replay");
        } else {
            self.wanted("WAL", "the class of each prefetch that served no read", wal(target));
        }

        let open = target
            .descriptors()
            .map(|open| format!("listed {}", units::counted(open.len() as u64, "open file")));
        let unlisted = || format!("they cannot be listed: {}", server::PRIVILEGES);
        self.wanted("descriptors", "the files that are already open", open.ok_or_else(unlisted));

        let in_memory = [
            (Evidence::Settings, "the settings"),
            (Evidence::WaitEvents, "wait events"),
            (Evidence::ReplayPosition, "the backlog"),
        ];
        let (lost, reasons): (Vec<_>, Vec<_>) =
            in_memory.into_iter().filter_map(|(evidence, what)| Some((what, lack(evidence)?))).unzip();
        let read = || Ok("read the settings, the wait event and the position of replay".into());
        self.wanted("memory", &lost.join(", "), reasons.into_iter().next().map_or_else(read, Err));

        let storage = target.storage();
        let list = |items: &mut dyn Iterator<Item = &str>| {
            Vec::from_iter(items.collect::<std::collections::BTreeSet<_>>()).join(", ")
        };
        let filesystems = list(&mut storage.iter().filter_map(|it| it.filesystem.as_deref()));
        let counted = match lack(Evidence::DiskReads) {
            None if has_btf => Ok(format!("counted for each call, on {filesystems}")),
            None => Err("see BTF above".into()),
            Some(reason) => Err(reason),
        };
        self.wanted("disk reads", "wasted reads and the conversion ratio", counted);
        let devices = list(&mut storage.iter().filter_map(|it| it.device.as_deref()));
        let seen = lack(Evidence::Device).map_or(Ok(format!("{devices}, and the limits on reads")), Err);
        self.wanted("device", "the device's load or limits", seen);
    }
}

/// The exit status tells the result even if nobody reads this.
fn print(status: &str, name: &str, text: &str) {
    let lines: Vec<_> = text.lines().map(printable).collect();
    let _ = writeln!(std::io::stdout(), "{status:9}{name:12}{}", lines.join(&format!("\n{:19}", "")));
}

fn identity(server: &evidence::Server) -> String {
    format!(
        "PostgreSQL {}, {} pid {}, {}",
        server.version.as_deref().unwrap_or("of unknown version"),
        if server.primary { "primary, postmaster" } else { "startup" },
        server.pid.unwrap_or_default(),
        server.data_directory.as_deref().unwrap_or_default()
    )
}

/// Decodes the WAL up to where replay is, as a trace does when it begins.
fn wal(target: &Target) -> Finding {
    let page = target.wal_page()?;
    let (sizes, mut segments) = (target.server().sizes, target.segments());
    let (done, decoded) = mpsc::channel();
    let decode = move || {
        let page = segments.last_written(page);
        let name = page.file_name(&sizes);
        let (mut references, mut fault) = (0, Some(not_written(page)));
        Follower::new(sizes).follow(page, &mut segments, &mut |observation| match observation {
            Observation::Fact(fact) => match *fact {
                Fact::WalStart { .. } => fault = None,
                Fact::Missing { reason, .. } => fault = reason,
                _ => {}
            },
            Observation::Reference(_) => references += 1,
            _ => {}
        });
        let found = format!("decoded {} block references, up to pg_wal/{name}", units::count(references));
        let _ = done.send(fault.map_or(Ok(found), Err));
    };
    std::thread::Builder::new()
        .spawn(decode)
        .map_err(|error| format!("cannot start a thread ({error}): raise the limit on processes"))?;
    decoded.recv_timeout(WAL_PATIENCE).unwrap_or_else(|_| {
        Err(format!("no page came within {} s: the disk is starved; try again", WAL_PATIENCE.as_secs()))
    })
}

fn not_written(page: WalPage) -> String {
    format!("pg_wal holds no valid page at {}: try again, or check it with pg_waldump", page.lsn)
}
