//! Adjusts the model's shared buffers and page cache to the server's own, which are warm and may be larger.

use evidence::Turnover;

/// What one stretch of WAL does to the model's buffers.
#[derive(Clone, Copy, Default)]
pub(super) struct Modelled {
    pub turnover: Turnover,
    /// The blocks that it names for the first time, and those of them that it has to read.
    pub new_blocks: u64,
    pub new_reads: u64,
}

/// The server's buffers, as they were last seen.
#[derive(Clone, Copy)]
pub(super) struct Pool {
    pub buffers: f64,
    /// The share that can take another block without a write.
    pub clean: f64,
}

/// The sizes of the two page caches, in blocks.
#[derive(Clone, Copy)]
pub(super) struct Cache {
    real: f64,
    model: f64,
    /// The blocks that were found there. Those that another cgroup pays for can exceed the server's limit.
    found: f64,
}

impl Cache {
    pub(super) fn new(real: u64, model: u64) -> Self {
        Self { real: real as f64, model: model as f64, found: 0.0 }
    }
}

/// Follows one run of the model.
pub(super) struct Adjustment {
    model_buffers: f64,
    pub pool: Pool,
    cache: Cache,
    /// The distinct blocks so far, and how often the server will have given a buffer to one.
    named: f64,
    loads: f64,
}

impl Adjustment {
    pub(super) fn new(model_buffers: u32, cache: Cache) -> Self {
        let model_buffers = model_buffers.into();
        Self {
            model_buffers,
            pool: Pool { buffers: model_buffers, clean: 0.0 },
            cache,
            named: 0.0,
            loads: 0.0,
        }
    }

    /// `unheld` is the share of the new blocks that the server's buffers lack.
    pub(super) fn of(
        &mut self,
        Modelled { turnover, new_blocks, new_reads }: Modelled,
        unheld: f64,
    ) -> Turnover {
        self.named += new_blocks as f64;
        let again = self.misses(self.pool.buffers, self.model_buffers);
        let adjusted =
            |all: u64, new: u64| all.min(new) as f64 * unheld + all.saturating_sub(new) as f64 * again;
        let loads = adjusted(turnover.displacing, new_blocks);
        // Once the clock has gone round, each buffer holds a block that replay has changed.
        let spared = if self.loads < self.pool.buffers { self.pool.clean } else { 0.0 };
        self.loads += loads;
        let [read, displacing] =
            [adjusted(turnover.read, new_reads), loads * (1.0 - spared)].map(|it| it.round() as u64);
        Turnover { read, displacing, ..turnover }
    }

    /// The share of the model's disk reads that the server makes too, because its memory does not hold all the blocks.
    /// `found` is how many more have been found in its page cache.
    pub(super) fn pushed_out(&mut self, found: f64) -> f64 {
        self.cache.found += found;
        let more_buffers = (self.pool.buffers - self.model_buffers).max(0.0);
        self.misses(self.cache.real.max(self.cache.found) + more_buffers, self.cache.model)
    }

    /// The share of the model's misses that are the server's too. If blocks come again at random, a cache misses as large
    /// a share of them as it has no room for.
    fn misses(&self, real: f64, model: f64) -> f64 {
        let beyond = |blocks: f64| (self.named - blocks).max(0.0);
        (beyond(real) / beyond(model).max(1.0)).min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It reads 4,000 blocks, and 6,000 again because the model has only 1,000 buffers.
    fn adjusted(buffers: f64, clean: f64, unheld: f64) -> (u64, u64) {
        let turnover = Turnover { read: 10_000, displacing: 10_000, added: 0 };
        let mut adjustment =
            Adjustment { pool: Pool { buffers, clean }, ..Adjustment::new(1000, Cache::new(0, 0)) };
        let it = adjustment.of(Modelled { turnover, new_blocks: 4000, new_reads: 4000 }, unheld);
        (it.read, it.displacing)
    }

    #[test]
    fn larger_warm_and_clean_buffers_each_spare_their_part() {
        assert_eq!(adjusted(1000.0, 0.0, 1.0), (10_000, 10_000));
        assert_eq!(adjusted(2500.0, 0.0, 1.0), (7000, 7000));
        assert_eq!(adjusted(9000.0, 0.0, 0.25), (1000, 1000));
        assert_eq!(adjusted(9000.0, 0.75, 1.0), (4000, 1000));
    }

    #[test]
    fn blocks_are_read_again_only_as_far_as_they_outgrow_all_of_the_memory() {
        let pushed_out = |buffers, cache, found| {
            let model = Adjustment::new(1000, Cache::new(cache, 2000));
            Adjustment { pool: Pool { buffers, clean: 0.0 }, named: 10_000.0, ..model }.pushed_out(found)
        };
        assert_eq!(pushed_out(1000.0, 2000, 500.0), 1.0);
        assert_eq!(pushed_out(1000.0, 6000, 500.0), 0.5);
        assert_eq!(pushed_out(3000.0, 6000, 500.0), 0.25);
        assert_eq!(pushed_out(1000.0, 20_000, 500.0), 0.0);
        assert_eq!(pushed_out(1000.0, 2000, 10_000.0), 0.0);
    }
}
