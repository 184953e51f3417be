//! Runs `assess` on the kept archive, for what the command does around a prediction.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const ARCHIVE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/logs/archive");

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fadvise-trace"));
    command.arg("assess").args(arguments);
    command
}

/// The exit status, standard output and standard error.
fn run(arguments: &[&str]) -> (i32, String, String) {
    let output = command(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn json(arguments: &[&str]) -> Value {
    serde_json::from_str(&run(&[arguments, &["--format=json"]].concat()).1).unwrap()
}

#[test]
fn prefetch_that_is_off_counts_nothing() {
    let (status, said, _) = run(&[ARCHIVE, "--fail-on=harmful"]);
    assert!(status == 0 && said.starts_with("PREFETCH WOULD") && said.contains("predicted from"), "{said}");
    assert_eq!(json(&[ARCHIVE])["counters"]["prefetch"], 18);
    for off in ["recovery_prefetch=off", "maintenance_io_concurrency=0"] {
        let it = json(&[ARCHIVE, "--set", off]);
        assert!(it["verdict"] == "off" && it["counters"]["prefetch"] == 0, "{it}");
    }
}

fn fields(path: &str, value: &Value) -> BTreeSet<String> {
    match value {
        Value::Object(all) => all.iter().flat_map(|(key, it)| fields(&format!("{path}.{key}"), it)).collect(),
        Value::Array(all) => all.iter().flat_map(|it| fields(&format!("{path}[]"), it)).collect(),
        _ => [format!("{path}\n")].into(),
    }
}

#[test]
fn the_json_has_the_fields_that_were_accepted() {
    let later = tempfile::tempdir().unwrap();
    fs::write(later.path().join("00000001000000000000000B"), "no WAL").unwrap();
    for name in ["000000010000000000000008.gz", "000000010000000000000009.gz"] {
        fs::copy(Path::new(ARCHIVE).join(name), later.path().join(name)).unwrap();
    }
    let it = json(&[later.path().to_str().unwrap(), "--iops=1", "--to=FF/0"]);
    assert!(it["verdict"] == "inconclusive" || it["verdict"] == "harmful", "{it}");
    let (found, path) =
        (String::from_iter(fields("", &it)), Path::new(ARCHIVE).join("../../assessment-fields.txt"));
    if std::env::var_os("FADVISE_TRACE_ACCEPT").is_some() {
        fs::write(&path, &found).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == found,
        "the JSON has changed. Run this test with FADVISE_TRACE_ACCEPT=1, and check that the diff only adds lines"
    );
}

#[test]
fn wal_that_was_not_read_keeps_prefetch_from_being_cleared() {
    let holed = tempfile::tempdir().unwrap();
    for name in ["000000010000000000000008.gz", "000000010000000000000009.gz"] {
        fs::copy(Path::new(ARCHIVE).join(name), holed.path().join(name)).unwrap();
    }
    fs::write(holed.path().join("000000010000000000000007"), "no WAL").unwrap();
    let holed = holed.path().to_str().unwrap();
    let failing = format!("case %f in *0A) exit 103;; esac; gzip -dc <{ARCHIVE}/%f.gz >%p");
    for (arguments, cause) in [
        (&[ARCHIVE, "--to=FF/0"][..], "range"),
        (&[ARCHIVE, "--from=0/100000"], "range"),
        (&[ARCHIVE, "--from=2001-01-01"], "range"),
        (&[holed, "--from=0/800000"], "warm_up"),
        (&["--restore-command", &failing, "--from=0/800000"], "command_failed"),
    ] {
        let (it, (status, said, _)) = (json(arguments), run(&[arguments, &["--fail-on=harmful"]].concat()));
        assert!(it["verdict"] == "inconclusive" && it["unread"][0]["cause"] == cause, "{it}");
        assert!(status == 1 && said.contains("Unread"), "{said}");
    }
    for whole in [&[holed, "--from=0/800000", "--cold"][..], &[ARCHIVE, "--to=000000010000000000000009"]] {
        assert_eq!(run(&[whole, &["--fail-on=harmful"]].concat()).0, 0, "{whole:?}");
    }
}

#[test]
fn a_cluster_that_fails_leaves_the_others_and_its_name_stays_text() {
    let top = tempfile::tempdir().unwrap();
    let empty = top.path().join("<b>[a](b)\x1b[2J");
    fs::create_dir(&empty).unwrap();
    for format in ["text", "markdown", "html"] {
        let (status, said, complaint) = run(&[empty.to_str().unwrap(), ARCHIVE, "--format", format]);
        assert!(status == 1 && complaint.contains("holds no WAL segments"), "{complaint}");
        assert!(said.contains("neutral") && said.contains("holds no WAL"), "{said}");
        assert!(
            !(said.clone() + &complaint).contains('\x1b') && (format == "text" || !said.contains("<b>[a]"))
        );
    }
}

#[test]
fn a_range_outside_the_wal_says_where_the_wal_is() {
    for range in ["--from=FF/0", "--to=0/10", "--from=2100-01-01", "--to=2001-01-01"] {
        let (status, _, complaint) = run(&[ARCHIVE, range]);
        assert!(status == 1 && complaint.contains("The WAL runs from 0/"), "{range}: {complaint}");
    }
    assert!(run(&[ARCHIVE, "--from=0/2", "--to=0/1"]).2.contains("--to is not after --from"));
}

#[test]
fn no_secret_of_a_restore_command_is_shown() {
    let noisy = format!("echo password=s3cr; echo u:s3cr@h >&2; gzip -dc <{ARCHIVE}/%f.gz >%p");
    for (arguments, status) in [
        (&["--restore-command", &noisy, "--format=json"][..], 0),
        (&["--restore-command", "fetch", "s3cr", "%f"], 2),
        (&[ARCHIVE, "--restore-command", &noisy], 2),
        (&["--restore-command", &noisy, "--restore-command", &noisy], 2),
    ] {
        let (found, said, complaint) = run(arguments);
        assert!(found == status && !(said + &complaint).contains("s3cr"), "{arguments:?}: {complaint}");
    }
}

/// It leaves a daemon that would write for ever, and adds the daemon's pid to the file `$PIDS`.
const LITTER: &str = r#"setsid sh -c 'echo $$ >>"$PIDS"; while mkdir -p "$TMPDIR/ahead"; do sleep 0.01; done' &
    until test -d "$TMPDIR/ahead"; do sleep 0.01; done"#;

#[test]
#[cfg(target_os = "linux")]
fn neither_a_file_nor_a_process_is_left_behind() {
    for signal in [None, Some(Signal::TERM), Some(Signal::INT), Some(Signal::QUIT)] {
        let (folder, pids) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let script =
            format!("echo %f >%p; {LITTER}; {}", if signal.is_some() { "sleep 600" } else { "exit 200" });
        let mut command = command(&["--restore-command", &script]);
        command.env("TMPDIR", folder.path()).env("PIDS", pids.path()).stderr(Stdio::null());
        let (mut child, daemon) = (command.spawn().unwrap(), || fs::read_to_string(&pids).unwrap());
        if let Some(signal) = signal {
            while daemon().is_empty() {
                assert!(child.try_wait().unwrap().is_none());
                std::thread::sleep(Duration::from_millis(5));
            }
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
        assert!(!child.wait().unwrap().success());
        let program = format!("/proc/{}/cmdline", daemon().trim().parse::<u32>().unwrap());
        assert_eq!(fs::read_to_string(program).unwrap_or_default(), "");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
