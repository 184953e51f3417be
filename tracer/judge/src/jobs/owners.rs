//! Whose subtransactions are. The WAL may say that before one has written, or long after.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::work::Work;

/// Bounds the runs at about 1 MiB. Past it, the older half is forgotten, and the commit names those again.
const MOST_RUNS: usize = 32_768;

/// The subtransactions that have been named, as runs of consecutive xids.
#[derive(Default)]
pub(super) struct Owners {
    /// By its first xid: the last, and the top-level transaction.
    runs: BTreeMap<u32, (u32, u32)>,
}

impl Owners {
    #[inline]
    pub(super) fn of(&self, xid: u32) -> Option<u32> {
        let (_, &(last, top)) = self.runs.range(..=xid).next_back()?;
        (xid <= last).then_some(top)
    }

    /// For a subtransaction that is not there.
    pub(super) fn add(&mut self, xid: u32, top: u32) {
        match self.runs.range_mut(..xid).next_back() {
            Some((_, run)) if *run == (xid - 1, top) => run.0 = xid,
            _ => _ = self.runs.insert(xid, (xid, top)),
        }
        if self.runs.len() > MOST_RUNS {
            let age = |first: &u32| xid.wrapping_sub(*first) as i32;
            let mut ages = Vec::from_iter(self.runs.keys().map(age));
            let middle = *ages.select_nth_unstable(MOST_RUNS / 2).1;
            self.runs.retain(|first, _| age(first) < middle);
        }
    }

    pub(super) fn retain(&mut self, mut wanted: impl FnMut(u32) -> bool) {
        self.runs.retain(|_, (_, top)| wanted(*top));
    }
}

/// The sum of the small open xids that there was no room for. No server runs so many transactions at once, so most
/// are subtransactions that only their commit will name, as with `wal_level = minimal`.
pub(super) struct Unclaimed {
    pub work: Work,
    xids: RangeInclusive<u32>,
}

impl Unclaimed {
    pub(super) fn add(sum: &mut Option<Self>, xid: u32, work: Work) {
        let Some(Self { work: sum, xids }) = sum else { return *sum = Some(Self { work, xids: xid..=xid }) };
        sum.absorb(&work);
        (sum.job.xid, sum.job.transactions) = (None, sum.job.transactions + 1);
        *xids = xid.min(*xids.start())..=xid.max(*xids.end());
    }

    /// An even share, if `xid` may be among them.
    pub(super) fn claim(sum: &mut Option<Self>, xid: u32) -> Option<Work> {
        match sum.as_mut().filter(|sum| sum.xids.contains(&xid))? {
            Self { work, .. } if work.job.transactions > 1 => Some(work.split_off_one()),
            _ => sum.take().map(|sum| sum.work),
        }
    }
}
