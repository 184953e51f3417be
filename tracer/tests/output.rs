//! What `-o` replaces, and what it leaves alone.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

const PROGRAM: &str = env!("CARGO_BIN_EXE_fadvise-trace");
const RECORDING: &str = "tests/data/version-1.fadvise";
const ARCHIVE: &str = "tests/data/logs/archive";
const REPORT: &[&str] = &["report", RECORDING];
const COMMANDS: [&[&str]; 3] = [REPORT, &["compare", RECORDING, RECORDING], &["assess", ARCHIVE]];

fn command(arguments: &[&str], file: impl AsRef<Path>) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments).arg("-o").arg(file.as_ref());
    command
}

/// Its complaint, if it fails.
fn run(command: &mut Command) -> Result<(), String> {
    let output = command.output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
fn every_report_is_replaced_and_keeps_its_mode_and_its_link() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("report"), folder.path().join("link"));
    File::create(&file).unwrap().set_permissions(Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let log = "tests/data/logs/strace-f-ttt-T-y.txt";
    let others: [&[&str]; 2] = [&["report", log, "--verbose"], &["assess", ARCHIVE, ARCHIVE]];
    for arguments in COMMANDS.into_iter().chain(others) {
        for format in ["text", "json", "markdown", "html"] {
            let earlier = fs::read(&file).unwrap();
            run(command(arguments, &link).args(["--format", format])).unwrap();
            assert_ne!(fs::read(&file).unwrap(), earlier);
        }
    }
    run(&mut command(REPORT, &link)).unwrap();
    assert!(link.is_symlink() && file.metadata().unwrap().permissions().mode() & 0o777 == 0o640);
}

#[test]
fn nothing_else_is_replaced() {
    let file = tempfile::NamedTempFile::new().unwrap();
    run(command(REPORT, &file).arg("--format=markdown")).unwrap();
    let markdown = fs::read_to_string(&file).unwrap();
    let (added_to, quoted) = (format!("{markdown}\nOur notes\n"), format!("# Postmortem\n\n{markdown}"));
    for content in [
        &[0; 9000][..],
        &[0x1f, 0x8b, 8, 1, 2, 3],
        &fs::read(RECORDING).unwrap(),
        b"# Tuned after fadvise-trace  (prefetch harmful; see ticket)\n\nrecovery_prefetch = off\n",
        b"\n",
        b"{\"type\":\"summary\"}\n",
        b"<!DOCTYPE html><html><title>Ours</title></html>\n",
        added_to.as_bytes(),
        quoted.as_bytes(),
    ] {
        fs::write(&file, content).unwrap();
        // The input that is absent shows that the refusal comes before the work.
        for arguments in [&["report", "absent"][..], &["compare", "absent", "absent"], COMMANDS[2]] {
            let complaint = run(&mut command(arguments, &file)).unwrap_err();
            assert!(complaint.contains("is not overwritten"), "{complaint}");
            assert_eq!(fs::read(&file).unwrap(), content);
        }
    }
}

#[test]
fn standard_output_is_written_as_the_shell_opened_it() {
    let report = command(REPORT, "/dev/stdout").output().unwrap().stdout;
    let log = tempfile::NamedTempFile::new().unwrap();
    fs::write(&log, "earlier\n").unwrap();
    run(command(REPORT, "/dev/stdout").stdout(File::options().append(true).open(&log).unwrap())).unwrap();
    assert!(report.len() > 100 && fs::read(&log).unwrap() == [b"earlier\n", &report[..]].concat());
    run(&mut command(REPORT, "/dev/null")).unwrap();
}

#[test]
fn a_failed_write_leaves_all_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let [earlier, empty, new] = ["earlier", "empty", "new"].map(|name| folder.path().join(name));
    run(&mut command(REPORT, &earlier)).unwrap();
    File::create(&empty).unwrap();
    for file in [earlier, empty, new] {
        let (before, mut limited) = (fs::read(&file).ok(), Command::new("sh"));
        limited.args(["-c", "trap '' XFSZ; ulimit -f 1; exec \"$@\"", "sh", PROGRAM]).args(REPORT);
        assert!(run(limited.args(["--format=html", "-o"]).arg(&file)).unwrap_err().contains("cannot write"));
        assert_eq!((fs::read(&file).ok(), folder.path().read_dir().unwrap().count()), (before, 2));
    }
}
