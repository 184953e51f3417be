//! Asks a restore command for files by name, and tells a file that is not there from a command that fails.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result};
use evidence::Lsn;
use evidence::archive::gap::Cause;
use evidence::archiver::Failure;
use pg::wal::Identity;

use super::head;
use super::name::{Form, Name, Segment};
use super::restore::Restore;
use super::segments::Store;
use super::unpack::Content;
use pg::timeline::Lineage;

/// A search gives up after so many answers from a broken archive, each of which may take a timeout.
const MOST_BROKEN: usize = 20;

pub(super) struct Probe {
    restore: Restore,
    /// The latest answer for each name. `None` means that the file is there.
    answers: BTreeMap<Name, Option<Cause>>,
    /// What the history files that came say.
    pub histories: BTreeMap<u32, Lineage>,
    /// That of the segment that came last.
    pub identity: Option<Identity>,
}

/// What a search for any of some files ends with.
pub(super) enum Found {
    /// The one at this place in the list.
    At(usize),
    Nothing,
    /// The command failed for this file, and not as it does for one that is missing.
    Doubt(Name, Cause),
}

pub(super) fn whole(segment: Segment) -> Name {
    Name::Segment(segment, Form::Whole)
}

impl Store for Probe {
    fn open(&mut self, segment: Segment) -> Result<Result<Content, Cause>> {
        Ok(self.restore.fetch(&segment.to_string())?.and_then(Content::of))
    }
}

impl Probe {
    pub(super) fn new(command: &str) -> Result<Self> {
        let restore = Restore::new(command)?;
        Ok(Self { restore, answers: BTreeMap::new(), histories: BTreeMap::new(), identity: None })
    }

    /// Why the file does not come, if it does not.
    pub(super) fn ask(&mut self, name: Name) -> Result<Option<Cause>> {
        let answer = match (self.restore.fetch(&name.to_string())?.and_then(Content::of), name) {
            (Err(cause), _) => Some(cause),
            (Ok(content), Name::Segment(..)) => {
                head::identity(content).map(|it| self.identity = Some(it)).err()
            }
            (Ok(mut content), Name::History(timeline)) => {
                let mut first = [0];
                let cause = content.read_exact(&mut first).err().map(Cause::from);
                if cause.is_none() {
                    let lineage = crate::archive::read_history(timeline, first.chain(content)).with_context(|| {
                        format!(
                            "{name} from the restore command cannot be used. Check that the command decrypts it, \
                             or choose a timeline with --set recovery_target_timeline=N"
                        )
                    })?;
                    self.histories.insert(timeline, lineage);
                }
                cause
            }
        };
        self.answers.insert(name, answer.clone());
        Ok(answer)
    }

    /// The same, but asks only once for each name.
    pub(super) fn recall(&mut self, name: Name) -> Result<Option<Cause>> {
        self.answers.get(&name).cloned().map_or_else(|| self.ask(name), Ok)
    }

    /// Why none of these segments came. Anything else says more than that one is missing.
    pub(super) fn failure(&self, segments: &[Segment]) -> Option<(Segment, Cause)> {
        let failures = segments.iter().filter_map(|it| Some((*it, self.answers.get(&whole(*it))?.clone()?)));
        failures.min_by_key(|(_, cause)| cause.failure() == Some(Failure::NotThere))
    }

    /// The place of the first of these files that comes.
    pub(super) fn first(&mut self, names: &[Name]) -> Result<Option<usize>> {
        let mut broken = 0;
        for (at, name) in names.iter().enumerate() {
            let Some(cause) = self.recall(*name)? else { return Ok(Some(at)) };
            broken += usize::from(cause.failure() == Some(Failure::Broken));
            if broken == MOST_BROKEN {
                break;
            }
        }
        Ok(None)
    }

    /// The same, and makes sure of it if none comes. The command must still fetch `known`, and must fail for each
    /// name as it does for a missing file. The first `twice` names are asked for again whatever it said.
    pub(super) fn search(&mut self, names: &[Name], twice: usize, known: Segment) -> Result<Found> {
        match self.first(names)? {
            Some(at) => return Ok(Found::At(at)),
            None if names.is_empty() => return Ok(Found::Nothing),
            None => {}
        }
        if let Some(cause) = self.ask(whole(known))? {
            return Ok(Found::Doubt(whole(known), cause));
        }
        // No cluster has a segment 0.
        let missing = self.ask(whole(Segment::at(known.timeline, Lsn(0), 1)))?;
        let is_missing = |cause: &Cause| match (cause.failure(), cause) {
            (Some(Failure::Broken), _) => false,
            (Some(Failure::NotThere), Cause::NotFetched(_, reasons)) if !reasons.is_empty() => true,
            _ => missing.as_ref() == Some(cause),
        };
        for (at, name) in names.iter().enumerate() {
            if at < twice || !self.answers.get(name).is_some_and(|it| it.as_ref().is_some_and(is_missing)) {
                match self.ask(*name)? {
                    None => return Ok(Found::At(at)),
                    Some(cause) if !is_missing(&cause) => return Ok(Found::Doubt(*name, cause)),
                    Some(_) => {}
                }
            }
        }
        Ok(Found::Nothing)
    }
}
