//! Keeps the decoder in step with the pages that the startup process reads.

use pg::wal::decoder::{Decoder, Growth};
use pg::wal::fault::{Cause, Fault};
use pg::wal::page::Layout;
use pg::wal::reader::{Reader, Segments};

use super::look_back;
use super::records::{Observations, Observed};
use crate::{Evidence, Fact, Lsn, Observation, Settings, Sizes, WalPage};

/// Bounds the WAL that one start reads, whatever `wal_decode_buffer_size` is. Replay is at most 4,000 block
/// references behind, which is half of this in full images.
const MAX_LOOK_BACK_BYTES: u64 = 64 << 20;
/// A jump forward of up to this, or of one look-back, is decoded. After a longer one, starting anew is
/// cheaper.
const CATCH_UP_BYTES: u64 = 4 << 20;

/// Turns the startup process's reads of WAL into the block references and the transactions that it found there.
pub struct Follower {
    layout: Layout,
    look_back: u64,
    reader: Reader,
    /// The last page that may be read. Those before it are finished.
    batch_end: Option<Lsn>,
    run: Option<Run>,
    /// Whether the WAL has been reported missing.
    missing: bool,
    /// The segment that failed in this batch, and is not tried again in it.
    failed_segment: Option<WalPage>,
    /// A page that was not written when a run should have begun there.
    unwritten: Option<Lsn>,
}

/// The decoding since a [`Fact::WalStart`].
struct Run {
    timeline: u32,
    start: Lsn,
    decoder: Decoder,
    told: Observed,
}

/// What a read means for a run.
enum Step {
    /// The page has nothing new.
    Stay,
    Advance,
    Restart,
}

impl Follower {
    pub fn new(sizes: Sizes) -> Self {
        let layout = Layout(sizes);
        Self {
            layout,
            look_back: Settings::DEFAULT_DECODE_BUFFER.into(),
            reader: Reader::new(layout),
            batch_end: None,
            run: None,
            missing: false,
            failed_segment: None,
            unwritten: None,
        }
    }

    /// Sets how far before a first page decoding starts: the server's `wal_decode_buffer_size`.
    pub fn set_look_back(&mut self, bytes: u32) {
        self.look_back = u64::from(bytes).min(MAX_LOOK_BACK_BYTES);
    }

    /// Says that the startup process has by now read up to `last`. Pages up to that one may be read together,
    /// and any that were read before this call are read again.
    pub fn begin_batch(&mut self, last: WalPage) {
        self.batch_end = Some(last.lsn);
        self.refresh();
    }

    /// Says that the startup process read `page`. Emits the references of the records that end in or before
    /// it and have not been emitted since the last [`Fact::WalStart`].
    pub fn follow(
        &mut self,
        page: WalPage,
        segments: &mut impl Segments,
        emit: &mut impl FnMut(Observation),
    ) {
        if !self.layout.0.plausible() || self.layout.next_segment(page.lsn).0 == u64::MAX {
            return self.lose(&Fault { page, cause: Cause::OtherSizes }, emit);
        }
        let page = WalPage { lsn: self.layout.page_of(page.lsn), ..page };
        if self.batch_end.is_none_or(|end| end < page.lsn) {
            self.refresh();
        }
        let mut floor = Lsn(0);
        match self.step(page) {
            Step::Stay => return,
            Step::Restart => self.run = None,
            Step::Advance => {
                let Err(fault) = self.advance(page, page.lsn, segments, emit) else { return };
                self.lose(&fault, emit);
                floor = self.layout.next_page(fault.page.lsn);
            }
        }
        let segment = WalPage { lsn: self.layout.segment_of(page.lsn), ..page };
        if self.failed_segment != Some(segment)
            && let Err(fault) = self.start(page, floor, segments, emit)
        {
            self.lose(&fault, emit);
            self.failed_segment = (!fault.may_be_end()).then_some(segment);
        }
    }

    fn refresh(&mut self) {
        self.reader.forget();
        self.failed_segment = None;
    }

    fn step(&self, page: WalPage) -> Step {
        let Some(Run { timeline, start, decoder, .. }) = &self.run else { return Step::Restart };
        // To enter a segment in the middle, the server first checks the header of its first page.
        let enters = |middle: Lsn| page.lsn < middle && page.lsn == self.layout.segment_of(middle);
        if page.timeline != *timeline {
            if enters(decoder.record_page()) { Step::Stay } else { Step::Restart }
        } else if page.lsn < decoder.page() {
            if page.lsn >= *start || enters(*start) { Step::Stay } else { Step::Restart }
        } else if page.lsn.since(decoder.page()) <= self.look_back.max(CATCH_UP_BYTES) {
            Step::Advance
        } else {
            Step::Restart
        }
    }

