//! Gives the built program a password in every wrong place, and looks for it in what the program says.

use std::process::Command;

/// The exit status, and all output. Every command line here is refused before it could trace.
fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_fadvise-trace")).args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn no_usage_error_shows_a_password() {
    let secrets = [
        "postgresql://u:s3cr@h/d",
        "postgres://h?password=s3cr",
        "host=h password = s3cr",
        "u:s3cr@h",
        "app-user:s3cr@h",
        "app-01:23s3cr@h",
    ];
    let flags =
        ["--", "-D", "--pid", "--format", "--from", "-o", "--record-dir", "--keep", "--standby", "help"];
    for command in [&[][..], &["report"], &["report", "-"], &["doctor"], &["watch"]] {
        let refused = |arguments: &[&str], remedy: &str| {
            let (status, said) = run(&[command, arguments, &["--no-such-flag"]].concat());
            assert!(
                status == Some(2) && said.contains(remedy) && !said.contains("s3cr"),
                "{arguments:?}: {said}"
            );
        };
        for split in ["--dsn host=h password=s3cr", "--dsn=password=my s3cr", "--dsn postgres://u:my s3cr@h"]
        {
            refused(&Vec::from_iter(split.split(' ')), "whole value in quotes");
        }
        for secret in secrets {
            refused(&[secret], "after --dsn");
            refused(&[&format!("--listen={secret}")], "after --dsn");
            refused(&["--", &format!("--dsn={secret}")], "after --dsn");
        }
        for (flag, secret) in flags.iter().zip(secrets.iter().cycle()) {
            refused(&[flag, secret], "after --dsn");
        }
        refused(&["--dsn", secrets[0]], "unexpected argument");
        refused(&["--password", "s3cr"], "unexpected argument");
    }
}

#[test]
fn a_path_is_not_taken_for_a_connection_string() {
    for path in ["/none/04:32@db1.log", "incident-04:32@db1.log", "password.log"] {
        let (status, said) = run(&["report", path]);
        assert!(status == Some(1) && said.contains(&format!("cannot open {path}")), "{said}");
    }
}
