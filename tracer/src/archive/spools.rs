//! Keeps the archivers that fetch ahead away from the spools that a server's own `restore_command` uses.
//!
//! pgBackRest and WAL-G are told so by the environment, which outranks their files. A program that is started in a
//! way that outranks the environment, or without it, is objected to.

use std::path::Path;

const BARMAN_SPOOL: &str = "/var/tmp/walrestore";

/// What the command gets. `private` is a folder that is removed after it.
pub(super) fn environment(private: &str) -> [(&'static str, &str); 4] {
    [
        ("TMPDIR", private),
        ("PGBACKREST_ARCHIVE_ASYNC", "n"),
        ("WALG_DOWNLOAD_CONCURRENCY", "1"),
        ("WALG_PREFETCH_DIR", private),
    ]
}

/// Why a program with these arguments and `NAME=value` variables must not run, and the remedy.
pub(super) fn objection(arguments: &[&str], variables: &[&str], private: &str) -> Option<&'static str> {
    let runs = |program: &str| {
        arguments.iter().position(|it| {
            it.rsplit('/').next().is_some_and(|name| name.starts_with(program) && !name.contains(' '))
        })
    };
    // An argument sets a variable too, after `env` or `sudo`.
    let variable = |name: &str| {
        variables.iter().chain(arguments).rev().find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
    };
    let is_private = |path: &str| {
        Path::new(&path.replace("$TMPDIR", private)).starts_with(private) && !path.contains("..")
    };

    if runs("pgbackrest").is_some() && arguments.contains(&"archive-get") {
        let is_off = match option(arguments, "--archive-as") {
            Some(value) => value == "n",
            None => {
                option(arguments, "--no-archive-as").is_some()
                    || variable("PGBACKREST_ARCHIVE_ASYNC") == Some("n")
            }
        };
        return (!is_off || option(arguments, "--spool").is_some()).then_some(
            "pgBackRest could fetch asynchronously, which empties the server's spool and takes its lock. Give \
             pgbackrest --no-archive-async, and neither --archive-async nor --spool-path",
        );
    }
    if runs("walg-daemon-client").is_some() {
        return Some(
            "WAL-G's daemon would fetch ahead into the server's own folder. Use 'wal-g wal-fetch %f %p' instead",
        );
    }
    if runs("wal-g").is_some() && arguments.contains(&"wal-fetch") {
        let folder = option(arguments, "--walg-prefetch-dir").or(variable("WALG_PREFETCH_DIR"));
        return (!folder.is_some_and(is_private)).then_some(
            "WAL-G could take files from the server's prefetch folder, and leave others there. Let \
             WALG_PREFETCH_DIR reach wal-g unchanged, or put 'env WALG_PREFETCH_DIR=%p.ahead' right before wal-g",
        );
    }
    let own = &arguments[runs("barman-wal-restore")?..];
    let spool = option(own, "--sp").unwrap_or(BARMAN_SPOOL);
    let is_short =
        |it: &&str| it.starts_with('-') && it[1..].trim_start_matches(['P', 'j', 'z']).starts_with('p');
    let is_parallel = option(own, "--para").is_some() || own.iter().any(is_short);
    // It takes a file out of the spool even without --parallel.
    (!is_private(spool) && (is_parallel || Path::new(spool).exists())).then_some(
        "barman-wal-restore would use a spool that the server may use too. Leave out --parallel, and give it \
         --spool-dir \"$TMPDIR\"",
    )
}

/// What follows the last option that begins with `start`. pgBackRest and Barman let an option's name be cut short.
fn option<'a>(arguments: &[&'a str], start: &str) -> Option<&'a str> {
    let at = arguments.iter().rposition(|it| it.starts_with(start))?;
    let joined = arguments[at].split_once('=').map(|(_, value)| value);
    Some(joined.or(arguments.get(at + 1).copied()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archiver_runs_only_if_it_keeps_to_the_private_folder() {
        let ours = environment("/private").map(|(name, value)| format!("{name}={value}"));
        let ours = ours.each_ref().map(String::as_str);
        // Whether it may run with our environment, and without.
        for (command, expected) in [
            ("cp -p /var/lib/pgbackrest/f p", [true, true]),
            ("/usr/bin/pgbackrest --stanza=db archive-get f p", [true, false]),
            ("pgbackrest --no-archive-async archive-get f p", [true, true]),
            ("pgbackrest --archive-async=n archive-get f p", [true, true]),
            ("pgbackrest --archive-asy archive-get f p", [false, false]),
            ("pgbackrest --spool-path=/s archive-get f p", [false, false]),
            ("env PGBACKREST_ARCHIVE_ASYNC=y pgbackrest archive-get f p", [false, false]),
            ("wal-g-pg wal-fetch f p", [true, false]),
            ("env WALG_PREFETCH_DIR=/private/p.ahead wal-g wal-fetch f p", [true, true]),
            ("wal-g wal-fetch f p --walg-prefetch-dir /private/../s", [false, false]),
            ("walg-daemon-client socket wal-fetch f p", [false, false]),
            ("python3 /usr/bin/barman-wal-restore --spool-dir /none -P --port 2 h db f p", [true, true]),
            ("barman-wal-restore --spool-dir=/ h db f p", [false, false]),
            ("barman-wal-restore -zp4 h db f p", [false, false]),
            ("barman-wal-restore --parallel=4 h db f p", [false, false]),
            ("barman-wal-restore -p 4 --spool-dir $TMPDIR h db f p", [true, true]),
        ] {
            let arguments = Vec::from_iter(command.split(' '));
            let found =
                [&ours[..], &[]].map(|variables| objection(&arguments, variables, "/private").is_none());
            assert_eq!(found, expected, "{command}");
        }
    }
}
