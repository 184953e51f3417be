//! The labelled sections that a summary, a prediction and a comparison are made of. Nothing in them is escaped yet.

use super::tables::Table;
use crate::Advice;

/// Those up to `Timeline` are in the order of their claim on one screen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[rustfmt::skip]
pub(super) enum Label {
    /// The paragraph that follows the headline.
    Lead, Evidence, Progress, Incidents, Fix, Why, Missing, Action, Change, Job, Standbys, Commits, Kept, Slots, Where, Prevent, Prefetch, Enough, Undo, Lag, Calls, Primary, Pattern, Disk,
    Timeline,
    Verdict, Records, Time, Latency, Names, Spells,
    // Of a prediction.
    Cost, Gaps, Unread, Jobs, WhatIf, Assumed, Notes, Source, Clusters, Failed, Next,
    // Of a cluster.
    Nodes, Unseen,
    // Of a comparison.
    Warning, Differs, Figures, Before, After,
}

impl Label {
    /// For a terminal's margin.
    pub(super) fn word(self) -> String {
        match self {
            Self::WhatIf => "What if".to_owned(),
            Self::Incidents => "List".to_owned(),
            _ => format!("{self:?}"),
        }
    }

    /// For a document.
    pub(super) fn heading(self) -> String {
        String::from(match self {
            Self::Verdict => "Verdict on prefetch",
            Self::Change => "Before and after",
            Self::Where => "Relations",
            Self::Records => "WAL records",
            Self::Missing => "Not measured",
            Self::Primary => "Risk to the primary",
            Self::Spells => "Where the lag lay",
            _ => return self.word(),
        })
    }
}

pub(super) struct Section {
    pub label: Label,
    pub blocks: Vec<Block>,
}

pub(super) enum Block {
    Text(String),
    /// To be copied, so never wrapped.
    Command(String),
    Table(Table),
}

/// Leaves out those that have nothing to say.
pub(super) fn labelled(sections: impl IntoIterator<Item = (Label, Vec<Block>)>) -> Vec<Section> {
    sections
        .into_iter()
        .filter(|it| !it.1.is_empty())
        .map(|(label, blocks)| Section { label, blocks })
        .collect()
}

pub(super) fn texts(texts: impl IntoIterator<Item = String>) -> Vec<Block> {
    texts.into_iter().map(Block::Text).collect()
}

pub(super) fn table(table: Option<Table>) -> Vec<Block> {
    Vec::from_iter(table.map(Block::Table))
}

pub(super) fn joined(one: Vec<Block>, other: Vec<Block>) -> Vec<Block> {
    one.into_iter().chain(other).collect()
}

pub(super) fn advised(advice: &Advice) -> Vec<Block> {
    joined(texts([advice.text.clone()]), advice.commands.iter().cloned().map(Block::Command).collect())
}
