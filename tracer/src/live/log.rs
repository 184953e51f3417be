//! Turns what the server's processes write to the log into messages that are safe to show and to keep.

use std::collections::VecDeque;

use fadvise_trace_common::{MESSAGE_BYTES, speaker};

use crate::messages::{Entry, Secrets, Translations};
use crate::model::{Message, SECOND, Speaker, Time};
use crate::pg::phrases::{self, Meaning};
use crate::server::{Catalogs, Confidential, Target};

/// Bounds the writes of the server itself that wait for a tick, and so those that a recording gets.
const MOST_ENTRIES: usize = 16;
/// Bounds a command's writes that are kept. glibc makes one line in four or five.
const MOST_PIECES: usize = 256;
/// So many of a command's last lines make its message.
const COMMAND_LINES: usize = 3;
/// The same message within this time is one that went to several destinations.
const ECHO: u64 = SECOND / 50;

/// One write to the log. Not `Debug`: it may hold a password.
pub struct Words {
    stamp: u64,
    speaker: Speaker,
    pub bytes: Vec<u8>,
    cut: bool,
}

impl Words {
    pub fn of(message: &fadvise_trace_common::Message) -> Self {
        let speaker = match message.speaker {
            speaker::STARTUP => Speaker::Startup,
            speaker::WALRECEIVER => Speaker::Walreceiver,
            _ => Speaker::Command,
        };
        let length = message.length as usize;
        let bytes = message.text[..length.min(MESSAGE_BYTES)].to_vec();
        Self { stamp: message.at, speaker, bytes, cut: length > MESSAGE_BYTES }
    }
}

pub struct Log {
    entries: VecDeque<Words>,
    /// What commands have written since the last run ended.
    pieces: VecDeque<Words>,
    /// Whether the first of those may begin in the middle of a secret.
    beheaded: bool,
    /// Whether there are any that no message has had.
    news: bool,
    /// `None` until the server's have been read. Nothing is told without them.
    secrets: Option<(Confidential, Secrets)>,
    /// Until a message needs them.
    catalogs: Option<Catalogs>,
    translations: Translations,
}

impl Log {
    pub fn new(target: &Target) -> Self {
        let (entries, pieces, beheaded, news, secrets, translations) = Default::default();
        Self { entries, pieces, beheaded, news, secrets, catalogs: Some(target.catalogs()), translations }
    }

    pub fn hear(&mut self, words: Words) {
        let is_command = words.speaker == Speaker::Command;
        // That is no text, and may be WAL.
        if is_command && words.bytes.contains(&0) {
            return;
        }
        let (queue, most) =
            if is_command { (&mut self.pieces, MOST_PIECES) } else { (&mut self.entries, MOST_ENTRIES) };
        if queue.len() == most {
            queue.pop_front();
            self.beheaded |= is_command;
        }
        queue.push_back(words);
        self.news |= is_command;
    }

    /// Whether there is anything to tell, so that the secrets have to be up to date.
    pub fn has_news(&self) -> bool {
        self.news || !self.entries.is_empty() || self.secrets.is_none()
    }

    /// Earlier secrets stay secret.
    pub fn confide(&mut self, texts: Option<Confidential>) {
        let Some(texts) = texts else { return };
        let (known, secrets) = self.secrets.get_or_insert_default();
        if texts != *known {
            secrets.learn_connection(&texts.connection);
            texts.commands.iter().for_each(|command| secrets.learn_command(command));
            secrets.learn_environment(&texts.environment);
            *known = texts;
        }
    }

    /// The message of the run of a command that ended at `stamp`.
    pub fn end_run(&mut self, stamp: u64) -> Option<String> {
        let count = self.pieces.iter().take_while(|words| words.stamp <= stamp).count();
        let message = self.command_message(count, true);
        self.pieces.drain(..count);
        (self.beheaded, self.news) = (false, self.news && !self.pieces.is_empty());
        message
    }

    /// The messages since the last call that tell of a fault. It may wait for the disk.
    pub fn take(&mut self, date: impl Fn(u64) -> Time) -> Vec<Message> {
        let entries = std::mem::take(&mut self.entries);
        let mut messages =
            Vec::from_iter(entries.iter().filter_map(|words| self.message(words, date(words.stamp))));
        messages.dedup_by(|next, first| next.text == first.text && next.at.since(first.at) < ECHO);
        if std::mem::take(&mut self.news)
            && let Some((text, last)) = self.command_message(self.pieces.len(), false).zip(self.pieces.back())
        {
            let (at, speaker) = (date(last.stamp), Speaker::Command);
            messages.push(Message { at, speaker, failure: false, text, phrases: Vec::new() });
        }
        messages
    }

    fn message(&mut self, words: &Words, at: Time) -> Option<Message> {
        let entry = Entry::parse(&words.bytes, words.cut)?;
        let meaning =
            |translations: &Translations| phrases::meaning(&translations.phrases_in(&entry.message));
        if matches!(meaning(&self.translations), None | Some(Meaning::NoConnection))
            && let Some(catalogs) = self.catalogs.take()
        {
            catalogs.read().for_each(|catalog| self.translations.learn(&catalog));
        }
        let phrases = self.translations.phrases_in(&entry.message);
        let (failure, meaning) = (self.translations.is_failure(&entry.head), phrases::meaning(&phrases));
        let text = self.secrets.as_ref()?.1.hide(&entry.message, entry.cut);
        let matters = meaning.map_or(failure, |meaning| meaning != Meaning::Routine);
        matters.then_some(Message { at, speaker: words.speaker, failure, text, phrases })
    }

    /// The last lines in the first `count` pieces. Unless the run has `ended`, the last line may not be whole yet.
    fn command_message(&self, count: usize, ended: bool) -> Option<String> {
        let mut bytes = Vec::new();
        for words in self.pieces.iter().take(count) {
            let whole = words.bytes.iter().rposition(|byte| !words.cut || byte.is_ascii_whitespace());
            bytes.extend(&words.bytes[..whole.map_or(0, |last| last + 1)]);
        }
        let text = String::from_utf8_lossy(&bytes);
        let text = anstream::adapter::strip_str(&text).to_string();
        let lines = text.split_inclusive(['\n', '\r']).skip(self.beheaded.into());
        let lines = lines.filter(|line| ended || line.ends_with(['\n', '\r'])).map(str::trim);
        let lines = Vec::from_iter(lines.filter(|line| !line.is_empty()));
        // A tool often ends with hints, after the line that names the error.
        let (earlier, last) = lines.split_at(lines.len().saturating_sub(COMMAND_LINES));
        let is_error = |line: &&&str| ["ERROR", "FATAL"].iter().any(|word| line.contains(word));
        let error = earlier.iter().rfind(is_error).filter(|_| !last.iter().any(|line| is_error(&line)));
        let last = Vec::from_iter(error.into_iter().chain(last).copied()).join(" ");
        (!last.is_empty()).then(|| self.secrets.as_ref().map(|(_, secrets)| secrets.hide(&last, false)))?
    }
}
