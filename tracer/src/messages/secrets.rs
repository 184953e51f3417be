//! Takes passwords and tokens out of a message, and bounds its length.
//!
//! What the server was given is known word by word. What a script keeps to itself is recognised only by its form.

use std::cmp::Reverse;
use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex_lite::{Captures, Regex};

use super::shell::{self, Argument};

pub const HIDDEN: &str = "[hidden]";
/// Bounds the characters of a message.
pub const LONGEST: usize = 500;
/// Bounds the words kept, over any number of reloads.
const MOST_WORDS: usize = 1024;
/// A secret that is shorter is hidden only where it stands alone, and another argument not at all.
const SHORT: usize = 4;
/// From this length on, a word of letters and digits may be a key.
const KEY_LENGTH: usize = 20;

/// Part of the name of a variable, a flag or a parameter that holds a secret.
const SECRET_NAME: &str = "pass|pwd|secret|token|key|credential|auth|sig";
/// The keywords of a connection string whose values help to find a fault.
const PUBLIC_KEYWORDS: [&str; 9] =
    ["host", "hostaddr", "port", "user", "dbname", "application_name", "sslmode", "sslrootcert", "sslcert"];
/// The words of the shell, and of the usual archives, that come up in their messages.
const PLAIN_WORDS: [&str; 7] =
    ["archive-get", "wal-fetch", "get-wal", "wal-restore", "true", "false", "exit"];

/// In each, what follows the first group is hidden.
static FORMS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    let value = r#"(?:"[^"]*"|'(?:[^'\\]|\\.)*'|\S+)"#;
    [
        r"(?i)(\b(?:bearer|basic) )[\w+/=.~-]{8,}".to_owned(),
        format!(r#"(?i)((?:{SECRET_NAME})[\w-]*["']?(?: ?= ?|["']: ?)|(?:password|secret|token|[_-]key): ){value}"#),
        format!(r"(?i)((?:^|\s)--?(?:u|user|[\w-]*(?:{SECRET_NAME})[\w-]*) +){value}"),
        r"(\w://)\S*@".to_owned(),
        r#"(\w://[^\s?]*\?)[^\s"']+"#.to_owned(),
    ]
    .map(|form| Regex::new(&form).expect("the forms are fixed"))
});
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w+=-]+").expect("the form is fixed"));

#[derive(Default)]
pub struct Secrets {
    /// Each with whether it is hidden inside other words too. The longest first.
    words: Vec<(String, bool)>,
}

impl Secrets {
    /// A string that the server cannot parse is quoted back in pieces, so every piece counts that is not public.
    pub fn learn_connection(&mut self, string: &str) {
        self.learn_forms(string);
        if string.contains("://") {
            return;
        }
        let spaced = Regex::new(r"\s*=\s*").expect("the form is fixed").replace_all(string, "=");
        for word in spaced.split_whitespace() {
            match word.split_once('=') {
                Some((keyword, _)) if PUBLIC_KEYWORDS.contains(&keyword) => {}
                Some((keyword, value)) if keyword.contains("password") => self.add_with_pieces(value),
                Some((keyword, _)) if keyword.contains('_') || keyword.starts_with("ssl") => {}
                Some(("passfile" | "gssencmode" | "gssdelegation" | "krbsrvname" | "keepalives", _)) => {}
                _ => self.add_with_pieces(word),
            }
        }
    }

    /// Any argument may be a password, unless it is a path, a number, a flag, or only printed.
    pub fn learn_command(&mut self, command: &str) {
        self.learn_forms(command);
        for argument in shell::arguments(command) {
            self.learn_argument(&argument);
        }
    }

    fn learn_argument(&mut self, Argument { text, expands }: &Argument) {
        let value = match text.split_once('=') {
            Some((_, value)) if !value.trim_matches('=').is_empty() && !text.contains("://") => value,
            _ if text.starts_with("--") => return,
            // A short flag may have its value attached.
            _ if text.starts_with('-') => text.get(2..).unwrap_or(""),
            _ => text,
        };
        let is_path = ["/", "./", "../", "~/"].iter().any(|start| value.starts_with(start))
            && !(value.len() >= 3 * SHORT && looks_random(&value.replace(['/', '+', '='], "")));
        let is_public = is_path
            || *expands && value.starts_with('$')
            || ["://", "%f", "%p", "%r"].iter().any(|part| value.contains(part));
        let is_small_number = value.len() < 6 && value.parse::<f64>().is_ok();
        if is_public {
            value.split('/').filter(|part| looks_random(part)).for_each(|part| self.add(part, false));
        } else if value.len() >= SHORT && !is_small_number && !PLAIN_WORDS.contains(&value) {
            self.add(value, false);
        }
    }

