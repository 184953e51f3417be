//! Runs `fadvise-trace watch` where it sees only our own standbys, and scrapes it.

mod containerd;
mod systemd;

use std::collections::BTreeMap;
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

pub use self::containerd::{Container, Containerd};
pub use self::systemd::Systemd;
use crate::cluster::{Pair, Settings};
use crate::process::wait_for;

const PATIENCE: u64 = 120;

/// A pid namespace with its own `/proc`. All in it is killed when it is dropped, so make it before its pairs.
pub struct Host {
    /// Lives until its standard input closes.
    unshare: Child,
    /// The `nsenter` argument that names the namespace.
    target: String,
}

impl Host {
    pub fn new() -> Result<Self> {
        let mut command = Command::new("unshare");
        command.args(["--pid", "--fork", "--mount-proc", "cat"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut unshare = command.spawn().context("cannot run unshare")?;
        // An echo shows that `/proc` is in place.
        let pipes = unshare.stdin.as_mut().zip(unshare.stdout.as_mut()).context("no pipes")?;
        pipes.0.write_all(b"\n").and_then(|()| pipes.1.read_exact(&mut [0])).context("no pid namespace")?;
        Ok(Self { target: format!("--target={}", child_of(&unshare)?), unshare })
    }

    /// Copies the pair's primary, and starts the copy here as its standby.
    pub fn clone_standby(&self, pair: &Pair, settings: Settings) -> Result<()> {
        pair.base_backup(&[])?;
        pair.standby.configure(settings)?;
        self.start_standby(pair)
    }

    pub fn start_standby(&self, pair: &Pair) -> Result<()> {
        self.start_standby_under(pair, &[])
    }

    /// Like [`crate::cluster::Server::start_under`].
    pub fn start_standby_under(&self, pair: &Pair, wrapper: &[&str]) -> Result<()> {
        pair.standby.start_under(&[&["nsenter", &self.target, "--pid"], wrapper].concat())
    }

    /// A program, to be run here.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args([&self.target, "--pid", "--mount", program]);
        command
    }

    /// Starts `watch` on a free port of loopback. `program` ends with the tracer, and may begin with a wrapper.
    pub fn watch(&self, program: &[&str], arguments: &[&str]) -> Result<Watch> {
        let log = NamedTempFile::new()?;
        let mut command = self.command("env");
        command.args(program).args(["watch", "--listen=0"]);
        // The caller's PGHOST must never lead it to a real server.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        let mut nsenter = command.args(arguments).stdin(Stdio::null()).stderr(log.reopen()?).spawn()?;
        let said = || fs::read_to_string(&log).unwrap_or_default();
        wait_for("watch to start", PATIENCE, || {
            ensure!(nsenter.try_wait()?.is_none(), "watch did not start: {}", said());
            Ok(said().contains("\nwaiting"))
        })?;
        Ok(Watch { pid: child_of(&nsenter)?, nsenter: Some(nsenter), address: address_in(&said())?, log })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // `wait` closes its standard input first.
        let _ = self.unshare.wait();
    }
}

/// Where a log last says that `watch` listens.
fn address_in(log: &str) -> Result<SocketAddr> {
    let line = log.lines().rfind(|line| line.starts_with("listening"));
    Ok(line.and_then(|line| line.split('/').nth(2)).context("watch did not say where it listens")?.parse()?)
}

fn child_of(parent: &Child) -> Result<u32> {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.id()))?;
    children.trim().parse().context("the process has ended")
}

/// A running `watch`. It ends with its [`Host`] at the latest.
pub struct Watch {
    /// `None` where systemd started it.
    nsenter: Option<Child>,
    log: NamedTempFile,
    /// In our own namespace.
    pub pid: u32,
    pub address: SocketAddr,
}

impl Watch {
    /// The lines of its standard error so far that begin with `start`.
    pub fn said(&self, start: &str) -> Vec<String> {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        log.lines().filter(|line| line.starts_with(start)).map(str::to_owned).collect()
    }

    /// Waits until it has attached so many times in all.
    pub fn await_attaches(&self, times: usize) -> Result<()> {
        wait_for("watch to attach", PATIENCE, || Ok(self.said("tracing").len() >= times))
            .with_context(|| self.said("").join("\n"))
    }

