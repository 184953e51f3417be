//! Makes the fadvise calls, and gives each its class.

use super::input::Use;
use super::model::Model;
use super::prediction::Classes;
use super::table::Slot;
use super::variants::{ON, Variants};
use super::window::Reference;
use crate::findings::Class;
use crate::jobs::Cost;

/// What the records that are not yet replayed do with a block.
#[derive(Clone, Copy, Default)]
pub(super) struct Earlier {
    /// The oldest use that gives the block a buffer. It decides whether the block is read.
    loader: Option<Use>,
    /// Whether a call for it is waiting.
    waiting: bool,
}

impl Model {
    pub(super) fn earlier(&self, slot: Slot) -> Earlier {
        self.window.references_to(slot).fold(Earlier::default(), |later, reference| Earlier {
            loader: Some(reference.usage).filter(|&usage| usage != Use::Ignored).or(later.loader),
            waiting: later.waiting || reference.called.has(ON),
        })
    }

    /// For the latest reference.
    pub(super) fn call(&mut self, variants: Variants, Earlier { loader, waiting }: Earlier) {
        let reference = self.window.latest_reference();
        let class = match loader {
            Some(Use::Image) => Some(Class::FpiCovered),
            Some(Use::Init) => Some(Class::InitCovered),
            _ if waiting => Some(Class::Repeat),
            // Only the records that follow can tell.
            None if reference.usage == Use::Ignored => None,
            _ => Some(Class::Used),
        };
        let fetched = self.storage.prefetch(reference.file, reference.slot, variants);
        (reference.called, reference.fetched, reference.class) = (variants, fetched, class);
        let reference = *reference;
        if let Some(class) = class {
            self.decide(&reference, class);
        }
        if variants.has(ON) {
            self.tally.counters.prefetch += 1;
            self.storage.reads.uncached.on += u64::from(!waiting);
            self.ahead.calls_left -= 1;
            self.tally.claimed.add(reference.cost());
        }
    }

    /// Replay has reached a hint without an image. Its call is used only if a record close behind needs the block.
    #[inline(never)]
    pub(super) fn ignore(&mut self, place: u8) {
        let hint = *self.window.get(place);
        if hint.called.0 != 0 && hint.class.is_none() {
            let class = match self.earlier(hint.slot).loader {
                Some(Use::Change | Use::Checked) => Class::Used,
                Some(Use::Image) => Class::FpiCovered,
                Some(Use::Init) => Class::InitCovered,
                _ => Class::Unused,
            };
            self.decide(&hint, class);
        }
    }

    /// Counts the calls for one reference.
    fn decide(&mut self, reference: &Reference, class: Class) {
        let figures = &mut self.storage.files[reference.file].figures;
        if reference.called.has(ON) {
            self.tally.classes.add(class, 1);
            figures.classes.add(class, 1);
        }
        let read = u64::from(reference.fetched.has(ON));
        if class == Class::Used {
            self.tally.used_reads += read;
        } else {
            figures.wasted_reads += read;
            reference.fetched.for_each(|variant| self.tally.wasted_reads[variant] += 1);
        }
    }
}

impl Reference {
    /// That of its call, as far as it was known when the call was made.
    #[inline]
    pub(super) fn cost(&self) -> Cost {
        let (read, is_wasted) = (self.fetched.has(ON), self.class.is_some_and(|class| class != Class::Used));
        Cost { disk_reads: read.into(), wasted_reads: (read && is_wasted).into(), ..Cost::NOTHING }
    }
}

impl Classes {
    pub(super) fn add(&mut self, class: Class, calls: u64) {
        self.total += calls;
        *match class {
            Class::Used => &mut self.used,
            Class::FpiCovered => &mut self.fpi_covered,
            Class::InitCovered => &mut self.init_covered,
            Class::Repeat => &mut self.repeat,
            _ => &mut self.unused,
        } += calls;
    }
}
