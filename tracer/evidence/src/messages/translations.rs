//! Recognises a translated message, by the catalogs that came with the server. They are untrusted.

use pg::phrases::{self, FAILURES, NOTICES};

/// Begins a GNU message catalog, in the byte order of its numbers.
const MAGIC: u32 = 0x9504_12DE;
/// A translation with fewer bytes than this would fit other messages too.
const FEWEST_BYTES: usize = 12;
/// Bounds the memory, and the work for each message. Twenty languages have some 1,500.
const MOST_TEMPLATES: usize = 4096;
/// Bounds the length of a template. The longest that matters has about 400 bytes.
const TEMPLATE_BYTES: usize = 1024;

/// The translations of the known phrases, into any number of languages.
#[derive(Default)]
pub struct Translations {
    /// Each severity, and whether it is that of a failure.
    severities: Vec<(String, bool)>,
    /// Each phrase, with the fixed pieces of a translated message that has it.
    templates: Vec<(&'static str, Vec<String>)>,
}

impl Translations {
    /// Takes what matters from the content of a `.mo` file.
    pub fn learn(&mut self, catalog: &[u8]) {
        for (english, translated) in pairs(catalog) {
            if self.templates.len() + self.severities.len() >= MOST_TEMPLATES {
                return;
            }
            if FAILURES.contains(&english) || NOTICES.contains(&english) {
                self.severities.push((translated.to_owned(), FAILURES.contains(&english)));
            }
            for phrase in phrases::found_in(english) {
                let pieces = fixed_pieces(translated);
                // A server whose character set is not UTF-8 writes the other letters in some other way.
                let ascii = pieces.iter().flat_map(|piece| piece.split(|letter: char| !letter.is_ascii()));
                let ascii = Vec::from_iter(ascii.filter(|piece| !piece.trim().is_empty()).map(str::to_owned));
                let letters = ascii.concat().bytes().filter(u8::is_ascii_alphabetic).count();
                let latin = 2 * letters > pieces.concat().len();
                let pieces = if latin { ascii } else { pieces };
                self.templates.extend((pieces.concat().len() >= FEWEST_BYTES).then_some((phrase, pieces)));
            }
        }
    }

    /// The known phrases in a message. The primary's part of it may be in another language than the rest.
    pub fn phrases_in(&self, message: &str) -> Vec<String> {
        let fits = |pieces: &[String]| phrases::holds(message, pieces.iter().map(String::as_str));
        let translated = self.templates.iter().filter(|(_, pieces)| fits(pieces)).map(|(phrase, _)| *phrase);
        let mut found = Vec::from_iter(phrases::found_in(message).chain(translated).map(str::to_owned));
        found.sort();
        found.dedup();
        found
    }

    /// Whether a text ends with the name of a severity at which a walreceiver ends.
    pub fn is_failure(&self, head: &str) -> bool {
        self.severities_at_end(head).any(|is_failure| is_failure)
    }

    /// Whether it ends with the name of any severity.
    pub fn is_severity(&self, head: &str) -> bool {
        self.severities_at_end(head).next().is_some()
    }

    fn severities_at_end(&self, head: &str) -> impl Iterator<Item = bool> {
        let english = FAILURES.map(|name| (name, true)).into_iter().chain(NOTICES.map(|name| (name, false)));
        let all = self
            .severities
            .iter()
            .map(|(name, is_failure)| (&**name, *is_failure))
            .chain(english.map(|it| it as (&str, bool)));
        all.filter(move |(name, _)| head.ends_with(name)).map(|(_, is_failure)| is_failure)
    }
}

/// The English templates and their translations.
fn pairs(catalog: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    let read =
        if catalog.starts_with(&MAGIC.to_be_bytes()) { u32::from_be_bytes } else { u32::from_le_bytes };
    let word = move |at: usize| Some(read(*catalog.get(at..)?.first_chunk()?) as usize);
    let text = move |table: usize, index: usize| {
        let entry = word(table)? + 8 * index;
        let length = word(entry).filter(|length| (1..=TEMPLATE_BYTES).contains(length))?;
        str::from_utf8(catalog.get(word(entry + 4)?..)?.get(..length)?).ok()
    };
    let count = word(8).filter(|_| word(0) == Some(MAGIC as usize)).unwrap_or(0).min(catalog.len() / 16);
    (0..count).filter_map(move |index| text(12, index).zip(text(16, index)))
}

/// What lies between the placeholders of `printf`, such as `%s` and `%2$08X`.
fn fixed_pieces(template: &str) -> Vec<String> {
    let is_modifier = |letter: char| letter.is_ascii_digit() || "$.*-lz".contains(letter);
    let mut parts = template.split('%');
    let first = parts.next();
    let later = parts.map(|part| part.trim_start_matches(is_modifier).get(1..).unwrap_or(""));
    first.into_iter().chain(later).map(|piece| piece.trim().to_owned()).collect()
}
