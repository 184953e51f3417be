//! Follows the queues from a server to each of its standbys, and the commits that wait at their ends.

use std::collections::{BTreeMap, VecDeque};

use evidence::units::seconds;
use evidence::{CommitQueue, Lsn, Outflow, Pid, Quorum, SECOND, Sender, SenderState, Step, Time};
use pg::wait_event;

use super::overdue::Overdue;
use super::series::Series;
use crate::signs::LASTING;
use crate::signs::outflow::{Commits, Kind, Leg, Standby, SyncState};

/// Bounds the replies whose times are kept for the medians.
const MOST_REPLIES: usize = 120;
/// Speeds are of this much time.
const LATELY: u64 = 6 * SECOND;

#[derive(Default)]
pub(crate) struct Senders {
    each: BTreeMap<Pid, History>,
    /// For each step, how long commits have waited for it.
    commits: BTreeMap<Step, Overdue>,
    /// How long any process has waited for the flush on this server, and how long a session has.
    flush: [Overdue; 2],
}

#[derive(Default)]
struct History {
    /// For each leg, its position, and how long WAL has been on its way there.
    legs: [(Series, Overdue); Leg::ALL.len()],
    replied: Series,
    lags: VecDeque<[Option<u64>; 3]>,
}

fn positions(sender: &Sender) -> [Option<Lsn>; Leg::ALL.len()] {
    let [write, flush, replay] = sender.confirmed;
    [sender.sent, write, flush, replay]
}

fn leg_of(step: Step) -> Leg {
    Leg::ALL[step as usize + 1]
}

/// As `SyncRepGetCandidateStandbys` and `pg_stat_replication` have it.
fn sync_state(sender: &Sender, all: &[Sender], quorum: Option<&Quorum>) -> SyncState {
    let counts = |it: &&Sender| {
        it.priority > 0
            && it.confirmed[Step::Flush as usize].is_some()
            && matches!(it.state, SenderState::Streaming | SenderState::Stopping)
    };
    let mut candidates = Vec::from_iter(all.iter().filter(counts));
    candidates.sort_by_key(|it| it.priority);
    match (quorum, candidates.iter().position(|it| it.pid == sender.pid)) {
        _ if sender.priority == 0 || sender.confirmed[Step::Flush as usize].is_none() => SyncState::Async,
        (Some(quorum), Some(_)) if quorum.any => SyncState::Quorum,
        (Some(quorum), Some(place)) if place < quorum.needed as usize => SyncState::Sync,
        _ => SyncState::Potential,
    }
}

impl Senders {
    pub(crate) fn follow(&mut self, at: Time, outflow: &Outflow) {
        let senders = outflow.senders.as_deref().unwrap_or_default();
        self.each.retain(|pid, _| senders.iter().any(|it| it.pid == *pid));
        for sender in senders {
            let history = self.each.entry(sender.pid).or_default();
            for ((series, overdue), position) in history.legs.iter_mut().zip(positions(sender)) {
                series.follow(at, position.map(|it| it.0));
                overdue.follow(at, outflow.wal_end.zip(position));
            }
            history.replied.follow(at, sender.replied.map(|it| it.0));
            if sender.lag_micros != [None; 3] && history.lags.back() != Some(&sender.lag_micros) {
                history.lags.drain(..history.lags.len().saturating_sub(MOST_REPLIES - 1));
                history.lags.push_back(sender.lag_micros);
            }
        }
        let waits = [outflow.flush.is_some(), outflow.flush.is_some_and(|it| it.sessions > 0)];
        for (overdue, waits) in self.flush.iter_mut().zip(waits) {
            overdue
                .follow(at, outflow.wal_end.filter(|_| waits).map(|end| (Lsn(end.0.saturating_add(1)), end)));
        }
        let queues = outflow.commits.as_ref().map_or(&[][..], |it| &it.queues);
        self.commits.retain(|step, _| queues.iter().any(|it| it.step == *step));
        for CommitQueue { step, first, last, .. } in queues {
            self.commits.entry(*step).or_default().follow(at, Some((*last, Lsn(first.0.saturating_sub(1)))));
        }
    }

    /// The queue whose first commit has waited longest, and for how long.
    fn oldest(&self, at: Time, outflow: &Outflow) -> Option<(CommitQueue, f64)> {
        let aged = |it: &CommitQueue| Some((*it, self.commits.get(&it.step)?.seconds(at)));
        outflow
            .commits
            .iter()
            .flat_map(|it| &it.queues)
            .filter_map(aged)
            .max_by(|one, other| one.1.total_cmp(&other.1))
    }

