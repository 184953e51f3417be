//! Notices when replay reads from disk a block that it has had before.

use evidence::BlockId;

/// Bounds memory, at 1 MiB. One block in [`SAMPLED`] is followed, so that covers 32 GiB of them.
const PLACES: usize = 1 << 18;
const SAMPLED: u64 = 16;

#[derive(Default)]
pub struct Rereads {
    /// A part of each block's hash. It is empty until the first disk read.
    seen: Vec<u32>,
}

impl Rereads {
    /// A block has been read from disk. Returns for how many blocks that were read again it stands.
    #[inline]
    pub fn read(&mut self, block: BlockId) -> u64 {
        let hash =
            (block.scatter() as u64 ^ u64::from(block.fork.0) << 40).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        if hash > u64::MAX / SAMPLED {
            return 0;
        }
        self.seen.resize(PLACES, 0);
        let (place, mark) = ((hash >> 40) as usize % PLACES, (hash >> 8) as u32 | 1);
        if std::mem::replace(&mut self.seen[place], mark) == mark { SAMPLED } else { 0 }
    }
}
