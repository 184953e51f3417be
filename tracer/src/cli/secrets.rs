//! Stops a command line that has a password in the wrong place, before an error or a file's name can show it.

use std::ffi::OsString;
use std::path::Path;

const SPLIT: &str = "the value of --dsn is followed by another word, which is not shown in case it is a password. \
    Put the whole value in quotes, after any subcommand: --dsn 'host=HOST user=USER'";
const SPLIT_COMMAND: &str = "the value of --restore-command is followed by another word, which is not shown in case \
    it is a secret. Put the whole command in quotes: --restore-command 'cp /archive/%f %p'";
const MISPLACED: &str = "an argument looks like a connection string, and is not shown in case it holds a \
    password. Give it in quotes after --dsn; `report` takes none";

/// The usage error for `arguments`, which lack the program's name.
pub(super) fn check(arguments: impl IntoIterator<Item = OsString>) -> Result<(), &'static str> {
    let mut words = arguments.into_iter().map(|word| word.to_string_lossy().into_owned()).peekable();
    let mut flags = true;
    while let Some(word) = words.next() {
        flags &= word != "--";
        if flags && (word == "--dsn" || word.starts_with("--dsn=")) {
            words.next_if(|value| word == "--dsn" && !value.starts_with('-'));
            if words.peek().is_some_and(|next| !next.starts_with('-')) {
                return Err(SPLIT);
            }
        } else if flags && (word == "--restore-command" || word.starts_with("--restore-command=")) {
            words.next_if(|value| word == "--restore-command" && !value.starts_with('-'));
            if words.peek().is_some_and(|next| !next.starts_with('-')) {
                return Err(SPLIT_COMMAND);
            }
        } else if flags && word == "--via" {
            words.next();
        } else if is_connection_string(&word) && !Path::new(&word).exists() {
            return Err(MISPLACED);
        }
    }
    Ok(())
}

fn is_connection_string(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    let assigns = word.split("password").skip(1).any(|rest| rest.trim_start().starts_with('='));
    // `user:password@host`, which is also how a URI with a password reads.
    let logs_in = word.split_once(':').is_some_and(|(before, after)| {
        let user = before.rsplit('=').next().unwrap_or(before);
        let Some((password, _)) = after.rsplit_once('@') else { return false };
        // A file's name can hold a time, as `incident-04:32@db1.log` does.
        let is_time = user.contains('-')
            && user.ends_with(|last: char| last.is_ascii_digit())
            && password.trim_end_matches('z').split(':').all(|it| it.len() == 2 && it.parse::<u8>().is_ok());
        after.starts_with("//") || !user.contains('/') && !is_time
    });
    assigns || logs_in || word.contains("postgres://") || word.contains("postgresql://")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn any_password_passes_only_as_the_value_of_dsn(password in "\\PC{0,12}") {
            for dsn in [format!("host=h password={password}"), format!("pg://u:{password}@h"), format!("u:{password}@h"), format!("app-user:{password}@h")] {
                prop_assert_eq!(check(["--dsn", &dsn, "--verbose"].map(OsString::from)), Ok(()));
                prop_assert_eq!(check(["--dsn", "port=1", &dsn].map(OsString::from)), Err(SPLIT));
                prop_assert_eq!(check(["-D", &dsn].map(OsString::from)), Err(MISPLACED));
            }
        }
    }
}