    /// The standby whose word will end that commit's wait.
    fn awaited<'a>(outflow: &'a Outflow, queue: &CommitQueue) -> Option<&'a Sender> {
        let (all, quorum) = outflow.senders.as_ref().zip(outflow.quorum.as_ref())?;
        let decides =
            |it: &&Sender| matches!(sync_state(it, all, Some(quorum)), SyncState::Sync | SyncState::Quorum);
        let mut deciders = Vec::from_iter(all.iter().filter(decides));
        deciders.sort_by_key(|it| std::cmp::Reverse(it.confirmed[queue.step as usize]));
        let last_needed = deciders.get((quorum.needed as usize).checked_sub(1)?)?;
        (last_needed.confirmed[queue.step as usize] < Some(queue.first)).then_some(last_needed)
    }

    pub(crate) fn commits(&self, at: Time, outflow: &Outflow) -> Option<Commits> {
        let seen = outflow.commits.as_ref()?;
        let (connections, max_connections) = seen.connections.unzip();
        let waiting = seen.queues.iter().map(|it| it.waiting).fold(0, u32::saturating_add);
        let mut commits = Commits { waiting, connections, max_connections, ..Commits::default() };
        commits.flush_seconds = outflow.flush.map(|_| self.flush[0].seconds(at));
        if let Some(flush) = outflow.flush.filter(|_| commits.flush_seconds >= Some(LASTING)) {
            (commits.waiting, commits.longest_seconds) =
                (waiting.saturating_add(flush.sessions), self.flush[1].seconds(at));
        }
        let oldest = self.oldest(at, outflow).filter(|(_, longest)| *longest >= commits.longest_seconds);
        let Some((queue, longest)) = oldest else { return Some(commits) };
        (commits.step, commits.longest_seconds) = (Some(queue.step), longest);
        if let Some(sender) = Self::awaited(outflow, &queue) {
            let rate = self
                .each
                .get(&sender.pid)
                .and_then(|it| it.legs[leg_of(queue.step) as usize].0.rate_in(LATELY));
            (commits.standby, commits.sender) = (Some(sender.name.clone()), Some(sender.pid));
            commits.queued_bytes =
                sender.confirmed[queue.step as usize].map(|confirmed| queue.last.since(confirmed));
            commits.seconds_left = commits
                .queued_bytes
                .zip(rate.filter(|rate| *rate > 0.0))
                .map(|(bytes, rate)| bytes as f64 / rate);
        }
        Some(commits)
    }

    pub(crate) fn standbys(&self, at: Time, outflow: &Outflow, major: Option<u32>) -> Option<Vec<Standby>> {
        let all = outflow.senders.as_ref()?;
        let hung =
            self.oldest(at, outflow).filter(|(_, longest)| *longest >= LASTING).map(|(queue, _)| queue);
        let awaited = hung.and_then(|queue| Some((Self::awaited(outflow, &queue)?.pid, queue)));
        let describe = |sender: &Sender| {
            let queue = awaited.filter(|(pid, _)| *pid == sender.pid).map(|(_, queue)| queue);
            let standby = self.each.get(&sender.pid)?.describe(at, sender, outflow.wal_end, queue);
            let wait_event = wait_event::name(sender.wait_event, major).map(|name| name.event);
            Some(Standby {
                sync_state: sync_state(sender, all, outflow.quorum.as_ref()),
                wait_event,
                ..standby
            })
        };
        Some(all.iter().filter_map(describe).collect())
    }
}

impl History {
    /// `queue` has the commits that hang on this standby.
    fn describe(&self, at: Time, sender: &Sender, end: Option<Lsn>, queue: Option<CommitQueue>) -> Standby {
        let all @ [sent, write, flush, replay] = positions(sender);
        // Any other consumer confirms only every so often, so only what is sent to it shows a lag.
        let last = queue
            .map_or(if replay.is_some() && !sender.logical { Leg::Replay } else { Leg::Send }, |it| {
                leg_of(it.step)
            });
        let waited = |leg: Leg| {
            if sender.state == SenderState::Backup { 0.0 } else { self.legs[leg as usize].1.seconds(at) }
        };
        let legs = || Leg::ALL.into_iter().filter(|leg| *leg <= last);
        let before = |leg: Leg| (leg as usize).checked_sub(1).map_or(end, |earlier| all[earlier]);
        let gap = |from: Option<Lsn>, to: Option<Lsn>| Some(from?.since(to?));
        let late_step = match queue {
            Some(queue) => legs().find(|leg| all[*leg as usize] < Some(queue.first)),
            None => legs()
                .filter(|leg| waited(*leg) >= LASTING)
                .rev()
                .max_by_key(|leg| gap(before(*leg), all[*leg as usize])),
        };
        let median = |step: Step| {
            let mut times = Vec::from_iter(self.lags.iter().filter_map(|lags| lags[step as usize]));
            times.sort_unstable();
            times.get(times.len() / 2).map(|micros| seconds(micros.saturating_mul(1000)))
        };
        let [sent_lsn, write_lsn, flush_lsn, replay_lsn] = all.map(|it| it.map(|lsn| lsn.to_string()));
        Standby {
            name: sender.name.clone(),
            address: sender.address.clone(),
            pid: sender.pid,
            kind: if sender.logical { Kind::Logical } else { Kind::Physical },
            state: sender.state,
            sync_state: SyncState::Async,
            sent_lsn,
            write_lsn,
            flush_lsn,
            replay_lsn,
            behind_bytes: gap(end, replay.or(flush).or(write).or(sent)),
            unsent_bytes: gap(end, sent),
            unflushed_bytes: gap(sent, flush),
            unreplayed_bytes: gap(flush, replay),
            behind_seconds: waited(last),
            late_step,
            sent_bytes_per_second: self.legs[Leg::Send as usize]
                .0
                .rate_in(LATELY)
                .map(|rate| rate.round() as u64),
            write_seconds: median(Step::Write),
            flush_seconds: median(Step::Flush),
            replay_seconds: median(Step::Replay),
            late_rate: late_step.and_then(|leg| self.legs[leg as usize].0.rate_in(LATELY)),
            silence: self.replied.still(at),
            stopped: sender.stopped,
            wait_event: None,
        }
    }
}
