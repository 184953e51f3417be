//! Reads a node as the user gives it, and makes the command that reaches it.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// A host that asks for a password is a node that does not answer.
const SSH: &str = "ssh -T -o BatchMode=yes -o ServerAliveInterval=5";
/// ssh hands its words to a shell, and `kubectl exec` does not. These characters mean the same to both.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');

#[derive(clap::Args, Default)]
pub(crate) struct Via {
    /// Reach a host with this instead of ssh. The host takes the place of {}, or else follows: 'kubectl exec {} --'
    #[arg(long = "via", value_name = "COMMAND")]
    command: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub given: String,
    /// `None` is this host.
    host: Option<String>,
    /// What tells `stream` which server to take.
    choice: Option<String>,
}

fn directory_flag(path: &Path) -> String {
    format!("--directory={}", percent_encode(path.as_os_str().as_bytes(), ENCODED))
}

pub(crate) fn decode_directory(text: &str) -> PathBuf {
    OsString::from_vec(percent_decode_str(text).collect()).into()
}

impl Address {
    pub(crate) fn parse(given: &str) -> Result<Self> {
        let path = Path::new(given);
        let (host, directory) = match given.split_once(":/") {
            _ if given.starts_with(['/', '.']) || path.join("PG_VERSION").exists() => (None, Some(path)),
            Some((host, _)) => (Some(host), Some(Path::new(&given[host.len() + 1..]))),
            None => (Some(given), None),
        };
        let host = host.map(|it| it.replace(['[', ']'], ""));
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-@:/%".contains(letter);
        ensure!(
            host.as_ref().is_none_or(|it| it.starts_with(|it| it != '-')
                && it.chars().all(is_plain)
                && it.matches(':').count() != 1),
            "{given:?} is no node. Give HOST, HOST:/DATADIR, or a data directory on this host. A port for ssh goes in \
             its configuration, or in --via"
        );
        Ok(Self { given: given.to_owned(), host, choice: directory.map(directory_flag) })
    }

    pub(super) fn command(&self, via: &Via, duration: Option<Duration>) -> Result<Command> {
        let mut command = match &self.host {
            None => Command::new(std::env::current_exe().context("cannot find this program's own file")?),
            Some(host) => {
                let line = via.command.as_deref().unwrap_or(SSH);
                let is_kubectl = line.split_whitespace().next().is_some_and(|it| it.ends_with("kubectl"));
                let line = if line.contains("{}") {
                    line.to_owned()
                } else {
                    format!("{line} {{}}{}", if is_kubectl { " --" } else { "" })
                };
                let mut shell = Command::new("sh");
                shell.args(["-c", &(line.replace("{}", host) + r#" "$@""#), "via", "fadvise-trace"]);
                shell
            }
        };
        command
            .arg("stream")
            .args(&self.choice)
            .args(duration.map(|it| format!("--duration={}ms", it.as_millis().max(1))));
        Ok(command)
    }
}

/// Every server on this host.
#[cfg(target_os = "linux")]
pub(crate) fn all_here() -> Result<Vec<Address>> {
    let address = |(pid, label)| Address { given: label, host: None, choice: Some(format!("--pid={pid}")) };
    let mut all = Vec::from_iter(crate::server::all()?.into_iter().map(address));
    all.sort_by(|one, other| one.given.cmp(&other.given));
    Ok(all)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn all_here() -> Result<Vec<Address>> {
    anyhow::bail!("tracing needs Linux. Name the hosts of the cluster")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words(node: &str, via: Option<&str>) -> Vec<String> {
        let command =
            Address::parse(node).unwrap().command(&Via { command: via.map(str::to_owned) }, None).unwrap();
        command.get_args().map(|it| it.to_string_lossy().into_owned()).collect()
    }

    #[test]
    fn the_host_goes_where_the_command_wants_it() {
        assert_eq!(words("/var/lib/a b", None), ["stream", "--directory=/var/lib/a%20b"]);
        assert_eq!(words("[::1]:/data", None)[1], format!(r#"{SSH} ::1 "$@""#));
        assert_eq!(words("pod/db-1", Some("kubectl exec -n x"))[1], r#"kubectl exec -n x pod/db-1 -- "$@""#);
        assert_eq!(
            words("me@db1", Some("ssh {} sudo"))[1..],
            [r#"ssh me@db1 sudo "$@""#, "via", "fadvise-trace", "stream"]
        );
        for bad in ["", "-oProxyCommand=x", "db1;reboot", "db1 db2", "$(x):/data", "db1:22", ":/data"] {
            assert!(Address::parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn any_directory_comes_through_a_shell_unchanged(path in "/\\PC{0,40}") {
            let flag = words(&format!("db1:{path}"), None).pop().unwrap();
            prop_assert_eq!(&evidence::quote::shell(&flag), &flag);
            prop_assert_eq!(decode_directory(flag.strip_prefix("--directory=").unwrap()), Path::new(&path));
        }
    }
}
