//! Follows the worst trouble in a cluster from node to node, and puts that into words.

use evidence::SECOND;
use evidence::units::counted;
use serde::Serialize;

use super::{Node, Tree};
use crate::explain::{self, Explanation, diagnosis, jobs, lag, promotion};
use crate::findings::{Cause, Findings, Place};
use crate::signs::REAL_BACKLOG;
use crate::words::outflow::{self, size};

/// Trouble on two nodes is taken to be one if no more than this lay between them.
const SLACK: f64 = 10.0;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Link {
    #[serde(skip)]
    pub at: usize,
    /// As it was given.
    pub node: String,
    /// A [`Cause`], or `two_primaries`.
    pub cause: &'static str,
    pub text: String,
}

pub struct Chain {
    /// Without a full stop.
    pub headline: String,
    /// From the effect to the root cause. It is empty if all is well.
    pub links: Vec<Link>,
    /// What to do, if the root's own advice does not say.
    pub remedy: Option<&'static str>,
}

impl Chain {
    pub(super) fn of(nodes: &[Node], tree: &Tree) -> Self {
        if let Some(chain) = two_primaries(nodes, tree) {
            return chain;
        }
        let worst = (0..nodes.len())
            .rev()
            .filter_map(|at| Some((severity(nodes, tree, at)?, at)))
            .max_by_key(|it| it.0);
        let Some((_, first)) = worst else {
            let lacking =
                if nodes.iter().any(Node::is_primary) { "" } else { ", but no primary is among them" };
            let headline = format!("No trouble on {}{lacking}", counted(nodes.len() as u64, "node"));
            return Self { headline, links: Vec::new(), remedy: None };
        };
        let mut path = vec![first];
        while let Some(next) = blamed(nodes, tree, path[path.len() - 1]).filter(|it| !path.contains(it)) {
            path.push(next);
        }
        let link = |&at: &usize| {
            let cause = nodes[at].seen().map_or(Cause::Unknown, |it| it.diagnosis.cause).word();
            let text = nodes[at]
                .findings
                .as_ref()
                .map_or_else(String::clone, |it| story(it, path.last() == Some(&at)));
            Link { at, node: nodes[at].given.clone(), cause, text }
        };
        let links = path.iter().map(link).collect();
        let mut chain = Self { headline: headline(nodes, tree, &path), links, remedy: None };
        if let Some((standby, upstream)) = wanted_in_a_cascade(nodes, tree, first) {
            let [primary, standby] = [first, standby].map(|at| &tree.positions[at].name);
            chain.links[0].text += &format!(
                " {standby} is set to follow {upstream}, and only a standby that is connected to the primary itself \
                 can be synchronous."
            );
            if path.len() == 1 {
                let effect = hanging(&nodes[first]);
                chain.headline = format!(
                    "{effect} on {primary}, because the synchronous standby {standby} follows {upstream} instead"
                );
                chain.remedy = Some(
                    "Name a standby in synchronous_standby_names that is connected to the primary. Or, on the \
                     standby that it names now, point primary_conninfo at the primary, which must have its slot if it \
                     uses one. Either needs only a reload. If a manager runs the cluster, make the change there.",
                );
            }
        }
        chain
    }
}

/// A standby that this primary's commits wait for, and the name of the other server that it follows.
fn wanted_in_a_cascade(nodes: &[Node], tree: &Tree, primary: usize) -> Option<(usize, String)> {
    let found = &nodes[primary].seen()?.diagnosis;
    let outflow =
        found.signs.outflow.as_ref().filter(|_| found.cause == Cause::NoSyncStandby && found.ongoing)?;
    let absent = outflow.absent();
    let is_wanted = |at: &usize| {
        tree.primary_of(nodes, *at) == Some(primary) && absent.iter().any(|name| nodes[*at].goes_by(name))
    };
    (0..nodes.len()).filter(is_wanted).find_map(|at| match tree.positions[at].upstream {
        Some(upstream) => (upstream != primary).then(|| (at, tree.positions[upstream].name.clone())),
        None => {
            Some((at, nodes[at].seen().filter(|_| nodes[at].streams())?.summary.server.upstream.clone()?))
        }
    })
}

fn hanging(primary: &Node) -> &'static str {
    match primary.outflow().and_then(|it| it.commits.as_ref()) {
        Some(commits) if commits.waiting == 0 => "The next commit will hang",
        _ => "Commits hang",
    }
}

