//! Recognises why a command such as `restore_command` failed. Only the fixed texts here are ever shown or kept: a
//! command's own words may hold a secret or row data, and no pattern can tell.

use pg::phrases::holds;
use serde::Serialize;

/// What a failed run says of the archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// It answered, and does not have the file.
    NotThere,
    /// It could not be asked.
    Broken,
    Unclear,
}

/// What is looked for in a line, where `%` stands for any text, and what is shown for it.
type Reason = (&'static str, &'static str);

const fn as_is(text: &'static str) -> Reason {
    (text, text)
}

const BROKEN: &[Reason] = &[
    ("ERROR: [026]", "pgBackRest error 26 (a checksum is wrong)"),
    ("ERROR: [027]", "pgBackRest error 27 (its configuration is wrong)"),
    ("ERROR: [029]", "pgBackRest error 29 (a file has the wrong format)"),
    ("ERROR: [031]", "pgBackRest error 31 (an option is invalid)"),
    ("ERROR: [032]", "pgBackRest error 32 (an option has an invalid value)"),
    ("ERROR: [037]", "pgBackRest error 37 (an option is missing)"),
    ("ERROR: [039]", "pgBackRest error 39 (a protocol error)"),
    ("ERROR: [041]", "pgBackRest error 41 (a file cannot be opened)"),
    ("ERROR: [044]", "pgBackRest error 44 (the archive is of another cluster)"),
    ("ERROR: [045]", "pgBackRest error 45 (the archive has the segment twice)"),
    ("ERROR: [046]", "pgBackRest error 46 (it does not know this version of PostgreSQL)"),
    ("ERROR: [047]", "pgBackRest error 47 (a folder cannot be made)"),
    ("ERROR: [049]", "pgBackRest error 49 (a host cannot be reached)"),
    ("ERROR: [050]", "pgBackRest error 50 (its lock cannot be taken)"),
    ("ERROR: [053]", "pgBackRest error 53 (a folder cannot be opened)"),
    ("ERROR: [055]", "pgBackRest error 55 (a file of its own is missing)"),
    ("ERROR: [062]", "pgBackRest error 62 (a stop file exists)"),
    ("ERROR: [082]", "pgBackRest error 82 (the segment did not come in time)"),
    ("ERROR: [095]", "pgBackRest error 95 (encryption failed)"),
    ("ERROR: [101]", "pgBackRest error 101 (the storage service failed)"),
    ("ERROR: [103]", "pgBackRest error 103 (no repository is valid for this stanza)"),
    ("ERROR: [105]", "pgBackRest error 105 (access is refused)"),
    ("Unknown server '", "Barman does not know the server's name"),
    ("Connection problem with ssh", "Barman cannot connect with ssh"),
    ("Barman cloud WAL restore exception", "Barman cannot read the cloud's storage"),
    ("Bucket % does not exist", "the bucket does not exist"),
    ("ailed to configure", "WAL-G cannot set up its storage"),
    ("No storage is configured", "WAL-G has no storage configured"),
    as_is("NoSuchBucket"),
    as_is("AccessDenied"),
    as_is("InvalidAccessKeyId"),
    as_is("SignatureDoesNotMatch"),
    as_is("ExpiredToken"),
    as_is("NoCredentialProviders"),
    as_is("Unable to locate credentials"),
    as_is("Could not connect to the endpoint"),
    ("returned error: 401", "HTTP status 401"),
    ("returned error: 403", "HTTP status 403"),
    ("returned error: 5", "an HTTP status of 500 or more"),
    as_is("Host key verification failed"),
    as_is("Could not resolve host"),
    as_is("Failed to connect"),
    as_is("no such host"),
    as_is("certificate verify failed"),
    as_is("not in gzip format"),
    as_is("unexpected end of file"),
    as_is("invalid compressed data"),
    as_is("decryption failed"),
    as_is("command not found"),
    as_is("Permission denied"),
    as_is("Operation not permitted"),
    as_is("Input/output error"),
    as_is("No space left on device"),
    as_is("Disk quota exceeded"),
    as_is("Read-only file system"),
    as_is("Stale file handle"),
    as_is("Transport endpoint is not connected"),
    as_is("Too many open files"),
    as_is("Cannot allocate memory"),
    as_is("Not a directory"),
    as_is("Connection refused"),
    as_is("Connection timed out"),
    as_is("Connection reset by peer"),
    as_is("Network is unreachable"),
    as_is("No route to host"),
    as_is("Host is down"),
    as_is("Name or service not known"),
    as_is("Temporary failure in name resolution"),
];

const NOT_THERE: &[Reason] = &[
    ("unable to find % in the archive", "pgBackRest did not find the file"),
    ("WAL file '%' not found in server", "Barman did not find the file"),
    ("The required file is not available", "Barman did not find the file"),
    ("Archive '%' does not exist", "WAL-G did not find the file"),
    as_is("NoSuchKey"),
    ("returned error: 404", "HTTP status 404"),
    ("An error occurred (404)", "HTTP status 404"),
    ("No such file", "No such file or directory"),
];

