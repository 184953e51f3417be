//! Does with a source's observations what `fadvise-trace report` does.

use std::hint::black_box;
use std::ops::ControlFlow;

use evidence::{Fact, Observation, SECOND, Time};
use judge::{Analyzer, Options};
use report::Report;
use report::render::html::{self, History};
use report::render::text::{self, Style};
use report::render::{json, markdown};

/// Stands for the command line: the bits of an input's first byte.
#[derive(Clone, Copy)]
pub(super) struct Flags(pub u8);

impl Flags {
    pub(super) const HTML: u8 = 1;
    pub(super) const FROM: u8 = 2;
    pub(super) const TO: u8 = 4;
    pub(super) const WAL_DIR: u8 = 8;

    pub(super) fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }
}

pub(super) struct Reporter {
    flags: Flags,
    analyzer: Option<Analyzer>,
    history: History,
}

impl Reporter {
    pub(super) fn new(flags: Flags) -> Self {
        Self { flags, analyzer: None, history: History::default() }
    }

    pub(super) fn observe(&mut self, observation: &Observation) -> ControlFlow<()> {
        if let Some(analyzer) = &mut self.analyzer {
            return analyzer.observe(observation, &mut self.history);
        }
        let Observation::Fact(fact) = observation else { panic!("{observation:?} comes before the start") };
        let Fact::Start(start) = &**fact else { panic!("{fact:?} comes before the start") };
        let bound = |flag, nanos| -> Option<Time> { self.flags.has(flag).then(|| start.at.plus(nanos)) };
        let options = Options {
            interval: self.flags.has(Flags::HTML).then_some(History::INTERVAL),
            from: bound(Flags::FROM, SECOND / 1000),
            to: bound(Flags::TO, SECOND),
        };
        self.analyzer = Some(Analyzer::new(start, options));
        ControlFlow::Continue(())
    }

    pub(super) fn render(self) -> Option<()> {
        let report = self.analyzer?.findings().map(Report::of)?;
        if self.flags.has(Flags::HTML) {
            black_box(html::document(&report, self.history));
        } else {
            let text = text::summary(&report, Style { colour: false, timeline: true, verbose: false });
            assert!(!text.contains('\x1b'), "an escape code reaches the terminal: {text:?}");
            black_box((json::summary(&report), markdown::document(&report)));
        }
        Some(())
    }
}
