//! Joins the findings of several servers, and follows the worst trouble from one to the next.
//!
//! `tree` finds who streams from whom and how far each is from the primary, and `chain` finds the root cause. Neither
//! compares the clocks of two hosts.

mod chain;
mod tree;

use evidence::{Conninfo, Walreceiver};

pub use self::chain::{Chain, Link};
pub use self::tree::{Peer, Position, Tree};
use crate::findings::{Findings, Place};
use crate::signs::outflow::Outflow;

pub struct Node {
    /// As the user gave it.
    pub given: String,
    /// Or why there are none.
    pub findings: Result<Findings, String>,
}

impl Node {
    fn seen(&self) -> Option<&Findings> {
        self.findings.as_ref().ok()
    }

    fn system(&self) -> Option<u64> {
        self.seen()?.server.system_identifier
    }

    fn is_kin(&self, other: &Self) -> bool {
        self.system().is_some() && self.system() == other.system()
    }

    fn timeline(&self) -> Option<u32> {
        self.seen()?.summary.server.timeline
    }

    fn streams(&self) -> bool {
        self.runs()
            && self.seen().is_some_and(|it| it.summary.figures.walreceiver == Some(Walreceiver::Streaming))
    }

    /// Whether it ran at the end.
    pub fn runs(&self) -> bool {
        self.seen().is_some_and(|it| !it.ending.signs.down && it.ending.signs.exit.is_none())
    }

    fn is_primary(&self) -> bool {
        self.runs() && self.seen().is_some_and(|it| it.server.primary)
    }

    fn outflow(&self) -> Option<&Outflow> {
        self.seen()?.summary.figures.primary.as_ref()
    }

    fn conninfo(&self) -> Option<&Conninfo> {
        self.seen()?.ending.signs.setup.conninfo.as_ref()
    }

    /// What its manager calls it.
    pub fn member(&self) -> Option<&String> {
        self.seen()?.server.manager.as_ref()?.name.as_ref()
    }

    /// Whether its upstream knows it by this `application_name`.
    fn goes_by(&self, name: &str) -> bool {
        let Some(seen) = self.seen() else { return self.given.split(':').next() == Some(name) };
        let own = self.conninfo().and_then(|it| it.application_name.as_ref());
        let own =
            own.or(self.member()).or(seen.server.cluster_name.as_ref()).map_or("walreceiver", String::as_str);
        // The server keeps only so much of a name.
        own.get(..63).unwrap_or(own).eq_ignore_ascii_case(name)
    }

    /// Where its trouble lies, or lay.
    fn trouble(&self) -> Option<Place> {
        self.seen().filter(|it| it.diagnosis.is_lagging())?.diagnosis.place
    }
}

/// It also gives each standby its lag from the primary, which that standby cannot know by itself.
pub fn join(nodes: &mut [Node]) -> (Tree, Chain) {
    let tree = Tree::of(nodes);
    tree.tell_lags(nodes);
    let chain = Chain::of(nodes, &tree);
    (tree, chain)
}
