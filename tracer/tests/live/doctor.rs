//! `doctor`, and what a trace says when it cannot start.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::Signal;
use xtask::cluster::Pair;
use xtask::versions::{NEWEST, one};

use crate::hosts::fixture::{self, CAPABILITIES, after_mounting, only, under};
use crate::support::{Trace, Traced, idle_pair, signal};

const CHECKS: [&str; 12] = [
    "privileges",
    "BTF",
    "lockdown",
    "probes",
    "target",
    "WAL",
    "descriptors",
    "memory",
    "disk reads",
    "device",
    "names",
    "SQL",
];

fn doctor(wrapper: &[String], pair: &Pair) -> Result<Traced> {
    Traced::of(under(wrapper).args(["doctor", "--dsn", &pair.primary.dsn(), "-D"]).arg(pair.standby.data()))
}

fn doctor_without_sql(wrapper: &[String], pair: &Pair) -> Result<Traced> {
    Traced::of(under(wrapper).args(["doctor", "-D"]).arg(pair.standby.data()))
}

/// A wrapper under which `openat2` fails with this error, as it does under some seccomp filters.
pub(crate) fn without_openat2(errno: &str) -> Vec<String> {
    let inject = format!("--inject=openat2:error={errno}");
    ["strace", "-Df", "--seccomp-bpf", "--output=/dev/null", "--trace=openat2", &inject]
        .map(str::to_owned)
        .into()
}

/// The status and the text of a check's line.
#[track_caller]
fn line<'a>(said: &'a Traced, check: &str) -> (&'a str, &'a str) {
    let found = said.stdout.lines().find_map(|line| {
        let (status, rest) = line.split_once(' ')?;
        Some((status, rest.trim_start().strip_prefix(check)?.trim_start()))
    });
    found.unwrap_or_else(|| panic!("no line for {check}: {said:?}"))
}

/// Requires this exit status, and that all checks are `ok` but those listed with their status and some words.
#[track_caller]
fn assert_finds(said: &Traced, exit: i32, findings: &[(&str, &str, &str)]) {
    for check in CHECKS {
        let (_, status, words) = findings.iter().find(|it| it.0 == check).unwrap_or(&("", "ok", ""));
        let found = line(said, check);
        assert!(found.0 == *status && found.1.contains(words), "{check}:\n{}", said.stdout);
    }
    assert_eq!((said.status, &*said.stderr), (Some(exit), ""), "{}", said.stdout);
}

#[test]
fn a_healthy_host_passes_every_check() -> Result<()> {
    let pair = fixture::pair(one(NEWEST), &[])?;
    fixture::replay(&pair)?;
    for wrapper in [Vec::new(), only(CAPABILITIES)] {
        let said = doctor(&wrapper, &pair)?;
        assert_finds(&said, 0, &[("target", "ok", &format!("startup pid {}", pair.standby.startup_pid()?))]);
        assert!(!line(&said, "WAL").1.starts_with("decoded 0 "), "{}", said.stdout);
    }

    // Replay now rests at the start of a segment, behind pages that are empty.
    let end = pair.primary.sql("select pg_switch_wal()")?;
    pair.wait_replayed(&end)?;
    assert_finds(&doctor_without_sql(&[], &pair)?, 0, &[("SQL", "skipped", "--dsn")]);
    Ok(())
}

#[test]
fn full_a_version_without_prefetch_needs_no_wal() -> Result<()> {
    assert_finds(&doctor(&[], &idle_pair(14)?)?, 0, &[("WAL", "skipped", "does not prefetch")]);
    Ok(())
}

#[test]
fn a_trace_that_cannot_start_gives_the_same_diagnosis() -> Result<()> {
    let pair = idle_pair(one(17))?;
    let words = |text: &str| Vec::from_iter(text.split(' ').map(str::to_owned));
    let cases = [
        (only("+sys_ptrace,+dac_read_search"), "privileges", "CAP_BPF"),
        (only("+bpf,+perfmon,+sys_ptrace"), "target", "CAP_DAC_READ_SEARCH"),
        (only("+bpf,+perfmon,+dac_read_search"), "target", "CAP_SYS_PTRACE"),
        (words("unshare --pid --fork --mount-proc"), "target", "pid namespace"),
    ];
    for (wrapper, check, remedy) in cases {
        let said = doctor_without_sql(&wrapper, &pair)?;
        let refused = Traced::of(under(&wrapper).args(["--duration=1s", "-D"]).arg(pair.standby.data()))?;
        let diagnosis = refused.stderr.trim().trim_start_matches("fadvise-trace: ");
        assert!(diagnosis.contains(remedy), "{diagnosis}");
        assert_eq!(line(&said, check), ("FAILED", &*format!("no trace: {diagnosis}")));
        assert_eq!((said.status, refused.status), (Some(1), Some(1)));
        // It goes on where it can.
        assert_eq!(
            line(&said, if check == "target" { "probes" } else { "target" }).0,
            "ok",
            "{}",
            said.stdout
        );
    }
    let said = doctor_without_sql(&words("unshare --map-root-user"), &pair)?;
    assert!(line(&said, "probes").1.contains("user namespace") && said.status == Some(1), "{}", said.stdout);
    Ok(())
}

