//! Finds the severity and the message in one write to the log, whichever `log_destination` it is for.

use pg::phrases::SEVERITY_END;

use super::Translations;

/// A chunk for the log collector begins with two zeros, its length, the pid and its flags.
const CHUNK_HEADER_BYTES: usize = 9;
/// The flags from PostgreSQL 15 on. Before, `T` and `F` stand for CSV, and `t` and `f` for plain text.
const CSV_FLAG: u8 = 0x20;
const JSON_FLAG: u8 = 0x40;
const CSV_SEVERITY: usize = 11;
const CSV_MESSAGE: usize = 13;

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    /// It ends with the severity, in the server's language. `log_line_prefix` may come before that.
    pub head: String,
    /// Without the lines of detail and context that follow it.
    pub message: String,
    /// Whether the write was kept only up to the middle of the message.
    pub cut: bool,
}

impl Entry {
    /// `cut` says that `bytes` are only the beginning of the write.
    pub fn parse(bytes: &[u8], cut: bool, translations: &Translations) -> Option<Self> {
        match bytes.split_at_checked(CHUNK_HEADER_BYTES) {
            Some(([0, 0, .., flags], chunk)) => match *flags {
                b't' | b'f' => Self::plain(chunk, cut, translations),
                b'T' | b'F' => Self::csv(chunk),
                flags if flags & JSON_FLAG != 0 => Self::json(chunk),
                flags if flags & CSV_FLAG != 0 => Self::csv(chunk),
                _ => Self::plain(chunk, cut, translations),
            },
            _ => Self::plain(bytes, cut, translations),
        }
    }

    /// A message goes on in the lines that begin with a tab. `log_line_prefix` may look like the end of a severity.
    fn plain(bytes: &[u8], cut: bool, translations: &Translations) -> Option<Self> {
        let text = String::from_utf8_lossy(bytes);
        let ends =
            || text.lines().take(1).flat_map(|line| line.match_indices(SEVERITY_END)).map(|(at, _)| at);
        // In another character set no severity is known, but one still ends with a letter.
        let is_word = |at: &usize| text[..*at].ends_with(|it: char| it.is_alphabetic() || !it.is_ascii());
        let foreign = ends().find(|at| text[..*at].ends_with(char::REPLACEMENT_CHARACTER));
        let known = ends().find(|at| translations.is_severity(&text[..*at]));
        let at = known.into_iter().chain(foreign).min().or_else(|| ends().find(is_word))?;
        let (head, rest) = (&text[..at], &text[at + SEVERITY_END.len()..]);
        let end = rest.match_indices('\n').map(|(at, _)| at).find(|at| !rest[at + 1..].starts_with('\t'));
        Some(Self::new(head, &rest[..end.unwrap_or(rest.len())], cut && end.is_none()))
    }

    fn csv(bytes: &[u8]) -> Option<Self> {
        let row =
            csv::ReaderBuilder::new().has_headers(false).from_reader(bytes).byte_records().next()?.ok()?;
        let field = |column| row.get(column).map(String::from_utf8_lossy);
        Some(Self::new(&field(CSV_SEVERITY)?, &field(CSV_MESSAGE)?, field(CSV_MESSAGE + 1).is_none()))
    }

    fn json(bytes: &[u8]) -> Option<Self> {
        let object: serde_json::Value = serde_json::from_str(&String::from_utf8_lossy(bytes)).ok()?;
        Some(Self::new(object["error_severity"].as_str()?, object["message"].as_str()?, false))
    }

    fn new(head: &str, message: &str, cut: bool) -> Self {
        let lines = Vec::from_iter(message.lines().map(str::trim).filter(|line| !line.is_empty()));
        Self { head: head.to_owned(), message: lines.join(" "), cut }
    }
}
