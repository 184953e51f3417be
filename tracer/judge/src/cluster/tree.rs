//! Finds each node's upstream, and measures its lag from the primary.

use std::cmp::Reverse;
use std::net::IpAddr;

use evidence::Lsn;
use serde::Serialize;

use super::Node;
use crate::findings::{Cause, Diagnosis, Place, ServerRole, Upstream};
use crate::signs::REAL_BACKLOG;
use crate::signs::outflow::{BEHIND, Kind, Standby};

/// One node's place.
#[derive(Clone, Debug, Default)]
pub struct Position {
    /// What to call it.
    pub name: String,
    pub upstream: Option<usize>,
    /// How that one sees it, while it is connected.
    pub row: Option<Standby>,
    /// A word of `pg_stat_replication`, or `wanted` for one that should be synchronous and does not stream.
    pub sync: Option<&'static str>,
    pub behind_bytes: Option<u64>,
    unreceived_bytes: Option<u64>,
    /// By how much its clock is behind that of the top of its tree.
    pub clock_behind_seconds: f64,
}

/// A server that a node knows of, and that is no node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Peer {
    /// The node that knows of it, as it was given.
    pub of: String,
    /// `upstream` or `standby`.
    pub role: &'static str,
    pub name: Option<String>,
    pub address: Option<String>,
}

pub struct Tree {
    /// One for each node.
    pub positions: Vec<Position>,
    /// Each node with its depth, after its upstream.
    pub order: Vec<(usize, usize)>,
    pub peers: Vec<Peer>,
}

fn lsn(text: Option<&String>) -> Option<Lsn> {
    Lsn::parse(text?)
}

fn received(node: &Node) -> Option<Lsn> {
    let replay = &node.seen()?.summary.figures.replay;
    replay.received_lsn.max(replay.replayed_lsn)
}

/// How well one node's `primary_conninfo` fits another, the worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Not,
    /// Nothing speaks against it, but many hosts have the same port.
    Maybe,
    /// The node is down or silent, and its port is not known.
    Host,
    Both,
    /// Two servers on one host can share a port, but not the directory of their sockets too.
    Socket,
}

fn fit(node: &Node, other: &Node) -> Fit {
    let Some((conninfo, own)) = node.conninfo().zip(node.seen()) else { return Fit::Maybe };
    let (host, server) = (conninfo.host.as_deref().unwrap_or("localhost"), other.seen().map(|it| &it.server));
    let given = other.given.split(":/").next().and_then(|it| it.rsplit('@').next());
    let names = [given, server.and_then(|it| it.host.as_deref()), other.member().map(|it| &**it)];
    let is_it =
        |name: &str| host == name || host.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
    let is_local = host.starts_with(['/', '@'])
        || host == "localhost"
        || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let is_named = !is_local && names.into_iter().flatten().any(is_it);
    let is_beside = is_local && server.is_some_and(|it| it.host == own.server.host);
    let has_socket = server.is_some_and(|it| it.socket_directory.as_deref() == Some(host));
    match server.and_then(|it| it.port) {
        None if is_named => Fit::Host,
        None => Fit::Maybe,
        port if port != conninfo.port.or(Some(5432)) => Fit::Not,
        _ if is_beside && has_socket => Fit::Socket,
        _ if is_named || is_beside || has_socket => Fit::Both,
        _ => Fit::Maybe,
    }
}

impl Tree {
    pub(super) fn of(nodes: &[Node]) -> Self {
        let mut tree = Self { positions: names(nodes), order: Vec::new(), peers: Vec::new() };
        tree.connect(nodes);
        tree.adopt(nodes);
        let mut tops = Vec::from_iter((0..nodes.len()).filter(|it| tree.positions[*it].upstream.is_none()));
        tops.sort_by_key(|it| (!nodes[*it].is_primary(), nodes[*it].seen().is_none()));
        tops.into_iter().for_each(|top| tree.descend(nodes, top, 0));
        tree.find_peers(nodes);
        tree
    }