#[test]
fn full_a_trace_starts_with_the_fewest_descriptors_that_it_asks_for() -> Result<()> {
    let pair = fixture::pair(18, &[])?;
    // More of the server's processes than the tracer has files to spare.
    let mut sessions = (0..90).map(|_| pair.standby.session()).collect::<Result<Vec<_>>>()?;
    sessions.iter_mut().try_for_each(|session| session.sql("select").map(drop))?;
    for arguments in ["doctor", "--duration=1s"] {
        let refused =
            Traced::of(under(&["prlimit", "--nofile=16"]).args([arguments, "-D"]).arg(pair.standby.data()))?;
        assert!(refused.status == Some(1) && refused.stderr.contains("`ulimit -n` to 128"), "{refused:?}");
    }
    let mut command = under(&["prlimit", "--nofile=128"]);
    fixture::assert_traced(
        &pair,
        Trace::start(command.args(fixture::JSON).arg("-D").arg(pair.standby.data()))?,
    )
    .map(drop)
}

#[test]
fn full_without_btf_only_disk_reads_are_lost() -> Result<()> {
    let pair = fixture::pair(18, &[])?;
    let wrapper = after_mounting("mount -t tmpfs none /sys/kernel/btf");
    let findings = [("BTF", "warning", "CONFIG_DEBUG_INFO_BTF"), ("disk reads", "warning", "BTF")];
    assert_finds(&doctor(&wrapper, &pair)?, 0, &findings);
    let trace = Trace::start(under(&wrapper).args(fixture::JSON).arg("-D").arg(pair.standby.data()))?;
    assert!(fixture::assert_traced(&pair, trace)?["disk"]["wasted_reads"].is_null());
    Ok(())
}

#[test]
fn a_refused_openat2_is_named() -> Result<()> {
    let pair = idle_pair(one(15))?;
    for errno in ["ENOSYS", "EPERM"] {
        let said = doctor_without_sql(&without_openat2(errno), &pair)?;
        for check in ["WAL", "disk reads", "device", "names"] {
            let (status, text) = line(&said, check);
            assert!(status == "warning" && text.contains("openat2") && text.contains("seccomp"), "{said:?}");
        }
    }
    Ok(())
}

#[test]
fn limits_are_found_from_a_cgroup_namespace() -> Result<()> {
    let pair = idle_pair(one(18))?;
    pair.standby.limit_read_iops(Some(54321))?;
    let cgroup = pair.standby.cgroup()?;
    let beside = tempfile::tempdir_in(cgroup.parent().context("no parent")?)?.keep();
    let traces = [&*beside, cgroup].map(|cgroup| {
        let procs = cgroup.join("cgroup.procs");
        let wrapper =
            ["sh", "-c", r#"echo $$ >"$0" && exec unshare --cgroup "$@""#, &procs.to_string_lossy()];
        let arguments = ["--no-sql", "--duration=1s", "--format=json", "-D"];
        Traced::of(under(&wrapper).args(arguments).arg(pair.standby.data()))
    });
    fs::remove_dir(beside)?;
    for traced in traces {
        let summary = traced?.summary();
        assert!(summary.to_string().contains(r#""read_iops_limit":54321"#), "{summary}");
        assert_eq!(fixture::reason(&summary, "device"), "");
    }
    Ok(())
}

/// A real lockdown lasts until the next boot, so this only shows the file that tells of one.
#[test]
fn full_lockdown_is_named() -> Result<()> {
    let pair = idle_pair(18)?;
    let showing = |modes| {
        let folder = "/sys/kernel/security";
        after_mounting(&format!("mount -t tmpfs none {folder}; echo '{modes}' >{folder}/lockdown"))
    };
    let said = doctor(&showing("none [integrity] confidentiality"), &pair)?;
    assert_finds(&said, 0, &[("lockdown", "ok", "integrity")]);
    let said = doctor(&showing("none integrity [confidentiality]"), &pair)?;
    assert_finds(&said, 1, &[("lockdown", "FAILED", "lockdown=integrity"), ("probes", "skipped", "")]);
    Ok(())
}

#[test]
fn full_unreadable_wal_and_a_silent_server_are_warnings() -> Result<()> {
    let pair = idle_pair(one(16))?;
    let name = pair.primary.sql("select pg_walfile_name(pg_current_wal_lsn())")?;
    let (segment, kept) = (pair.standby.data().join("pg_wal").join(name), pair.root().join("kept"));
    fixture::replace_with_fifo(&segment, &kept)?;
    // The server's descriptor now names the kept file, so the position of replay must lead to the page.
    assert_finds(&doctor(&[], &pair)?, 0, &[("WAL", "warning", "not a regular file")]);
    fs::rename(kept, segment)?;

    let postmaster = pair.primary.postmaster_pid()?;
    signal(postmaster, Signal::STOP)?;
    let said = doctor(&[], &pair);
    signal(postmaster, Signal::CONT)?;
    assert_finds(&said?, 0, &[("SQL", "warning", "no answer")]);

    let lost = ["WAL", "descriptors", "memory", "disk reads", "device", "names"]
        .map(|it| (it, "warning", "CAP_DAC_READ_SEARCH"));
    let lost = [&lost[..], &[("SQL", "skipped", "")]].concat();
    let pid = format!("--pid={}", pair.standby.startup_pid()?);

    assert_finds(&Traced::of(under(&only("+bpf,+perfmon,+sys_ptrace")).args(["doctor", &pid]))?, 0, &lost);
    Ok(())
}
