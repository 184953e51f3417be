//! Gives the findings on the last minutes before any moment. Going on a little costs only what is new.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use anyhow::Result;
use evidence::recording::header::Header;
use evidence::recording::reader::Reader;
use evidence::{Observation, SECOND, Time};
use judge::findings::Findings;
use judge::{Analyzer, Options};
use report::render::html::History;

use super::Tape;

/// An analysis begins this long before its moment, and begins anew once it has twice that.
const WINDOW: u64 = 60 * SECOND;
/// Bounds the time of that, at about a tenth of a second. A busy replay gets a shorter window.
const MOST_BYTES: u64 = 12 << 20;
/// An older chunk does not show how things stand.
const STALE: u64 = 3 * SECOND;

type Each = Box<dyn FnMut(&Observation) -> ControlFlow<()>>;

pub(crate) struct Player {
    pub tape: Tape,
    run: Option<Run>,
}

struct Run {
    reader: Reader<Each>,
    results: Rc<RefCell<(Option<Analyzer>, History)>>,
    from: Time,
    /// The last chunk that was read.
    latest: Option<Header>,
}

impl Run {
    fn new(from: Time) -> Result<Self> {
        let results = Rc::new(RefCell::new((None::<Analyzer>, History::default())));
        let shared = Rc::clone(&results);
        let each = move |observation: &Observation| {
            let (analyzer, history) = &mut *shared.borrow_mut();
            Analyzer::follow(
                analyzer,
                Options { interval: Some(History::INTERVAL), ..Options::default() },
                observation,
                history,
            )
        };
        Ok(Self { reader: Reader::new(None, Box::new(each) as Each)?, results, from, latest: None })
    }

    fn go_on(&mut self, tape: &mut Tape, to: Time) -> Result<Option<Findings>> {
        let (from, most_bytes) = self.latest.map_or((self.from, MOST_BYTES), |it| (it.last, u64::MAX));
        let chunks = tape.between(from, to, most_bytes)?;
        let read = chunks.iter().position(|it| Some(it.header) == self.latest).map_or(0, |at| at + 1);
        for chunk in chunks.into_iter().skip(read) {
            self.latest = Some(chunk.header);
            _ = self.reader.take(chunk);
        }
        self.reader.flush();
        let is_fresh = self.latest.is_some_and(|it| to.since(it.last) <= STALE);
        Ok(self.results.borrow().0.as_ref().filter(|_| is_fresh).and_then(Analyzer::present))
    }
}

impl Player {
    pub(crate) fn new(tape: Tape) -> Self {
        Self { tape, run: None }
    }

    /// `None` if nothing was recorded just then. They never hold more than one incident.
    pub(crate) fn findings(&mut self, at: Time) -> Result<Option<Findings>> {
        let goes_on = |run: &Run| {
            at.since(run.from) <= 2 * WINDOW
                && run.latest.is_some_and(|it| it.last <= at && at.since(it.last) <= STALE)
        };
        let run = self
            .run
            .take()
            .filter(goes_on)
            .map_or_else(|| Run::new(Time(at.0.saturating_sub(WINDOW))), Ok)?;
        let findings = self.run.insert(run).go_on(&mut self.tape, at)?;
        match findings.as_ref().map(|it| &it.incidents[..]) {
            Some([.., earlier, _]) => {
                self.run.insert(Run::new(earlier.to.plus(judge::incidents::CALM))?).go_on(&mut self.tape, at)
            }
            _ => Ok(findings),
        }
    }

    /// What the charts need of the same span.
    pub(crate) fn history(&self) -> Option<std::cell::Ref<'_, History>> {
        Some(std::cell::Ref::map(self.run.as_ref()?.results.borrow(), |(_, history)| history))
    }
}
