//! A job that is still going on, and the relations that it has changed most.

use evidence::{Relation, Time};

use super::job::{Cost, Job, Kind};
use super::parts::{self, Parts};
use super::step::{Action, Step};

/// The files of the catalogs that `initdb` makes have lower numbers.
const FIRST_USER_FILE: u32 = 16384;

/// In a small transaction, the relation that it changes first has so many blocks' start, so that all
/// transactions of one kind name the same.
const HEAD_START: u64 = 4;

/// What was done to one relation.
#[derive(Clone, Copy)]
struct Share {
    relation: Relation,
    /// The most telling kind, and among equals the one that has the majority, if any has.
    kind: Kind,
    votes: u32,
    /// 0 if the share is free.
    weight: u64,
    /// Whether it has the head start.
    first: bool,
}

impl Share {
    const FREE: Self = Self {
        relation: Relation { tablespace: 0, database: 0, filenumber: 0 },
        kind: Kind::Other,
        votes: 0,
        weight: 0,
        first: false,
    };

    /// Users' relations come before catalogs, then the kind counts, and then the weight.
    #[inline]
    fn rank(&self) -> u64 {
        let is_users = self.relation.filenumber >= FIRST_USER_FILE && self.kind != Kind::Other;
        let weight = self.weight + if self.first { HEAD_START } else { 0 };
        u64::from(is_users) << 62 | u64::from(self.kind.tells()) << 60 | weight
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.weight += other.weight;
        self.first |= other.first;
        let whole_pages = |kind| matches!(kind, Kind::Rewrite | Kind::IndexBuild);
        if self.kind == other.kind || whole_pages(self.kind) && whole_pages(other.kind) {
            self.votes = self.votes.saturating_add(other.votes);
        } else if (other.kind.tells(), other.votes) > (self.kind.tells(), self.votes) {
            (self.kind, self.votes) = (other.kind, other.votes);
        } else if other.kind.tells() == self.kind.tells() {
            self.votes -= other.votes;
        }
    }
}

#[derive(Clone)]
pub(super) struct Work {
    /// Its kind and its relation are not settled yet, and its parts lack the shares.
    pub job: Job,
    shares: [Share; 4],
    /// The share that changes to indexes count towards.
    latest: Option<u8>,
}

impl Work {
    #[inline]
    pub(super) fn new(step: &Step, began_after: Option<Time>) -> Self {
        let job = Job {
            kind: Kind::Other,
            relation: None,
            parts: Parts::default(),
            xid: (step.xid != 0).then_some(step.xid),
            transactions: u64::from(step.xid != 0),
            start: step.start,
            end: step.end,
            began_after,
            ended: None,
            aborted: false,
            wal_bytes: 0,
            cost: Cost::default(),
        };
        Self { job, shares: [Share::FREE; 4], latest: None }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, step: &Step, cost: Cost) {
        self.job.count(step, cost);
        if step.blocks == 0 {
            return;
        }
        let weight = parts::weight(step, cost);
        match (step.action(), self.latest) {
            (Action::Index, Some(latest)) => self.shares[usize::from(latest)].weight += weight,
            (Action::Index, None) => _ = self.share(Share { relation: step.relation, weight, ..Share::FREE }),
            (Action::Tells(kind), _) => {
                let place = self.share(Share {
                    relation: step.relation,
                    kind,
                    votes: step.blocks.into(),
                    weight,
                    first: false,
                });
                if kind.tells() > Kind::Lock.tells() {
                    self.shares[place].first |= self.latest.is_none();
                    self.latest = Some(place as u8);
                }
            }
        }
    }

    /// Adds to the share of the same relation, or else takes the place of the least.
    #[inline(always)]
    fn share(&mut self, share: Share) -> usize {
        for (place, own) in self.shares.iter_mut().enumerate() {
            if own.weight == 0 {
                *own = share;
                return place;
            } else if own.relation == share.relation {
                own.add(share);
                return place;
            }
        }
        let place = (0..self.shares.len()).rev().min_by_key(|&place| self.shares[place].rank()).unwrap_or(0);
        let least = std::mem::replace(&mut self.shares[place], share);
        self.job.parts.add(least.relation, least.kind, least.weight);
        place
    }

    /// Takes in a subtransaction.
    pub(super) fn absorb(&mut self, other: &Self) {
        let Job { xid, transactions, ended, aborted, .. } = self.job;
        self.job.merge(&other.job);
        self.job = Job { xid, transactions, ended, aborted, ..self.job };
        other.shares.iter().filter(|share| share.weight > 0).for_each(|&share| _ = self.share(share));
    }

    /// Of a sum of several transactions, gives up as much as one of them has on average.
    pub(super) fn split_off_one(&mut self) -> Self {
        let (mut one, count) = (self.clone(), self.job.transactions);
        self.job.transactions -= 1;
        one.job.parts = Parts::default();
        for (rest, part) in self.amounts().zip(one.amounts()) {
            *part /= count;
            *rest -= *part;
        }
        one
    }

    fn amounts(&mut self) -> impl Iterator<Item = &mut u64> {
        let Cost { disk_reads, wasted_reads, reads_without_prefetch, replay_nanos } = &mut self.job.cost;
        [disk_reads, wasted_reads, reads_without_prefetch, replay_nanos, &mut self.job.wal_bytes]
            .into_iter()
            .chain(self.shares.iter_mut().map(|share| &mut share.weight))
    }

    /// Makes the job whole, once. `drops` says whether it dropped a file when it ended.
    #[inline]
    pub(super) fn settle(&mut self, drops: bool) -> &Job {
        let has_ended = self.job.ended.is_some();
        let kind = |share: &Share| match share.kind {
            // As when a database is copied.
            Kind::Rewrite | Kind::IndexBuild if share.relation.filenumber < FIRST_USER_FILE => Kind::Other,
            // Whole pages that replace no file are those of a new index.
            Kind::Rewrite if !drops && has_ended => Kind::IndexBuild,
            kind => kind,
        };
        let (job, mut first) = (&mut self.job, None::<&Share>);
        for share in self.shares.iter().take_while(|share| share.weight > 0) {
            job.parts.add(share.relation, kind(share), share.weight);
            if first.is_none_or(|first| share.rank() > first.rank()) {
                first = Some(share);
            }
        }
        (job.kind, job.relation) = (first.map_or(Kind::Other, kind), first.map(|share| share.relation));
        job
    }
}
