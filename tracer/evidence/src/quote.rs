//! Keeps text from a server or a log from being taken for anything but text.

use std::borrow::Cow;
use std::fmt::Write;

/// Whether a terminal would act on the character, or let it change how its neighbours read.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes control characters as escapes, such as `\x1b`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut safe = String::new();
    for character in text.chars() {
        let _ = match u32::from(character) {
            _ if !is_active(character) => safe.write_char(character),
            code @ ..0x80 => write!(safe, "\\x{code:02x}"),
            code => write!(safe, "\\u{code:04x}"),
        };
    }
    safe.into()
}

/// One word of a shell command.
pub fn shell(word: &str) -> String {
    let plain = |character: char| character.is_ascii_alphanumeric() || "/._-+=:,@%".contains(character);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else if word.contains(is_active) {
        format!("$'{}'", printable(&word.replace('\\', r"\\").replace('\'', r"\'")))
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_terminal_gets_no_control_characters() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\x1b[2J\x0a\u009b\u202eé");
    }

    #[test]
    fn a_shell_reads_back_the_same_word() {
        for word in ["/var/lib/data", "", "a b", "it's $(true) `true` \\ \"*\" ; !", "new\nline \x1b'\\n"] {
            let output = Command::new("bash").arg("-c").arg(format!("printf %s {}", shell(word))).output();
            assert_eq!(output.unwrap().stdout, word.as_bytes());
            assert!(!shell(word).contains(is_active));
        }
    }
}
