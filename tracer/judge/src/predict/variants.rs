//! The standbys that are modelled side by side, and what each of them holds of one block.

/// Indexes whatever there is one of for each standby.
pub(super) type Variant = usize;

/// The standby as it was given, with prefetch on.
pub(super) const ON: Variant = 0;
pub(super) const OFF: Variant = 1;
/// With slightly less and slightly more shared buffers, to find a cliff.
pub(super) const SMALLER: Variant = 2;
pub(super) const LARGER: Variant = 3;
/// With much more.
pub(super) const MORE: Variant = 4;
/// With the proposed patch. It has a page cache of its own, and the shared buffers of [`ON`].
pub(super) const PATCHED: Variant = 5;

/// The variants that have shared buffers of their own.
pub(super) const POOLS: usize = 5;
pub(super) const VARIANTS: usize = 6;

/// Each variant has so many bits in a set, and each pool as many in a [`State`].
const STRIDE: usize = 4;

/// A set of variants. Each has the lowest of its bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Variants(pub u32);

impl Variants {
    pub(super) const POOLS: Self = Self(0x1_1111);
    pub(super) const ALL: Self = Self(0x11_1111);

    pub(super) fn of(variant: Variant) -> Self {
        Self::only_if(true, variant)
    }

    pub(super) fn only_if(holds: bool, variant: Variant) -> Self {
        Self(u32::from(holds) << (STRIDE * variant))
    }

    pub(super) fn has(self, variant: Variant) -> bool {
        self.0 & Self::of(variant).0 != 0
    }

    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// The variants that use these pools.
    pub(super) fn and_patched(self) -> Self {
        Self(self.0 | Self::only_if(self.has(ON), PATCHED).0)
    }
}

#[expect(clippy::copy_iterator, reason = "a set is one word, and each loop takes its own copy")]
impl Iterator for Variants {
    type Item = Variant;

    #[inline]
    fn next(&mut self) -> Option<Variant> {
        let variant = (self.0 != 0).then(|| self.0.trailing_zeros() as Variant / STRIDE)?;
        self.0 &= self.0 - 1;
        Some(variant)
    }
}

/// What one pool has of a block: no buffer, or one more than the buffer's usage count, which ends at 5.
pub(super) mod buffer {
    pub(crate) const ABSENT: u32 = 0;
    pub(crate) const UNUSED: u32 = 1;
    pub(crate) const NEW: u32 = 2;
    /// The buffer was dropped, but the clock still lists it.
    pub(crate) const STALE: u32 = 7;
}

/// What one page cache has of a block.
pub(super) mod page {
    pub(crate) const ABSENT: u32 = 0;
    /// Not used since the cache last looked for room.
    pub(crate) const OLD: u32 = 1;
    pub(crate) const RECENT: u32 = 2;
    /// Reading it starts the next readahead.
    pub(crate) const MARKED: u32 = 3;
}

/// One block in every variant. The three bits of each [`buffer`] begin at that pool's bit in a set, so that a few operations
/// count a use in all pools. The two bits of each [`page`] follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct State(u32);

impl State {
    const PAGES: usize = STRIDE * POOLS;
    /// Whether a mark lies on the block's second page. The variants share it, because they seldom differ.
    const LATE_MARK: u32 = 1 << 3;

    /// Whether no variant holds the block.
    pub(super) fn is_empty(self) -> bool {
        self.0 & !Self::LATE_MARK == 0
    }

    pub(super) fn has_late_mark(self) -> bool {
        self.0 & Self::LATE_MARK != 0
    }

    pub(super) fn set_late_mark(&mut self, late: bool) {
        self.0 = self.0 & !Self::LATE_MARK | if late { Self::LATE_MARK } else { 0 };
    }

    /// The pools that hold the block.
    #[inline]
    pub(super) fn resident(self) -> Variants {
        let [ones, twos, fours] = [self.0, self.0 >> 1, self.0 >> 2];
        Variants(((ones ^ twos) | (ones ^ fours)) & Variants::POOLS.0)
    }

    /// Raises the usage count in pools that hold the block.
    #[inline]
    pub(super) fn count_use(&mut self, pools: Variants) {
        self.0 += pools.0 & !(self.0 >> 1 & self.0 >> 2);
    }

    /// Lowers it in one pool, where it is not 0.
    #[inline]
    pub(super) fn lower(&mut self, pool: Variant) {
        self.0 -= Variants::of(pool).0;
    }

    #[inline]
    pub(super) fn buffer(self, pool: Variant) -> u32 {
        self.0 >> (STRIDE * pool) & 7
    }

    #[inline]
    pub(super) fn set_buffer(&mut self, pool: Variant, value: u32) {
        self.0 = self.0 & !(7 << (STRIDE * pool)) | value << (STRIDE * pool);
    }

    #[inline]
    pub(super) fn page(self, variant: Variant) -> u32 {
        self.0 >> (Self::PAGES + 2 * variant) & 3
    }

    #[inline]
    pub(super) fn set_page(&mut self, variant: Variant, value: u32) {
        let shift = Self::PAGES + 2 * variant;
        self.0 = self.0 & !(3 << shift) | value << shift;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn a_use_counts_in_each_chosen_pool_and_changes_nothing_else(bits: u32, chosen: u32) {
            let (before, mut after) = (State(bits), State(bits));
            after.count_use(Variants(chosen & before.resident().0));
            let mut expected = before;
            for pool in Variants::POOLS {
                prop_assert_eq!(before.resident().has(pool), (1..=6).contains(&before.buffer(pool)));
                if Variants(chosen).has(pool) && (1..6).contains(&before.buffer(pool)) {
                    expected.set_buffer(pool, before.buffer(pool) + 1);
                }
            }
            prop_assert_eq!(after, expected);
        }
    }
}
