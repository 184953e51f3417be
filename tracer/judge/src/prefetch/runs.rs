//! Finds the ascending runs among the blocks that prefetch reads from one file.

/// How many runs may interleave in one file.
const RUNS: usize = 8;
/// A run survives this many missing blocks: some are in memory already, or unchanged.
const GAP: u32 = 4;

#[derive(Clone, Copy, Default)]
struct Run {
    first: u32,
    last: u32,
}

/// The latest runs of a file, newest first.
#[derive(Clone, Default)]
pub(super) struct Runs {
    runs: [Run; RUNS],
    used: u8,
}

/// What one more block adds.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Growth {
    /// Blocks now known to lie in a run: this one, and the one before if they start it.
    pub sequential: u64,
    /// Whether it would take another read, if runs were read in pieces.
    pub new_piece: bool,
}

impl Runs {
    pub(super) fn add(&mut self, block: u32, piece_blocks: u32) -> Growth {
        let continues = |run: &Run| block > run.last && block - run.last <= GAP + 1;
        let Some(index) = self.runs[..self.used.into()].iter().position(continues) else {
            self.runs.rotate_right(1);
            self.runs[0] = Run { first: block, last: block };
            self.used = (self.used + 1).min(RUNS as u8);
            return Growth { sequential: 0, new_piece: true };
        };
        let Run { first, last } = self.runs[index];
        self.runs.copy_within(..index, 1);
        self.runs[0] = Run { first, last: block };
        Growth {
            sequential: if first == last { 2 } else { 1 },
            new_piece: (block - first) / piece_blocks > (last - first) / piece_blocks,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sequential_and_pieces(blocks: impl IntoIterator<Item = u32>) -> (u64, u64) {
        let mut runs = Runs::default();
        let growths = blocks.into_iter().map(|block| runs.add(block, 16));
        growths.fold((0, 0), |sum, growth| (sum.0 + growth.sequential, sum.1 + u64::from(growth.new_piece)))
    }

    #[test]
    fn a_scan_takes_one_piece_for_each_readahead() {
        assert_eq!(sequential_and_pieces(5..165), (160, 10));
    }

    #[test]
    fn runs_interleave_and_survive_small_gaps() {
        assert_eq!(sequential_and_pieces((0..80).flat_map(|n| [2 * n, 9000 + n])), (160, 15));
    }

    #[test]
    fn scattered_and_descending_blocks_are_not_runs() {
        assert_eq!(sequential_and_pieces((0..100).map(|n| n * 50)), (0, 100));
        assert_eq!(sequential_and_pieces((0..100).rev()), (0, 100));
    }
}
