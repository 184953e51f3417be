//! The standbys that are modelled side by side, and what each of them holds of one block.

/// Indexes whatever there is one of for each standby.
pub type Lane = usize;

/// The standby as it was given, with prefetch on.
pub const ON: Lane = 0;
pub const OFF: Lane = 1;
/// With slightly less and slightly more shared buffers, to find a cliff.
pub const SMALLER: Lane = 2;
pub const LARGER: Lane = 3;
/// With much more.
pub const MORE: Lane = 4;
/// With the proposed patch. It has a page cache of its own, and the shared buffers of [`ON`].
pub const PATCHED: Lane = 5;

/// The lanes that have shared buffers of their own.
pub const POOLS: usize = 5;
pub const LANES: usize = 6;

/// A set of lanes, with a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lanes(pub u8);

impl Lanes {
    pub const POOLS: Self = Self((1 << POOLS) - 1);
    pub const ALL: Self = Self((1 << LANES) - 1);

    pub fn of(lane: Lane) -> Self {
        Self(1 << lane)
    }

    pub fn has(self, lane: Lane) -> bool {
        self.0 & 1 << lane != 0
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// The lanes that use these pools.
    pub fn and_patched(self) -> Self {
        Self(self.0 | u8::from(self.has(ON)) << PATCHED)
    }
}

impl Iterator for Lanes {
    type Item = Lane;

    #[inline]
    fn next(&mut self) -> Option<Lane> {
        let lane = (self.0 != 0).then(|| self.0.trailing_zeros() as Lane)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}

/// What one pool has of a block: no buffer, or one more than the buffer's usage count, which ends at 5.
pub mod buffer {
    pub const ABSENT: u32 = 0;
    pub const UNUSED: u32 = 1;
    pub const NEW: u32 = 2;
    /// The buffer was dropped, but the clock still lists it.
    pub const STALE: u32 = 7;
}

/// What one page cache has of a block.
pub mod page {
    pub const ABSENT: u32 = 0;
    /// Not used since the cache last looked for room.
    pub const OLD: u32 = 1;
    pub const RECENT: u32 = 2;
    /// Reading it starts the next readahead.
    pub const MARKED: u32 = 3;
}

/// One block in every lane. The three bits of each [`buffer`] lie in three planes, so that a few operations
/// count a use in all pools. The two bits of each [`page`] follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct State(u32);

impl State {
    const PLANE: u32 = Lanes::POOLS.0 as u32;
    const PAGES: usize = 3 * POOLS;
    /// Whether a mark lies on the block's second page. The lanes share it, because they seldom differ.
    const LATE_MARK: u32 = 1 << 31;

    /// Whether no lane holds the block.
    pub fn is_empty(self) -> bool {
        self.0 & !Self::LATE_MARK == 0
    }

    pub fn has_late_mark(self) -> bool {
        self.0 & Self::LATE_MARK != 0
    }

    pub fn set_late_mark(&mut self, late: bool) {
        self.0 = self.0 & !Self::LATE_MARK | if late { Self::LATE_MARK } else { 0 };
    }

    #[inline]
    fn planes(self) -> [u32; 3] {
        [0, POOLS, 2 * POOLS].map(|shift| self.0 >> shift & Self::PLANE)
    }

    /// The pools that hold the block.
    #[inline]
    pub fn resident(self) -> Lanes {
        let [ones, twos, fours] = self.planes();
        Lanes(((ones | twos | fours) & !(ones & twos & fours)) as u8)
    }

    /// Raises the usage count in pools that hold the block.
    #[inline]
    pub fn count_use(&mut self, pools: Lanes) {
        let [ones, twos, fours] = self.planes();
        let raised = u32::from(pools.0) & !(twos & fours);
        self.0 ^= raised | (raised & ones) << POOLS | (raised & ones & twos) << (2 * POOLS);
    }

    #[inline]
    pub fn buffer(self, pool: Lane) -> u32 {
        let bits = self.0 >> pool;
        bits & 1 | bits >> (POOLS - 1) & 2 | bits >> (2 * POOLS - 2) & 4
    }

    #[inline]
    pub fn set_buffer(&mut self, pool: Lane, value: u32) {
        let spread =
            |value: u32| (value & 1 | (value & 2) << (POOLS - 1) | (value & 4) << (2 * POOLS - 2)) << pool;
        self.0 = self.0 & !spread(7) | spread(value);
    }

    #[inline]
    pub fn page(self, lane: Lane) -> u32 {
        self.0 >> (Self::PAGES + 2 * lane) & 3
    }

    #[inline]
    pub fn set_page(&mut self, lane: Lane, value: u32) {
        let shift = Self::PAGES + 2 * lane;
        self.0 = self.0 & !(3 << shift) | value << shift;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn a_use_counts_in_each_chosen_pool_and_changes_nothing_else(bits: u32, chosen: u8) {
            let (before, mut after) = (State(bits), State(bits));
            after.count_use(Lanes(chosen & before.resident().0));
            let mut expected = before;
            for pool in Lanes::POOLS {
                prop_assert_eq!(before.resident().has(pool), (1..=6).contains(&before.buffer(pool)));
                if Lanes(chosen).has(pool) && (1..6).contains(&before.buffer(pool)) {
                    expected.set_buffer(pool, before.buffer(pool) + 1);
                }
            }
            prop_assert_eq!(after, expected);
        }
    }
}