    /// The node itself, its upstream, and so on.
    pub(super) fn line(&self, node: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(node), |it| self.positions[*it].upstream)
    }

    /// Where the line breaks off, it is the only primary of the node's cluster.
    pub(super) fn primary_of(&self, nodes: &[Node], node: usize) -> Option<usize> {
        let mut others =
            (0..nodes.len()).filter(|it| nodes[*it].is_primary() && nodes[*it].is_kin(&nodes[node]));
        let only = others.next().filter(|_| others.next().is_none());
        self.line(node).find(|it| nodes[*it].is_primary()).or(only)
    }

    fn may_follow(&self, nodes: &[Node], node: usize, upstream: usize) -> bool {
        let is_standby = nodes[node].seen().is_some_and(|it| it.summary.server.role == ServerRole::Standby);
        is_standby
            && (nodes[node].is_kin(&nodes[upstream]) || nodes[upstream].seen().is_none())
            && self.positions[node].upstream.is_none()
            && self.line(upstream).all(|it| it != node)
    }

    /// Pairs the standbys that stream with the walsenders that serve them, the surest pairs first.
    fn connect(&mut self, nodes: &[Node]) {
        let mut pairs = Vec::new();
        for (at, node) in nodes.iter().enumerate().filter(|(_, it)| it.streams()) {
            let Some(seen) = node.seen() else { continue };
            for (above, outflow) in nodes.iter().enumerate().filter_map(|(at, it)| Some((at, it.outflow()?)))
            {
                let serves = |it: &&Standby| it.kind == Kind::Physical && node.goes_by(&it.name);
                for row in outflow.standbys().iter().filter(serves) {
                    let slot = outflow.slots().iter().find(|it| it.pid == Some(row.pid)).map(|it| &it.name);
                    let has_standbys = node.outflow().is_some_and(|it| !it.standbys().is_empty());
                    let replayed = seen.summary.figures.replay.replayed_lsn;
                    let apart = |one: Option<Lsn>, other: Option<Lsn>| {
                        one.zip(other).map_or(u64::MAX, |(a, b)| a.0.abs_diff(b.0))
                    };
                    let distance = apart(lsn(row.flush_lsn.as_ref()), received(node))
                        .saturating_add(apart(lsn(row.replay_lsn.as_ref()), replayed));
                    let has_slot = slot == seen.ending.signs.setup.primary_slot_name.as_ref();
                    pairs.push((
                        (has_slot, fit(node, &nodes[above]), has_standbys, Reverse(distance)),
                        at,
                        above,
                        row,
                    ));
                }
            }
        }
        pairs.sort_by_key(|(certainty, ..)| Reverse(*certainty));
        for (_, node, above, row) in pairs {
            let is_taken =
                self.positions.iter().any(|it| it.upstream == Some(above) && it.row.as_ref() == Some(row));
            if !is_taken && self.may_follow(nodes, node, above) {
                let position = &mut self.positions[node];
                (position.upstream, position.row) = (Some(above), Some(row.clone()));
                position.sync = Some(row.sync_state.word());
            }
        }
    }

    /// Any other standby goes where its `primary_conninfo` leads, or else under the primary of its timeline. But one
    /// that streams from another port, and from none of that primary's walsenders, has an upstream that was not given.
    fn adopt(&mut self, nodes: &[Node]) {
        for (at, node) in nodes.iter().enumerate() {
            let candidates = (0..nodes.len()).filter(|above| self.may_follow(nodes, at, *above));
            let ranked = candidates.filter_map(|above| {
                let (it, fit) = (&nodes[above], fit(node, &nodes[above]));
                let is_well_fed = node.streams() && node.trouble() != Some(Place::Supply);
                let may_serve =
                    fit == Fit::Maybe || !is_well_fed || it.outflow().is_none_or(|it| it.standbys.is_none());
                let rank = (fit.max(Fit::Maybe), it.is_primary(), it.timeline() == node.timeline());
                (fit > Fit::Maybe || it.is_primary() && may_serve).then_some((rank, above))
            });
            let Some((_, above)) = ranked.max() else { continue };
            let names =
                nodes[above].outflow().and_then(|it| it.quorum.as_ref()).map_or(&[][..], |it| &it.names);
            let is_wanted = names.iter().any(|name| name == "*" || node.goes_by(name));
            (self.positions[at].upstream, self.positions[at].sync) =
                (Some(above), is_wanted.then_some("wanted"));
        }
    }

    /// A lag is the sum of queues that are each measured on one host, so the nodes need not be seen at one instant.
    fn descend(&mut self, nodes: &[Node], at: usize, depth: usize) {
        self.order.push((at, depth));
        let (node, primary) = (&nodes[at], self.primary_of(nodes, at).map(|it| &nodes[it]));
        let above = self.positions[at].upstream.map(|it| self.positions[it].clone()).unwrap_or_default();
        if let Some(seen) = node.seen() {
            let (figures, position) = (&seen.summary.figures, &mut self.positions[at]);
            let end = lsn(primary.and_then(|it| it.outflow()?.wal.end_lsn.as_ref()));
            let is_astray = seen.diagnosis.ongoing
                && matches!(seen.diagnosis.cause, Cause::TimelineDiverged | Cause::WrongPrimary);
            let on_the_way =
                position.row.as_ref().and_then(|row| row.unsent_bytes?.checked_add(row.unflushed_bytes?));
            position.unreceived_bytes = match on_the_way.zip(above.unreceived_bytes) {
                _ if node.is_primary() => Some(0),
                _ if is_astray => None,
                Some((here, earlier)) => Some(here.saturating_add(earlier)),
                None => end.zip(received(node)).map(|(end, here)| end.since(here)),
            };
            let unreplayed = received(node).zip(figures.replay.replayed_lsn).map(|(end, at)| end.since(at));
            position.behind_bytes =
                position.unreceived_bytes.zip(unreplayed).map(|(one, other)| one.saturating_add(other));
            let own = figures.lag.clock_ahead_seconds.or(seen.diagnosis.signs.stream.clock_ahead);
            position.clock_behind_seconds =
                above.clock_behind_seconds + own.filter(|_| depth > 0).unwrap_or(0.0);
        }
        for below in 0..nodes.len() {
            if self.positions[below].upstream == Some(at) {
                self.descend(nodes, below, depth + 1);
            }
        }
    }

    fn find_peers(&mut self, nodes: &[Node]) {
        for (at, node) in nodes.iter().enumerate() {
            let peer = |role, name, address| Peer { of: node.given.clone(), role, name, address };
            let address = node.seen().and_then(|it| it.summary.server.upstream.clone());
            let is_top = self.positions[at].upstream.is_none();
            self.peers.extend(address.filter(|_| is_top).map(|it| peer("upstream", None, Some(it))));
            for row in node.outflow().iter().flat_map(|it| it.standbys()).filter(|it| it.replay_lsn.is_some())
            {
                let is_node = |(it, other): (&Position, &Node)| match &it.row {
                    Some(own) => own == row && it.upstream == Some(at),
                    None => other.seen().is_none() && other.goes_by(&row.name),
                };
                if !self.positions.iter().zip(nodes).any(is_node) {
                    self.peers.push(peer("standby", Some(row.name.clone()), row.address.clone()));
                }
            }
        }
    }

    /// Puts the lag from the primary in each standby's findings. One that took itself to be well may then not be.
    pub(super) fn tell_lags(&self, nodes: &mut [Node]) {
        for &(at, _) in &self.order {
            let position = &self.positions[at];
            let is_relayed = position.upstream.is_some_and(|it| {
                !nodes[it].is_primary() && self.positions[it].unreceived_bytes >= Some(REAL_BACKLOG)
            });
            // The upstream knows how long its WAL has waited to leave. The standby may have heard nothing of that WAL.
            let overdue = position
                .row
                .as_ref()
                .filter(|it| it.unsent_bytes > Some(0) && it.behind_seconds >= BEHIND)
                .map(|it| it.behind_seconds);
            let has_source = self.line(at).skip(1).any(|it| nodes[it].trouble().is_some());
            let (Ok(seen), Some(unreceived)) = (&mut nodes[at].findings, position.unreceived_bytes) else {
                continue;
            };
            if seen.server.primary {
                continue;
            }
            let lag = &mut seen.summary.figures.lag;
            (lag.behind_bytes, lag.unreceived_bytes) = (position.behind_bytes, Some(unreceived));
            if (is_relayed && has_source || overdue.is_some())
                && !(seen.diagnosis.is_lagging() && seen.diagnosis.ongoing)
            {
                (lag.upstream, lag.seconds) =
                    (Upstream::Ahead(unreceived), lag.seconds.filter(|it| *it > 0.0));
                let mut signs = seen.ending.signs.clone();
                (signs.lag, signs.stream.unannounced) = (lag.clone(), overdue.is_none());
                signs.stream.overdue = overdue.unwrap_or(signs.stream.overdue);
                seen.diagnosis =
                    Diagnosis { seconds: seen.diagnosis.seconds, ..crate::diagnosis::diagnose(signs) };
            }
        }
    }
}

/// A manager's name comes first. Nodes that would share a name also get their host, or else their number.
fn names(nodes: &[Node]) -> Vec<Position> {
    let plain = |node: &Node| node.member().unwrap_or(&node.given).clone();
    let hosted = |node: &Node| Some(format!("{}:{}", node.seen()?.server.host.as_ref()?, plain(node)));
    let position = |(at, node): (usize, &Node)| {
        let is_own = |name: &dyn Fn(&Node) -> Option<String>| {
            nodes.iter().filter(|it| name(it) == name(node)).count() == 1
        };
        let name = match hosted(node) {
            _ if is_own(&|it| Some(plain(it))) => plain(node),
            Some(name) if is_own(&hosted) => name,
            _ => format!("{}#{}", plain(node), at + 1),
        };
        Position { name, ..Position::default() }
    };
    nodes.iter().enumerate().map(position).collect()
}
