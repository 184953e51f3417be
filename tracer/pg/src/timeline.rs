//! Says which timeline each part of the WAL is on.

use crate::Lsn;

/// A timeline and its ancestors, oldest first, each with the place where it begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage(Vec<(u32, Lsn)>);

impl Lineage {
    /// For want of a history file: each timeline takes over where its first segment begins.
    pub fn guessed(firsts: impl IntoIterator<Item = (u32, Lsn)>) -> Self {
        let mut lineage: Vec<(u32, Lsn)> = Vec::new();
        for (timeline, first) in firsts {
            lineage.retain(|&(_, begins)| begins < first);
            lineage.push((timeline, first));
        }
        Self(lineage)
    }

    pub fn only(timeline: u32) -> Self {
        Self(vec![(timeline, Lsn(0))])
    }

    /// Reads the history file of `timeline`. Each of its lines has an ancestor, where that ended, and why.
    pub fn parse(timeline: u32, text: &str) -> Result<Self, String> {
        let (mut lineage, mut begins) = (Vec::<(u32, Lsn)>::new(), Lsn(0));
        for (number, line) in (1..).zip(text.lines()) {
            let mut words = line.split_whitespace();
            let Some(first) = words.next().filter(|word| !word.starts_with('#')) else { continue };
            let entry = first.parse::<u32>().ok().zip(words.next().and_then(Lsn::parse));
            let (ancestor, ends) =
                entry.ok_or_else(|| format!("line {number} is not a timeline and an LSN"))?;
            let after = lineage.last().map_or(0, |last| last.0);
            if after >= ancestor || ancestor >= timeline {
                return Err(format!("line {number} has a timeline out of order"));
            }
            lineage.push((ancestor, std::mem::replace(&mut begins, ends)));
        }
        if lineage.is_empty() {
            return Err("it names no earlier timeline".to_owned());
        }
        lineage.push((timeline, begins));
        Ok(Self(lineage))
    }

    /// That of the segment that holds `lsn`. A new timeline begins with a copy of the old one's part of the segment.
    pub fn timeline_at(&self, lsn: Lsn, segment_bytes: u32) -> u32 {
        let segment = |lsn: Lsn| lsn.0 / u64::from(segment_bytes);
        let begun = self.0.iter().rfind(|(_, begins)| segment(*begins) <= segment(lsn));
        begun.or(self.0.first()).map_or(1, |(timeline, _)| *timeline)
    }

    /// Each timeline, and where it begins.
    pub fn timelines(&self) -> impl Iterator<Item = (u32, Lsn)> {
        self.0.iter().copied()
    }

    /// Where it leaves an ancestor.
    pub fn leaves(&self, ancestor: u32) -> Option<Lsn> {
        self.0.windows(2).find(|pair| pair[0].0 == ancestor).map(|pair| pair[1].1)
    }

    pub fn newest(&self) -> u32 {
        self.0.last().map_or(1, |(timeline, _)| *timeline)
    }
}
