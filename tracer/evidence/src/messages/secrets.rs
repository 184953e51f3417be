//! Takes the secrets of `primary_conninfo` out of a message of the server, and bounds its length.
//!
//! A string that the server cannot parse is quoted back in pieces, so every piece is hidden that is not known to be public.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

pub(super) const HIDDEN: &str = "[hidden]";
/// Bounds the characters of a message.
pub(super) const LONGEST: usize = 500;
/// Bounds the words kept, over any number of reloads.
const MOST_WORDS: usize = 4096;

/// The keywords whose values are no secret.
const PUBLIC: &str = "host hostaddr port user dbname application_name fallback_application_name passfile service \
    sslmode sslrootcert sslcert sslcertmode sslkey sslcrl sslcrldir sslcompression sslsni sslnegotiation \
    ssl_min_protocol_version ssl_max_protocol_version gssencmode gssdelegation krbsrvname channel_binding \
    connect_timeout keepalives keepalives_idle keepalives_interval keepalives_count tcp_user_timeout \
    target_session_attrs load_balance_hosts";

#[derive(Default)]
pub struct Secrets {
    words: BTreeSet<String>,
}

impl Secrets {
    /// Earlier secrets stay secret.
    pub fn learn(&mut self, conninfo: &str) {
        if let Some((_, uri)) = conninfo.split_once("://") {
            let login = uri.rsplit_once('@').and_then(|(login, _)| login.split_once(':'));
            login.into_iter().for_each(|(_, password)| self.add(password));
            uri.split(['?', '&']).skip(1).for_each(|parameter| self.learn_parameter(parameter));
        }
        if !conninfo.starts_with("postgres") {
            let unspaced = Vec::from_iter(conninfo.split('=').map(str::trim)).join("=");
            unspaced.split_whitespace().for_each(|parameter| self.learn_parameter(parameter));
        }
    }

    fn learn_parameter(&mut self, parameter: &str) {
        match parameter.split_once('=') {
            Some((keyword, _)) if PUBLIC.split_whitespace().any(|public| public == keyword) => {}
            Some(("password" | "sslpassword", value)) => self.add(value),
            _ => self.add(parameter),
        }
    }

    /// A parser that is misled by a character in a password takes its pieces for a host, a port or a keyword.
    fn add(&mut self, secret: &str) {
        for form in [secret.trim_matches('\''), &percent_decode_str(secret).decode_utf8_lossy()] {
            let pieces = form.split(|letter: char| !letter.is_alphanumeric());
            let words = pieces.chain([form]).filter(|word| !word.is_empty()).map(str::to_owned);
            self.words.extend(words.take(MOST_WORDS.saturating_sub(self.words.len())));
        }
    }

    /// `cut` says that the text ends where a secret may have gone on.
    pub fn hide(&self, text: &str, cut: bool) -> String {
        let text = if cut { text.rsplit_once(' ').map_or("", |(whole, _)| whole) } else { text };
        let mut hidden = vec![self.words.len() >= MOST_WORDS; text.len()];
        for word in &self.words {
            for (at, _) in text.match_indices(word.as_str()) {
                let (before, after) = (&text[..at], &text[at + word.len()..]);
                if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
                    hidden[at..at + word.len()].fill(true);
                }
            }
        }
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
