//! The sizes of blocks, pages and files, which a server is built and initialised with.

use serde::{Deserialize, Serialize};

/// The sizes that a server was built and initialised with. Sources of observations check [`Sizes::plausible`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sizes {
    pub block_bytes: u32,
    /// The blocks in one file of a relation.
    pub segment_blocks: u32,
    pub wal_page_bytes: u32,
    pub wal_segment_bytes: u32,
}

impl Sizes {
    /// Whether PostgreSQL can be built and initialised this way.
    pub fn plausible(&self) -> bool {
        let power =
            |value: u32, low: u32, high: u32| value.is_power_of_two() && (low..=high).contains(&value);
        power(self.block_bytes, 1 << 10, 32 << 10)
            && power(self.wal_page_bytes, 1 << 10, 64 << 10)
            && power(self.wal_segment_bytes, 1 << 20, 1 << 30)
            && self.segment_blocks > 0
    }
}

impl Default for Sizes {
    fn default() -> Self {
        Self { block_bytes: 8192, segment_blocks: 131_072, wal_page_bytes: 8192, wal_segment_bytes: 16 << 20 }
    }
}
