//! Runs other programs, with errors that say what failed and why.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};

/// The two ways in which the chores run a command to its end.
pub trait Run {
    /// Runs it with its output on ours.
    fn run(&mut self) -> Result<()>;
    /// Runs it and returns its standard output, trimmed. An error holds its standard error.
    fn text(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot run {:?}", self.get_program()))?;
        ensure!(status.success(), "`{}` failed ({status})", words(self));
        Ok(())
    }

    fn text(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| format!("cannot run {:?}", self.get_program()))?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` failed ({}): {}", words(self), output.status, stderr.trim());
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

fn words(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A command that runs as root: through sudo, unless we are root already.
pub fn as_root(program: impl AsRef<OsStr>) -> Result<Command> {
    if is_root() {
        return Ok(Command::new(program));
    }
    let sudo = on_path("sudo").context("this needs root, and there is no sudo: run it as root")?;
    let mut command = Command::new(sudo);
    command.arg(program);
    Ok(command)
}

/// Like [`as_root`], for our own programs: they keep what they need of our environment, which sudo clears.
pub fn ours_as_root(program: &Path) -> Result<Command> {
    let mut command = as_root("env")?;
    let is_kept = |name: &str| {
        ["NO_COLOR", "RUST_BACKTRACE"].contains(&name)
            || ["FADVISE_TRACE_", "PROPTEST_"].iter().any(|start| name.starts_with(start))
    };
    let variables = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_kept));
    command.args(variables.map(|(name, value)| [name, value].join(OsStr::new("="))));
    let mut path = OsString::from("PATH=");
    path.extend([env::var_os("PATH").unwrap_or("/usr/bin:/bin".into()), ":/usr/sbin:/sbin".into()]);
    command.arg(path).arg(program);
    Ok(command)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Copies in another process. Were the file open for writing in ours, any test's new child could hold it so for a
/// moment, and the kernel would refuse to run it.
pub fn copy_program(from: &Path, to: &Path) -> Result<()> {
    Command::new("cp").args([from, to]).run()
}

/// The folder of the workspace's `Cargo.toml`.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The cargo that started us, in the workspace's folder.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(workspace());
    // `cargo run` sets these for us. Build scripts that watch them, as ring's does, would run again.
    let describes_us =
        |name: &str| ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.starts_with(start));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(describes_us)) {
        command.env_remove(name);
    }
    command
}

/// A program that cargo has built.
pub struct Executable {
    pub path: PathBuf,
    /// The name of its cargo target.
    pub name: String,
    /// The folder of its package.
    pub package: PathBuf,
    pub is_test: bool,
}

/// Runs a cargo command that builds, with its progress shown, and returns the programs built.
pub fn build(arguments: &[&str]) -> Result<Vec<Executable>> {
    let mut command = cargo();
    command.args(arguments).args(["--locked", "--message-format=json-render-diagnostics"]);
    let messages = command.stderr(Stdio::inherit()).text()?;
    let executable = |line: &str| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(Executable {
            path: message["executable"].as_str()?.into(),
            name: message["target"]["name"].as_str()?.to_owned(),
            package: Path::new(message["manifest_path"].as_str()?).parent()?.to_owned(),
            is_test: message["profile"]["test"] == true,
        })
    };
    Ok(messages.lines().filter_map(executable).collect())
}

/// Builds the tracer for release, and returns its path.
pub fn release_tracer() -> Result<PathBuf> {
    let built = build(&["build", "--release", "--package=fadvise-trace"])?;
    let tracer = built.into_iter().find(|executable| executable.name == "fadvise-trace");
    Ok(tracer.context("cargo built no fadvise-trace")?.path)
}

/// The BPF links that a process holds, by the kernel's account: one for each program that is attached.
pub fn bpf_links(pid: u32) -> Result<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo"))?.flatten();
    let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    Ok(texts.filter(|text| text.contains("\nlink_type:")).count() as u64)
}

/// Polls `condition` until it holds, and fails when it has not after `seconds`.
pub fn wait_for(what: &str, seconds: u64, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !condition()? {
        ensure!(began.elapsed().as_secs() < seconds, "waited {seconds} s in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