    /// `variables` are the server's environment, which its commands inherit.
    pub fn learn_environment(&mut self, variables: &str) {
        for (name, value) in variables.split('\0').filter_map(|variable| variable.split_once('=')) {
            let name = name.to_ascii_lowercase();
            let is_file =
                value.starts_with('/') && ["file", "pwd", "path", "dir"].iter().any(|it| name.ends_with(it));
            if SECRET_NAME.split('|').any(|part| name.contains(part)) && !is_file && value.len() >= SHORT {
                self.add(value, true);
            } else if value.contains("://") {
                self.learn_forms(value);
            }
        }
    }

    /// Learns what has the form of a secret, so that it is also hidden where a message has it in no such form.
    fn learn_forms(&mut self, text: &str) {
        for found in FORMS.iter().flat_map(|form| form.captures_iter(text)) {
            let secret = found[0][found[1].len()..].trim_end_matches(['@', ';']);
            if found[1].ends_with('?') {
                let parameters = secret.split('&').filter_map(|parameter| parameter.split_once('='));
                let private = parameters.filter(|(name, _)| !PUBLIC_KEYWORDS.contains(name));
                private.for_each(|(_, value)| self.add(value, false));
            } else if found[1].ends_with("://") || found[1].trim_end().ends_with("-u") {
                self.add_with_pieces(secret.split_once(':').map_or(secret, |(_, password)| password));
            } else if !secret.starts_with('$') && !found[1].contains("file") {
                self.add_with_pieces(secret);
            }
        }
    }

    /// A parser that is misled by a character in a password takes its pieces for a host, a port or a keyword.
    fn add_with_pieces(&mut self, secret: &str) {
        let secret = secret.trim_matches(['"', '\'']);
        let decoded = percent_decode_str(secret).decode_utf8_lossy();
        for form in [secret, &decoded, &secret.replace('\\', "")] {
            self.add(form, true);
        }
        for piece in secret.split([' ', '@', '/', ':', '?', '#', '=', '&', ',', '\'', '"']) {
            self.add(piece, false);
        }
    }

    fn add(&mut self, word: &str, anywhere: bool) {
        let known = (word.to_owned(), anywhere && word.len() >= SHORT);
        if !word.trim().is_empty() && !self.words.contains(&known) {
            self.words.truncate(MOST_WORDS - 1);
            self.words.push(known);
            self.words.sort_by_key(|(word, _)| Reverse(word.len()));
        }
    }

    /// `cut` says that the text ends where a secret may have gone on.
    pub fn hide(&self, text: &str, cut: bool) -> String {
        let text = if cut { text.rsplit_once(' ').map_or("", |(whole, _)| whole) } else { text };
        let mut hidden = vec![false; text.len()];
        for (word, anywhere) in &self.words {
            for (at, _) in text.match_indices(word.as_str()) {
                let (before, after) = (&text[..at], &text[at + word.len()..]);
                let alone =
                    !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric);
                hidden[at..at + word.len()].iter_mut().for_each(|it| *it |= alone || *anywhere);
            }
        }
        let span = |found: Captures| Some(found.get(1)?.end()..found.get(0)?.end());
        let formed = FORMS.iter().flat_map(|form| form.captures_iter(text)).filter_map(span);
        let keys = WORD.find_iter(text).filter(|word| may_be_key(word.as_str())).map(|word| word.range());
        formed.chain(keys).for_each(|span| hidden[span].fill(true));
        let mut safe = String::new();
        for (at, letter) in text.char_indices() {
            match (hidden[at], at > 0 && hidden[at - 1]) {
                (false, _) => safe.push(letter),
                (true, false) => safe.push_str(HIDDEN),
                (true, true) => {}
            }
        }
        match safe.char_indices().nth(LONGEST - 1) {
            Some((end, _)) => format!("{}…", &safe[..end]),
            None => safe,
        }
    }
}

/// Names have separators between their words, and the name of a WAL segment has 24 hexadecimal digits.
fn may_be_key(word: &str) -> bool {
    word.split(['-', '_']).any(|part| {
        let is_segment = part.len() == 24 && part.bytes().all(|it| matches!(it, b'0'..=b'9' | b'A'..=b'F'));
        let has = |class: fn(&u8) -> bool| part.as_bytes().iter().any(class);
        part.len() >= KEY_LENGTH && has(u8::is_ascii_alphabetic) && has(u8::is_ascii_digit) && !is_segment
    })
}

/// In a name, capitals, small letters and digits come in runs.
fn looks_random(word: &str) -> bool {
    let class = |byte: u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = word.as_bytes().windows(2).filter(|pair| class(pair[0]) != class(pair[1])).count();
    word.len() >= 2 * SHORT && word.bytes().all(|it| it.is_ascii_alphanumeric()) && 3 * changes > word.len()
}
