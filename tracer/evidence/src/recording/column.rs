//! The columns of a chunk's payload, and the numbers in them.

/// Like values lie together, because they compress better so.
#[derive(Debug, Default)]
pub struct Columns<T> {
    /// Two [`Tally`]s: before the chunk, and in it.
    pub tallies: T,
    /// The facts in force before the chunk, as lines of JSON.
    pub context: T,
    /// The chunk's own facts, likewise.
    pub facts: T,
    pub shapes: T,
    /// For each observation, 0 for a fact or the number of its shape.
    pub order: T,
    pub pauses: Split<T>,
    pub durations: Split<T>,
    pub places: T,
    pub records: T,
    pub last_pages: T,
    pub blocks: T,
    /// Older recordings lack it.
    pub xacts: T,
}

/// How many columns there are.
pub const COLUMNS: usize = 14;
/// How many every recording has.
const FIRST_COLUMNS: usize = 13;

impl<T> Columns<T> {
    /// All columns, in the order in which they are stored.
    pub fn all(&mut self) -> [&mut T; COLUMNS] {
        [
            &mut self.tallies,
            &mut self.context,
            &mut self.facts,
            &mut self.shapes,
            &mut self.order,
            &mut self.pauses.low,
            &mut self.pauses.high,
            &mut self.durations.low,
            &mut self.durations.high,
            &mut self.places,
            &mut self.records,
            &mut self.last_pages,
            &mut self.blocks,
            &mut self.xacts,
        ]
    }
}

impl<'a> Columns<&'a [u8]> {
    /// Finds the columns in a payload. What follows them is for later releases.
    pub fn parse(mut payload: &'a [u8]) -> Option<Self> {
        let mut columns = Self::default();
        for (number, column) in columns.all().into_iter().enumerate() {
            if number >= FIRST_COLUMNS && payload.is_empty() {
                break;
            }
            let length = usize::try_from(take(&mut payload)?).ok()?;
            *column = payload.split_off(..length)?;
        }
        Some(columns)
    }
}

/// Nanoseconds, in two columns: the low byte is noise, and would spoil the compression of the rest.
#[derive(Debug, Default)]
pub struct Split<T> {
    low: T,
    high: T,
}

impl Split<Vec<u8>> {
    #[inline(always)]
    pub fn put(&mut self, nanos: u64) {
        self.low.push(nanos as u8);
        put(&mut self.high, nanos >> 8);
    }
}

impl Split<&[u8]> {
    #[inline(always)]
    pub fn take(&mut self) -> Option<u64> {
        Some(u64::from(*self.low.split_off_first()?) | take(&mut self.high)? << 8)
    }
}

/// A count of the startup process's calls, which tells a reader how many a hole has swallowed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    pub prefetches: u64,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            prefetches: self.prefetches.saturating_add(other.prefetches),
        }
    }

    pub fn put(self, column: &mut Vec<u8>) {
        put(column, self.calls);
        put(column, self.prefetches);
    }

    pub fn take(column: &mut &[u8]) -> Option<Self> {
        Some(Self { calls: take(column)?, prefetches: take(column)? })
    }
}

/// Appends an unsigned LEB128 number.
#[inline(always)]
pub fn put(column: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        column.push(value as u8 | 0x80);
        value >>= 7;
    }
    column.push(value as u8);
}

/// Removes an unsigned LEB128 number from the front.
#[inline(always)]
pub fn take(column: &mut &[u8]) -> Option<u64> {
    let (value, rest) = match **column {
        [low @ ..0x80, ref rest @ ..] => (low.into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7F) | u64::from(high) << 7, rest),
        _ => split_long(column)?,
    };
    *column = rest;
    Some(value)
}

fn split_long(column: &[u8]) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, byte) in column.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7F) << (7 * index);
        if *byte < 0x80 {
            return Some((value, &column[index + 1..]));
        }
    }
    None
}

/// Appends the step, up or down, from `previous` to `value`, which becomes `previous`.
#[inline(always)]
pub fn put_step(column: &mut Vec<u8>, previous: &mut u64, value: u64) {
    let step = value.wrapping_sub(std::mem::replace(previous, value)) as i64;
    put(column, (step << 1 ^ step >> 63) as u64);
}

/// Removes a step from the front, and gives the value to which it leads from `previous`.
#[inline(always)]
pub fn take_step(column: &mut &[u8], previous: u64) -> Option<u64> {
    let zigzag = take(column)?;
    Some(previous.wrapping_add(zigzag >> 1 ^ (zigzag & 1).wrapping_neg()))
}
