//! Keeps the stream up to date on what seldom changes: the settings, the storage, and the evidence that is lacking.

use std::collections::BTreeSet;

use evidence::{Evidence, Fact, File, Observation, Relation, SECOND, Settings, Setup, Storage, Time};

use super::feed::{Batch, Opened};
use super::sampler::Sampler;
use crate::server::PRIVILEGES;

/// How often to look for changed limits while replay reads from disk,
const SURVEY_BUSY: u64 = SECOND;
/// and otherwise. It is the dearest part of an idle trace.
const SURVEY_IDLE: u64 = 10 * SECOND;

#[derive(Default)]
pub(super) struct Surroundings {
    /// Why the probes cannot see disk reads, if they cannot.
    blind_to_disk: Option<String>,
    /// The stamp of the last survey.
    pub surveyed: u64,
    /// Whether a call has read from disk since then.
    pub read_disk: bool,
    /// Those in which the process has opened a file.
    tablespaces: BTreeSet<u32>,
    /// What the stream last said.
    pub settings: Settings,
    setup: Setup,
    pub storage: Vec<Storage>,
    missing: Vec<(Evidence, String)>,
}

impl Surroundings {
    pub(super) fn new(blind_to_disk: Option<String>) -> Self {
        let tablespaces = [Relation::DEFAULT_TABLESPACE, Relation::GLOBAL_TABLESPACE].into();
        Self { blind_to_disk, tablespaces, ..Self::default() }
    }

    pub(super) fn is_due(&self, stamp: u64) -> bool {
        stamp >= self.surveyed + if self.read_disk { SURVEY_BUSY } else { SURVEY_IDLE }
    }

    /// Until a tablespace has been surveyed, what its calls read from disk is not known.
    pub(super) fn has_new_tablespace(&mut self, batch: &Batch) -> bool {
        let mut new = false;
        for opened in &batch.opened {
            if let Opened::File(File::Relation { relation: Relation { tablespace, .. }, .. }) = *opened {
                new |= self.tablespaces.insert(tablespace)
                    && self.storage.iter().all(|known| known.tablespace != tablespace);
            }
        }
        new
    }

    pub(super) fn read_settings(&mut self, sampler: &Sampler, at: Time, emit: &mut impl FnMut(&Observation)) {
        let settings = sampler.target().settings();
        if settings != self.settings && settings != Settings::default() {
            self.settings = settings;
            emit(&Fact::Settings { at, settings }.into());
        }
        self.read_setup(sampler, emit);
    }

    pub(super) fn read_setup(&mut self, sampler: &Sampler, emit: &mut impl FnMut(&Observation)) {
        let setup = sampler.target().setup();
        if setup != self.setup && setup != Setup::default() {
            self.setup = setup.clone();
            emit(&Fact::Setup(setup).into());
        }
    }

    /// `unlisted` says that the process's open files could not be listed.
    pub(super) fn survey(
        &mut self,
        sampler: &Sampler,
        (stamp, at): (u64, Time),
        unlisted: bool,
        emit: &mut impl FnMut(&Observation),
    ) {
        (self.surveyed, self.read_disk) = (stamp, false);
        let mut target = sampler.target();
        let (storage, mut missing) = (target.storage(), target.missing());
        let why = || format!("the files that were open before the trace could not be listed: {PRIVILEGES}");
        missing.extend(unlisted.then(|| (Evidence::Descriptors, why())));
        missing.extend(target.why_no_replay_position().map(|reason| (Evidence::ReplayPosition, reason)));
        if let Some(reason) = &self.blind_to_disk {
            missing.retain(|(evidence, _)| *evidence != Evidence::DiskReads);
            missing.push((Evidence::DiskReads, reason.clone()));
        }
        // All that is missing of a process that has exited is the process.
        if target.is_gone() {
            return;
        }
        drop(target);
        self.read_settings(sampler, at, emit);
        for changed in storage.iter().filter(|storage| !self.storage.contains(storage)) {
            emit(&Fact::Storage(changed.clone()).into());
        }
        for (evidence, _) in self.missing.iter().filter(|lack| !missing.contains(lack)) {
            emit(&Fact::Missing { evidence: *evidence, reason: None }.into());
        }
        for (evidence, reason) in missing.iter().filter(|lack| !self.missing.contains(lack)) {
            emit(&Fact::Missing { evidence: *evidence, reason: Some(reason.clone()) }.into());
        }
        (self.storage, self.missing) = (storage, missing);
    }
}
