//! Several servers' reports as one. Serialised, it is the `cluster` of `docs/json.md`: names stay.

use evidence::units::timestamp;
use evidence::{Clock, Time};
use judge::cluster::{self, Link, Node, Peer};
use serde::Serialize;

use crate::{Advice, Cause, Note, Report, ServerRole, Topic};

#[derive(Serialize)]
pub struct Cluster {
    pub version: &'static str,
    pub headline: String,
    pub diagnosis: Root,
    pub chain: Vec<Link>,
    /// That of the root.
    pub advice: Vec<Advice>,
    /// Each node after its upstream.
    pub tree: Vec<Row>,
    /// The servers that the nodes know of, and that were not given.
    pub peers: Vec<Peer>,
    /// By the clock of the primary.
    pub timeline: Vec<Noted>,
    pub nodes: Vec<Member>,
}

#[derive(Serialize)]
pub struct Root {
    pub cause: &'static str,
    pub node: Option<String>,
}

#[derive(Serialize)]
pub struct Row {
    /// Its place in `nodes`.
    #[serde(skip)]
    pub at: usize,
    pub node: String,
    pub name: String,
    pub upstream: Option<String>,
    #[serde(skip)]
    pub depth: usize,
    /// `None` for one that is down, or that did not answer.
    pub role: Option<ServerRole>,
    pub sync: Option<&'static str>,
    pub behind_bytes: Option<u64>,
    pub promotion_seconds: Option<f64>,
    pub cause: Cause,
}

#[derive(Serialize)]
pub struct Noted {
    pub node: String,
    #[serde(skip)]
    pub name: String,
    #[serde(flatten)]
    pub note: Note,
}

#[derive(Serialize)]
pub struct Member {
    pub node: String,
    #[serde(flatten)]
    pub report: Option<Report>,
    #[serde(flatten)]
    pub silence: Option<Silence>,
}

/// What stands in for the report of a node that gave none.
#[derive(Serialize)]
pub struct Silence {
    pub error: String,
    diagnosis: Root,
}

impl Cluster {
    pub fn of(mut nodes: Vec<Node>) -> Self {
        let (tree, chain) = cluster::join(&mut nodes);
        let runs = Vec::from_iter(nodes.iter().map(Node::runs));
        let nodes = Vec::from_iter(nodes.into_iter().map(|Node { given, findings }| {
            let unknown = Root { cause: Cause::Unknown.word(), node: Some(given.clone()) };
            let silence =
                findings.as_ref().err().map(|error| Silence { error: error.clone(), diagnosis: unknown });
            Member { node: given, report: findings.ok().map(Report::of), silence }
        }));
        let row = |&(at, depth): &(usize, usize)| {
            let (position, report) = (&tree.positions[at], nodes[at].report.as_ref());
            let running = report.filter(|_| runs[at]);
            Row {
                at,
                node: nodes[at].node.clone(),
                name: position.name.clone(),
                upstream: position.upstream.map(|above| nodes[above].node.clone()),
                depth,
                role: running.map(|it| it.server.role),
                sync: position.sync,
                behind_bytes: running.and_then(|it| it.figures.lag.behind_bytes),
                promotion_seconds: running.and_then(|it| it.figures.replay.promotion_seconds),
                cause: report.map_or(Cause::Unknown, |it| it.diagnosis.cause),
            }
        };
        let mut timeline = Vec::new();
        for (member, position) in nodes.iter().zip(&tree.positions) {
            for note in member.report.iter().flat_map(|it| &it.timeline) {
                let at = Time(note.at.0.saturating_add_signed((position.clock_behind_seconds * 1e9) as i64));
                let note = Note { at, time: timestamp(at, Clock::Utc, 3), ..note.clone() };
                timeline.push(Noted { node: member.node.clone(), name: position.name.clone(), note });
            }
        }
        timeline.sort_by_key(|it| it.note.at);
        let root = chain.links.last();
        let advice = match (chain.remedy, root.and_then(|it| nodes[it.at].report.as_ref())) {
            (Some(text), _) => {
                vec![Advice { topic: Topic::Limit, text: text.to_owned(), commands: Vec::new() }]
            }
            (None, report) => report.map(Report::remedy).unwrap_or_default(),
        };
        Self {
            version: env!("CARGO_PKG_VERSION"),
            headline: chain.headline,
            diagnosis: Root {
                cause: root.map_or(Cause::None.word(), |it| it.cause),
                node: root.map(|it| it.node.clone()),
            },
            advice,
            tree: tree.order.iter().map(row).collect(),
            peers: tree.peers,
            chain: chain.links,
            timeline,
            nodes,
        }
    }

    /// What to call the node at this place in `nodes`.
    pub fn name(&self, at: usize) -> &str {
        self.tree.iter().find(|row| row.at == at).map_or("", |row| &row.name)
    }
}

impl Report {
    /// The advice on the cause: the first way to the end, if there are several.
    fn remedy(&self) -> Vec<Advice> {
        let is_prefetch = matches!(self.diagnosis.cause, Cause::PrefetchWaste | Cause::DoubleFetch);
        let (topic, most) = if is_prefetch { (Topic::Fix, 1) } else { (Topic::Limit, usize::MAX) };
        self.advice.iter().filter(|it| it.topic == topic).take(most).cloned().collect()
    }
}
