//! Finds the WAL record behind each call and each read, and classifies the calls by comparing those records.

use std::collections::HashMap;

use super::strace::Event;
use super::waldump::Reference;
use super::{Answer, Block, Class, Geometry, PAGE};

/// Follows the look-ahead and replay through the references. Positions are indexes into them.
struct Progress<'a> {
    references: &'a [Reference],
    geometry: &'a Geometry,
    /// For each block, the references that need its old contents.
    needs: HashMap<Block, Vec<usize>>,
    /// The WAL page last read.
    page: u64,
    /// The look-ahead has got at least this far.
    examined: usize,
    /// The reference behind each call so far.
    causes: Vec<usize>,
    /// Every record before this LSN is surely replayed.
    replayed: u64,
}

impl<'a> Progress<'a> {
    fn new(references: &'a [Reference], geometry: &'a Geometry) -> Self {
        let mut needs = HashMap::<_, Vec<_>>::new();
        for (index, reference) in references.iter().enumerate() {
            if let (Some(block), None) = (reference.block, reference.cover) {
                needs.entry(block).or_default().push(index);
            }
        }
        Self { references, geometry, needs, page: 0, examined: 0, causes: Vec::new(), replayed: 0 }
    }

    /// The most references that the look-ahead can be ahead of replay.
    fn window(&self) -> usize {
        4 * self.geometry.concurrency
    }

    fn first_need(&self, block: Block, is_past: impl Fn(usize) -> bool) -> Option<usize> {
        let needs = self.needs.get(&block)?;
        needs.get(needs.partition_point(|&index| is_past(index))).copied()
    }

    fn read_wal(&mut self, page: u64) {
        self.page = page;
        self.examined = self.references.partition_point(|reference| reference.last_page < page);
        self.pull_replay();
    }

    /// A read shows which record is being replayed.
    fn read_block(&mut self, block: Block) {
        let need = self.first_need(block, |index| self.references[index].lsn < self.replayed);
        if let Some(reference) = need.map(|index| &self.references[index])
            && reference.last_page <= self.page
        {
            self.replayed = reference.lsn;
        }
    }

    /// The reference behind a call. Its record ends on the page last read.
    fn advise(&mut self, block: Block) -> Option<usize> {
        let from = self.examined.max(self.causes.last().map_or(0, |last| last + 1));
        let cause = self.first_need(block, |index| index < from)?;
        (self.references[cause].last_page == self.page).then(|| {
            self.examined = cause;
            self.causes.push(cause);
            self.pull_replay();
            cause
        })
    }

    /// Applies the three limits on the look-ahead: block references, calls in flight, and bytes.
    fn pull_replay(&mut self) {
        let by_references = self.examined.checked_sub(self.window());
        let by_calls = self.causes.iter().rev().nth(self.geometry.concurrency).copied();
        if let Some(oldest) = by_references.max(by_calls).and_then(|done| self.references.get(done + 1)) {
            let decoded = self.references[self.examined.saturating_sub(1)].lsn.min(self.page * PAGE);
            self.replayed =
                self.replayed.max(oldest.lsn).max(decoded.saturating_sub(self.geometry.decode_buffer));
        }
    }

    /// The last image or initialisation of the block that comes before `cause` and may not be replayed yet.
    fn cover(&self, block: Block, cause: usize) -> Option<Class> {
        let ahead = self.references[cause.saturating_sub(self.window())..cause].iter().rev();
        ahead
            .filter(|other| other.block == Some(block) && other.lsn >= self.replayed)
            .find_map(|other| other.cover)
    }
}

/// A call that a read could still make `used`.
struct Waiting {
    call: usize,
    /// It waits until replay has passed this LSN.
    until: u64,
}

pub(super) fn classify(
    events: impl Iterator<Item = Event>,
    references: &[Reference],
    geometry: &Geometry,
) -> Answer {
    let mut progress = Progress::new(references, geometry);
    let mut waiting = HashMap::<Block, Vec<Waiting>>::new();
    let mut answer = Answer::default();
    for event in events {
        match event {
            Event::WalPage(page) => progress.read_wal(page),
            Event::FailedAdvice(block) => answer.calls.push((block, Class::Failed)),
            Event::Read(block) => {
                progress.read_block(block);
                answer.relation_reads += 1;
                let calls = waiting.remove(&block).unwrap_or_default();
                for (rank, call) in calls.iter().filter(|call| call.until >= progress.replayed).enumerate() {
                    answer.calls[call.call].1 = if rank == 0 { Class::Used } else { Class::Repeat };
                }
            }
            Event::Advice(block) => {
                let Some(cause) = progress.advise(block) else {
                    answer.calls.push((block, Class::Unknown));
                    continue;
                };
                let earlier = waiting.entry(block).or_default();
                earlier.retain(|call| call.until >= progress.replayed);
                let cover = progress.cover(block, cause);
                let class = cover.unwrap_or(if earlier.is_empty() { Class::Unused } else { Class::Repeat });
                // An uncovered call waits one window more: its record may need no read while the next one does.
                let last = if cover.is_some() {
                    cause
                } else {
                    (cause + progress.window()).min(references.len() - 1)
                };
                earlier.push(Waiting { call: answer.calls.len(), until: references[last].lsn });
                answer.calls.push((block, class));
            }
        }
    }
    answer
}