    /// Waits until the metrics say whether the probes are attached for the one standby that `labels` selects.
    pub fn await_probes(&self, labels: &str, attached: bool) -> Result<()> {
        let what = if attached { "the probes to go on" } else { "the probes to be off" };
        self.until(what, |it| it.sum("probes_attached", labels) == Some(attached.into())).map(drop)
    }

    /// Not for a `watch` in a container, whose pid is that of its runtime's client.
    pub fn links(&self) -> Result<u64> {
        crate::process::bpf_links(self.pid)
    }

    pub fn scrape(&self) -> Result<Scrape> {
        let text = get(self.address, "/metrics")?;
        let series = |line: &str| {
            let (name, value) = line.rsplit_once(' ').context("a series has no value")?;
            Ok((name.trim_start_matches("fadvise_trace_").to_owned(), value.parse()?))
        };
        let series = text.lines().filter(|line| !line.starts_with('#')).map(series).collect::<Result<_>>()?;
        Ok(Scrape { text, series })
    }

    /// Scrapes until `wanted` holds.
    pub fn until(&self, what: &str, wanted: impl Fn(&Scrape) -> bool) -> Result<Scrape> {
        let mut scrape = self.scrape()?;
        let found = wait_for(what, PATIENCE, || {
            std::thread::sleep(Duration::from_millis(100));
            scrape = self.scrape()?;
            Ok(wanted(&scrape))
        });
        found.with_context(|| format!("{}\n{}", scrape.text, self.said("").join("\n"))).map(|()| scrape)
    }

    /// Sends the signal, and requires status 0.
    pub fn stop(&mut self, signal: Signal) -> Result<()> {
        kill_process(Pid::from_raw(self.pid.try_into()?).context("0 is no pid")?, signal)?;
        let status = self.nsenter.as_mut().context("systemd stops this one")?.wait()?;
        ensure!(status.success(), "watch ended with {status}:\n{}", self.said("").join("\n"));
        Ok(())
    }
}

/// One reading of `/metrics`.
#[derive(Default)]
pub struct Scrape {
    pub text: String,
    /// By name and labels, without the prefix that all names share.
    series: BTreeMap<String, f64>,
}

impl Scrape {
    /// The sum of one metric's series whose labels contain `labels`. `None` if there are none.
    pub fn sum(&self, name: &str, labels: &str) -> Option<f64> {
        let wanted = |key: &str| key.split_once('{').is_some_and(|it| it.0 == name && it.1.contains(labels));
        self.series.iter().filter(|(key, _)| wanted(key)).map(|(_, value)| *value).reduce(|sum, it| sum + it)
    }

    /// Fails if a counter of `earlier` is now less, or gone.
    pub fn follows(&self, earlier: &Self) -> Result<()> {
        for (key, then) in &earlier.series {
            let is_counter = key.contains("_total{") || key.starts_with("call_duration_seconds");
            let now = self.series.get(key);
            ensure!(!is_counter || now >= Some(then), "{key} fell from {then} to {now:?}");
        }
        Ok(())
    }
}

/// Sends bytes, and returns all that comes back.
pub fn exchange(address: SocketAddr, request: &[u8]) -> Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(PATIENCE)))?;
    stream.write_all(request)?;
    stream.read_to_string(&mut response)?;
    Ok(response)
}

/// The body of a successful GET.
pub fn get(address: SocketAddr, path: &str) -> Result<String> {
    let response = exchange(address, format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let (head, body) = response.split_once("\r\n\r\n").context("the response is cut short")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "GET {path}: {response}");
    Ok(body.to_owned())
}

/// The bytes of the recordings in a folder. Files that are removed meanwhile count for nothing.
pub fn recorded_bytes(folder: &Path) -> Result<u64> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        files.extend(Some(entry?.path()).filter(|path| path.extension().is_some_and(|it| it == "fadvise")));
    }
    // The newest first: what they gain while we count is paid for by files that we have yet to count.
    files.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().and_then(|it| it.modified()).ok()));
    let size = |path: &std::path::PathBuf| match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        other => Ok(other?.len()),
    };
    files.iter().map(size).sum()
}