    /// Begins a run one look-back before `page`, but not before `floor`, and decodes up to `page`.
    fn start(
        &mut self,
        page: WalPage,
        mut floor: Lsn,
        segments: &mut impl Segments,
        emit: &mut impl FnMut(Observation),
    ) -> Result<(), Fault> {
        match self.reader.page(page, page.lsn, segments) {
            Ok(_) => {}
            // The server may be at the end of the WAL, unless it has since gone further.
            Err(fault) if fault.may_be_end() && self.unwritten.is_none_or(|before| page.lsn <= before) => {
                self.unwritten = Some(page.lsn);
                return Ok(());
            }
            Err(fault) => return Err(fault),
        }
        self.unwritten = None;
        for stretch in look_back::stretches(page, self.look_back, self.layout, &mut self.reader, segments) {
            let on_timeline = |lsn| WalPage { timeline: stretch.timeline, lsn };
            floor = floor.max(stretch.first);
            while floor <= stretch.last {
                if self.run.is_none() && self.reader.page(on_timeline(floor), stretch.last, segments).is_ok()
                {
                    self.begin_run(on_timeline(floor), emit);
                }
                match self.advance(on_timeline(stretch.last), page.lsn, segments, emit) {
                    Ok(()) if self.run.is_some() => break,
                    Ok(()) => {}
                    Err(fault) if fault.page == page => return Err(fault),
                    Err(fault) => (self.run, floor) = (None, floor.max(fault.page.lsn)),
                }
                floor = self.layout.next_page(floor);
            }
        }
        Ok(())
    }

    /// Takes back that WAL is missing, if that was said.
    pub fn miss_nothing(&mut self, emit: &mut impl FnMut(Observation)) {
        if std::mem::take(&mut self.missing) {
            emit(Fact::Missing { evidence: Evidence::Wal, reason: None }.into());
        }
    }

    fn begin_run(&mut self, first: WalPage, emit: &mut impl FnMut(Observation)) {
        self.miss_nothing(emit);
        emit(Fact::WalStart { lsn: first.lsn }.into());
        let decoder = Decoder::new(first.lsn, self.layout);
        self.run =
            Some(Run { timeline: first.timeline, start: first.lsn, decoder, told: Observed::default() });
    }

    /// Decodes the run up to `last`, while the startup process is at the page `tail`.
    fn advance(
        &mut self,
        last: WalPage,
        tail: Lsn,
        segments: &mut impl Segments,
        emit: &mut impl FnMut(Observation),
    ) -> Result<(), Fault> {
        let Some(Run { timeline, decoder, told, .. }) = &mut self.run else { return Ok(()) };
        *timeline = last.timeline;
        let readable = self.batch_end.map_or(tail, |end| end.max(tail));
        let mut retried = false;
        while decoder.page() <= last.lsn {
            let page = WalPage { lsn: decoder.page(), ..last };
            let growth = if page.lsn < tail { Growth::Finished } else { Growth::Growing };
            let decoded = self.reader.page(page, readable, segments).and_then(|bytes| {
                let mut observations = Observations { version: bytes.header.version(), told, emit };
                decoder
                    .decode(&bytes, growth, &mut observations)
                    .map_err(|_| Fault { page, cause: Cause::InvalidRecord })
            });
            let fault = match decoded {
                Ok(()) if growth == Growth::Growing => break,
                Ok(()) => continue,
                Err(fault) if fault.may_be_end() => fault,
                Err(fault) => return Err(fault),
            };
            // What was read earlier may have been written anew since, so one more try reads all of it again.
            let retry = !retried && matches!(fault.cause, Cause::InvalidRecord) && decoder.rewind();
            if retry || !retried && growth == Growth::Finished {
                retried = true;
                self.reader.forget();
            } else if growth == Growth::Growing {
                break;
            } else {
                return Err(fault);
            }
        }
        Ok(())
    }

    fn lose(&mut self, fault: &Fault, emit: &mut impl FnMut(Observation)) {
        self.run = None;
        if !std::mem::replace(&mut self.missing, true) {
            emit(
                Fact::Missing { evidence: Evidence::Wal, reason: Some(fault.reason(&self.layout.0)) }.into(),
            );
        }
    }
}