/// Where no other reason is found, the first of these is. Either keeps a status of 1 from passing for an answer.
const OTHER: [Reason; 2] =
    [("ERROR: [%]: ", "another error of pgBackRest"), ("ERROR:", "an error that is not recognised")];

/// The programs that a command may be said to be in, as the kernel names them: by their first 15 letters.
const PROGRAMS: &str = "sh bash dash sleep cp dd cat mv ssh scp sftp rsync rclone curl wget gzip gunzip zcat pigz \
    zstd lz4 xz bzip2 gpg openssl aws az azcopy gsutil gcloud s3cmd mc pgbackrest wal-g wal-e barman barman-wal-rest \
    barman-cloud-wa pg_probackup pghoard_postgre manager python python3 perl flock timeout";

/// The texts of the reasons in what a command wrote, those of a broken archive first. Each recognises itself.
pub fn reasons(words: &str) -> Vec<&'static str> {
    // Go writes the system's errors in small letters. A shell's trace shows what a script looks for, not what happened.
    let lines =
        Vec::from_iter(words.lines().filter(|line| !line.starts_with('+')).map(str::to_ascii_lowercase));
    let is_said = |(pattern, shown): &&Reason| {
        let [pattern, shown] = [pattern, shown].map(|it| it.to_ascii_lowercase());
        lines.iter().any(|line| holds(line, pattern.split('%')) || line.contains(&shown))
    };
    let mut found = Vec::from_iter(BROKEN.iter().chain(NOT_THERE).filter(is_said).map(|(_, shown)| *shown));
    found.dedup();
    if found.is_empty() {
        found.extend(OTHER.iter().find(is_said).map(|(_, shown)| *shown));
    }
    found
}

/// The same as one text, if there are any.
pub fn summary(words: &str) -> Option<String> {
    Some(reasons(words).join("; ")).filter(|text| !text.is_empty())
}

/// `reasons` are those of the run that ended with `status`.
pub fn judge(status: u8, reasons: &[impl AsRef<str>]) -> Failure {
    let any_of =
        |known: &[Reason]| reasons.iter().any(|it| known.iter().any(|(_, shown)| *shown == it.as_ref()));
    match status {
        _ if any_of(BROKEN) || any_of(&OTHER[..1]) => Failure::Broken,
        // pgBackRest's three commonest faults, `timeout`, and the shell's own.
        49 | 82 | 103 | 124.. => Failure::Broken,
        _ if any_of(NOT_THERE) => Failure::NotThere,
        // WAL-G has a status for it. pgBackRest, Barman and `test -f` give 1, and no error.
        74 => Failure::NotThere,
        1 if reasons.is_empty() => Failure::NotThere,
        _ => Failure::Unclear,
    }
}

/// The name of a command's program, if it is a well-known one.
pub fn program(name: &str) -> Option<&'static str> {
    PROGRAMS.split_whitespace().find(|known| *known == name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_that_is_not_there_is_told_from_an_archive_that_is_broken() {
        use Failure::{Broken, NotThere, Unclear};
        for (status, words, failure) in [
            (1, "", NotThere),
            (1, "cp: cannot stat '/a/0': No such file or directory", NotThere),
            (2, "sh: 1: cannot open /a/0.gz: No such file", NotThere),
            (74, "ERROR: 2026/01/01 Archive '0' does not exist.", NotThere),
            (1, "ERROR: WAL file '0' not found in server 'a'\nERROR: Remote command has failed!", NotThere),
            (1, "+ grep -q 'Permission denied' log\n+ exit 1", NotThere),
            (103, "ERROR: [103]: unable to find a valid repository:\n  No such file or directory", Broken),
            (82, "", Broken),
            (99, "ERROR: [099]: something new", Broken),
            (1, "ERROR: 2026/01/01 dial tcp: connect: connection refused", Broken),
            (1, "cp: cannot open '/a/0' for reading: Permission denied", Broken),
            (1, "ERROR: 2026/01/01 something new", Unclear),
            (0, "", Unclear),
            (7, "", Unclear),
        ] {
            assert_eq!(judge(status, &reasons(words)), failure, "{status} {words}");
        }
    }

    #[test]
    fn each_reason_is_found_again_in_its_own_text() {
        for (_, shown) in BROKEN.iter().chain(NOT_THERE).chain(&OTHER) {
            assert_eq!(reasons(shown), [*shown]);
        }
    }

    proptest! {
        #![proptest_config(xtask::seeded(128))]

        #[test]
        fn the_words_around_a_reason_do_not_pass(before in "[q-z0-9 /=:\n]{0,40}", after in "\\PC{0,9}") {
            let words = format!("{before} Permission denied {after}");
            prop_assert_eq!(summary(&words), Some("Permission denied".to_owned()));
        }
    }
}