fn two_primaries(nodes: &[Node], tree: &Tree) -> Option<Chain> {
    let primaries = Vec::from_iter(
        (0..nodes.len()).filter(|at| nodes[*at].is_primary()).filter_map(|at| Some((at, nodes[at].seen()?))),
    );
    let rivals = |(_, one): &(usize, &Findings), (_, other): &(usize, &Findings)| {
        let identity = |it: &Findings| (it.server.label.clone(), it.server.pid, it.summary.server.timeline);
        // Recordings of different days show a failover, and no rivals.
        let [one_span, other_span] = [one, other].map(|it| (it.summary.figures.from, it.summary.figures.to));
        let apart = one_span.0.since(other_span.1).max(other_span.0.since(one_span.1));
        let are_at_once = apart == 0
            || [one, other].iter().all(|it| it.summary.end_reason == evidence::EndReason::Duration);
        let system = one.server.system_identifier;
        system.is_some()
            && system == other.server.system_identifier
            && identity(one) != identity(other)
            && are_at_once
    };
    let mut all =
        Vec::from_iter(primaries.iter().filter(|one| primaries.iter().any(|other| rivals(one, other))));
    all.sort_by_key(|(_, it)| std::cmp::Reverse(it.summary.server.timeline));
    let link = |&&(at, it): &&(usize, &Findings)| {
        let timeline = it.summary.server.timeline.map_or(String::new(), |it| format!(" on timeline {it}"));
        let end = nodes[at]
            .outflow()
            .and_then(|it| it.wal.end_lsn.as_ref())
            .map_or(String::new(), |it| format!(", up to {it}"));
        let standbys = nodes[at].outflow().map(outflow::connected).unwrap_or_default();
        Link {
            at,
            node: nodes[at].given.clone(),
            cause: "two_primaries",
            text: format!("It takes writes{timeline}{end}. {standbys}"),
        }
    };
    let names = Vec::from_iter(all.iter().map(|(at, _)| &*tree.positions[*at].name)).join(" and ");
    (!all.is_empty()).then(|| Chain {
        headline: format!("{} primaries of one cluster: {names}", if all.len() == 2 { "Two".to_owned() } else { all.len().to_string() }),
        links: all.iter().map(link).collect(),
        remedy: Some(
            "Unless one is a copy that is meant to be apart, keep clients away from all but one at once. Each may hold \
             commits that the other lacks, so copy those before you rewind or rebuild either.",
        ),
    })
}

/// `None` for a node that was shown to be well.
fn severity(nodes: &[Node], tree: &Tree, at: usize) -> Option<(bool, u8, Option<u64>)> {
    let Some(seen) = nodes[at].seen() else { return Some((true, 1, None)) };
    let found = &seen.diagnosis;
    let rank = match nodes[at].trouble() {
        _ if seen.summary.figures.replay.promoting => 9,
        Some(Place::Commits) => 8,
        Some(Place::Exit) if seen.server.primary => 7,
        Some(Place::Retained) => 6,
        Some(Place::Exit) => 5,
        Some(Place::Replay | Place::Supply) => 4,
        Some(Place::Standbys) => 3,
        Some(Place::Logins | Place::Beside) => 2,
        None if found.cause == Cause::Unknown => return Some((false, 0, None)),
        None => return None,
    };
    let most = seen.summary.impact.as_ref().and_then(|it| it.behind_bytes);
    Some((found.ongoing, rank, if found.ongoing { tree.positions[at].behind_bytes } else { most }))
}

/// Whether the trouble of two nodes lay at the same time.
fn coincide(nodes: &[Node], tree: &Tree, pair: [usize; 2]) -> bool {
    let [Some(one), Some(other)] = pair.map(|at| nodes[at].seen()) else { return true };
    let spells = |it: &Findings, at: usize| {
        let time =
            |time: evidence::Time| time.0 as f64 / SECOND as f64 + tree.positions[at].clock_behind_seconds;
        let own = it.summary.spells.iter().filter(|spell| spell.cause == it.diagnosis.cause);
        Vec::from_iter(own.map(|spell| (time(spell.from), time(spell.to))))
    };
    let theirs = spells(other, pair[1]);
    let overlaps =
        |(from, to): (f64, f64)| theirs.iter().any(|it| it.0 <= to + SLACK && from <= it.1 + SLACK);
    one.diagnosis.ongoing && other.diagnosis.ongoing || spells(one, pair[0]).into_iter().any(overlaps)
}

