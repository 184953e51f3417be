//! Turns what the server's processes write to the log into messages that are safe to show and to keep.

use std::collections::VecDeque;

use evidence::messages::{Entry, Secrets, Translations};
use evidence::{Message, SECOND, Speaker, Time, archiver};
use fadvise_trace_common::{MESSAGE_BYTES, speaker};
use pg::phrases::{self, Meaning};

use crate::server::Catalogs;

/// Bounds the writes of the server itself that wait for a tick, and so those that a recording gets.
const MOST_ENTRIES: usize = 16;
/// Bounds a command's writes that are kept. glibc makes one line in four or five.
const MOST_PIECES: usize = 256;
/// The server quotes the whole of these when one fails.
const QUOTED_COMMANDS: [&str; 2] = ["recovery_end_command", "archive_cleanup_command"];
/// The same message within this time is one that went to several destinations.
const ECHO: u64 = SECOND / 50;

/// One write to the log. Not `Debug`: it may hold a password.
pub(super) struct LogWrite {
    stamp: u64,
    speaker: Speaker,
    pub bytes: Vec<u8>,
    cut: bool,
}

impl LogWrite {
    pub(super) fn of(message: &fadvise_trace_common::Message) -> Self {
        let speaker = match message.speaker {
            speaker::STARTUP => Speaker::Startup,
            speaker::WALRECEIVER => Speaker::Walreceiver,
            _ => Speaker::Command,
        };
        let length = message.length as usize;
        let bytes = message.text[..length.min(MESSAGE_BYTES)].to_vec();
        Self { stamp: message.at, speaker, bytes, cut: length > MESSAGE_BYTES }
    }

    pub(super) fn is_of_command(&self) -> bool {
        self.speaker == Speaker::Command
    }
}

#[derive(Default)]
pub(super) struct Log {
    entries: VecDeque<LogWrite>,
    /// What commands have written since the last run ended.
    pieces: VecDeque<LogWrite>,
    /// Whether there are any that no message has had.
    news: bool,
    /// `None` until the server's have been read. Nothing is told without them.
    secrets: Option<Secrets>,
    /// Until a message needs them.
    catalogs: Option<Catalogs>,
    translations: Translations,
    /// Whether the startup process has told of a failure, which it does not survive.
    complaint: bool,
}

impl Log {
    /// They keep the server's file system in use. What has been learned from them stays.
    pub(super) fn set_catalogs(&mut self, catalogs: Option<Catalogs>) {
        self.catalogs = catalogs;
    }

    pub(super) fn has_complaint(&self) -> bool {
        self.complaint
    }

    pub(super) fn forget_complaint(&mut self) {
        self.complaint = false;
    }

    pub(super) fn hear(&mut self, words: LogWrite) {
        let is_command = words.is_of_command();
        // That is no text, and may be WAL.
        if is_command && words.bytes.contains(&0) {
            return;
        }
        let (queue, most) =
            if is_command { (&mut self.pieces, MOST_PIECES) } else { (&mut self.entries, MOST_ENTRIES) };
        if queue.len() == most {
            queue.pop_front();
        }
        queue.push_back(words);
        self.news |= is_command;
    }

    /// Whether there is anything to tell, so that the secrets have to be up to date.
    pub(super) fn has_news(&self) -> bool {
        !self.entries.is_empty() || self.secrets.is_none()
    }

    pub(super) fn confide(&mut self, conninfo: Option<String>) {
        conninfo.inspect(|conninfo| self.secrets.get_or_insert_default().learn(conninfo));
    }

    /// The reasons that the run of a command gave, which ended at `stamp`.
    pub(super) fn end_run(&mut self, stamp: u64) -> Option<String> {
        let count = self.pieces.iter().take_while(|words| words.stamp <= stamp).count();
        let reasons = self.reasons(count);
        self.pieces.drain(..count);
        self.news &= !self.pieces.is_empty();
        reasons
    }

    /// The messages since the last call that tell of a fault. It may wait for the disk.
    pub(super) fn take(&mut self, date: impl Fn(u64) -> Time) -> Vec<Message> {
        let entries = std::mem::take(&mut self.entries);
        let mut messages =
            Vec::from_iter(entries.iter().filter_map(|words| self.message(words, date(words.stamp))));
        self.complaint |= messages.iter().any(|it| it.failure && it.speaker == Speaker::Startup);
        messages.dedup_by(|next, first| next.text == first.text && next.at.since(first.at) < ECHO);
        if std::mem::take(&mut self.news)
            && let Some((text, last)) = self.reasons(self.pieces.len()).zip(self.pieces.back())
        {
            let (at, speaker) = (date(last.stamp), Speaker::Command);
            messages.push(Message { at, speaker, failure: false, text, phrases: Vec::new() });
        }
        messages
    }

    fn message(&mut self, words: &LogWrite, at: Time) -> Option<Message> {
        let mut entry = Entry::parse(&words.bytes, words.cut, &self.translations)?;
        let meaning = phrases::meaning(&self.translations.phrases_in(&entry.message));
        // A severity in the head may be the server's own, in another language than the primary's that follows.
        let is_english = !matches!(meaning, None | Some(Meaning::NoConnection))
            && !entry.head.contains(phrases::SEVERITY_END);
        if let Some(catalogs) = self.catalogs.take_if(|_| !is_english) {
            catalogs.read().for_each(|catalog| self.translations.learn(&catalog));
            entry = Entry::parse(&words.bytes, words.cut, &self.translations)?;
        }
        if let Some(command) = QUOTED_COMMANDS.iter().find(|name| entry.message.contains(*name)) {
            (entry.message, entry.cut) = (format!("{command} failed"), false);
        }
        let phrases = self.translations.phrases_in(&entry.message);
        let failure = self.translations.is_failure(&entry.head);
        let matters = match phrases::meaning(&phrases) {
            Some(Meaning::Routine) => false,
            Some(Meaning::BadRecord | Meaning::Diverged | Meaning::OtherCluster) => true,
            meaning => failure || meaning.is_some() && words.speaker == Speaker::Walreceiver,
        };
        let text = self.secrets.as_ref()?.hide(&entry.message, entry.cut);
        matters.then_some(Message { at, speaker: words.speaker, failure, text, phrases })
    }

    /// What is recognised in the first `count` pieces.
    fn reasons(&self, count: usize) -> Option<String> {
        let bytes = Vec::from_iter(self.pieces.iter().take(count).flat_map(|words| &words.bytes).copied());
        archiver::summary(&String::from_utf8_lossy(&bytes))
    }
}