/// The node whose trouble explains that of this one.
fn blamed(nodes: &[Node], tree: &Tree, at: usize) -> Option<usize> {
    let found = &nodes[at].seen()?.diagnosis;
    let (culprit, outflow) = ((found.cause.rule().culprit)(&found.signs), found.signs.outflow.as_ref());
    let is_to_blame = |other: usize| {
        let (node, position) = (&nodes[other], &tree.positions[other]);
        let is_below = position.upstream == Some(at)
            || position.upstream.is_none() && !node.is_primary() && !node.streams();
        let is_held_back = node.seen().is_none()
            || matches!(node.trouble(), Some(Place::Exit | Place::Replay | Place::Supply | Place::Beside));
        let may_be_it =
            is_below && is_held_back && node.system().is_none_or(|it| Some(it) == nodes[at].system());
        match found.cause {
            Cause::NoSyncStandby => {
                let mut names = outflow.iter().flat_map(|it| &it.quorum).flat_map(|it| &it.names);
                let counts = found.ongoing && matches!(position.sync, Some("sync" | "quorum"));
                may_be_it
                    && !counts
                    && names.any(|name| name == "*" && node.seen().is_some() || node.goes_by(name))
            }
            // With a pid, it is the walsender here that is stopped.
            Cause::SyncStandbyBehind | Cause::StandbyBehind => {
                may_be_it
                    && culprit.pid.is_none()
                    && culprit.standby.as_ref().is_some_and(|name| node.goes_by(name))
            }
            Cause::SlotRetainsWal => {
                may_be_it
                    && node.seen().is_some_and(|it| it.ending.signs.setup.primary_slot_name == culprit.slot)
            }
            _ if found.place != Some(Place::Supply) || tree.positions[at].upstream != Some(other) => false,
            Cause::UpstreamLags => is_held_back,
            _ => {
                node.trouble() == Some(Place::Exit)
                    || node.seen().is_none() && !nodes[at].streams()
                    || tree.positions[at].row.as_ref().is_some_and(|it| it.stopped)
            }
        }
    };
    let candidates = (0..nodes.len())
        .filter(|other| *other != at && is_to_blame(*other) && coincide(nodes, tree, [at, *other]));
    candidates.max_by_key(|other| (nodes[*other].seen().is_some(), tree.positions[*other].behind_bytes))
}

fn headline(nodes: &[Node], tree: &Tree, path: &[usize]) -> String {
    let (first, root) = (path[0], path[path.len() - 1]);
    let name = |at: usize| &tree.positions[at].name;
    let Some(seen) = nodes[first].seen() else { return format!("There is no word of {}", name(first)) };
    let found = &seen.diagnosis;
    let because = match nodes[root].seen() {
        None => format!("and there is no word of {}", name(root)),
        Some(it) => {
            let place = if root == first { String::new() } else { format!(" on {}", name(root)) };
            match it.diagnosis.ongoing {
                true => format!("because{place} {}", diagnosis::clause(&diagnosis::title(&it.diagnosis))),
                false => format!("because of {}{place}", it.diagnosis.cause.rule().phrase),
            }
        }
    };
    let behind = tree.positions[first].behind_bytes.filter(|it| *it >= REAL_BACKLOG && found.ongoing);
    let effect = match (found.place, found.ongoing) {
        _ if seen.summary.figures.replay.promoting => None,
        (Some(Place::Replay | Place::Supply), _) if let Some(behind) = behind => {
            Some(format!("{} is {} behind", name(first), size(behind)))
        }
        _ if root == first => None,
        (Some(Place::Commits), true) => Some(format!("{} on {}", hanging(&nodes[first]), name(first))),
        (Some(Place::Commits), false) => Some(format!("Commits hung on {}", name(first))),
        (Some(Place::Retained), _) => Some(format!("WAL piles up on {}", name(first))),
        (_, true) => Some(format!("Replication is held back at {}", name(first))),
        (_, false) => Some(format!("Replication was held back at {}", name(first))),
    };
    let own = || promotion::title(&seen.summary.figures.replay).unwrap_or_else(|| diagnosis::title(found));
    effect.map_or_else(|| format!("{}: {}", name(first), own()), |effect| format!("{effect}, {because}"))
}

/// One node's part, in a few sentences. Only the root needs its evidence.
fn story(seen: &Findings, is_root: bool) -> String {
    let (found, figures) = (&seen.diagnosis, &seen.summary.figures);
    let explanation = Explanation::of(found);
    let mut parts = vec![diagnosis::title(found) + "."];
    if found.signs.primary {
        parts.extend(explain::situation(seen, &explanation));
    }
    if let Some(outage) = lag::outage(&figures.replay).filter(|_| explanation.holds_walreceiver) {
        parts.push(format!("Its walreceiver is down, and none starts {outage} (forecast)."));
    }
    match found.cause {
        _ if !is_root => {}
        Cause::PrefetchWaste => parts.extend(explain::reasons(seen).into_iter().take(2)),
        _ => parts.extend(explanation.evidence),
    }
    let of_replay = jobs::costliest(&seen.summary, false).filter(|_| found.signs.work().is_some());
    let job = of_replay.or_else(|| found.signs.outflow.as_ref().and_then(outflow::job));
    parts.extend(job.map(|job| format!("Job: {job}")));
    parts.join(" ")
}
