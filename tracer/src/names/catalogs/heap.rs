//! Takes the row versions out of a page of a table.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{half_word, word};

const PAGE_HEADER_BYTES: usize = 24;
const PAGE_LAYOUT_VERSION: usize = 4;
pub(super) const ROW_HEADER_BYTES: usize = 23;
/// `LP_NORMAL`: the line pointer leads to a row.
const NORMAL: u32 = 1;
const NAME_BYTES: usize = 64;

/// The row versions of a page, by the number of their line pointer.
pub(super) type Rows<'a> = BTreeMap<u16, Cow<'a, [u8]>>;

/// One version of a row, which may be dead.
pub(super) struct Row<'a> {
    pub xmin: u32,
    pub xmax: u32,
    pub infomask: u16,
    pub data: &'a [u8],
}

impl<'a> Row<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header_bytes = usize::from(*bytes.get(22)?);
        (header_bytes >= ROW_HEADER_BYTES && header_bytes.is_multiple_of(8)).then_some(())?;
        let data = bytes.get(header_bytes..)?;
        Some(Self { xmin: word(bytes, 0)?, xmax: word(bytes, 4)?, infomask: half_word(bytes, 20)?, data })
    }

    /// The first column of each catalog that we read.
    pub(super) fn oid(&self) -> Option<u32> {
        word(self.data, 0)
    }

    /// The second. PostgreSQL pads a name with zeros.
    pub(super) fn name(&self) -> Option<Vec<u8>> {
        let field = self.data.get(4..4 + NAME_BYTES)?;
        let (name, padding) = field.split_at(memchr::memchr(0, field)?);
        (!name.is_empty() && padding.iter().all(|byte| *byte == 0)).then(|| name.to_vec())
    }
}

/// `None` for a page that does not hold together, or that was never written.
pub(super) fn rows(page: &[u8]) -> Option<Rows<'_>> {
    let field = |at| half_word(page, at).map(usize::from);
    let (lower, upper, special) = (field(12)?, field(14)?, field(16)?);
    let sound = lower <= upper && special == page.len() && field(18)? == page.len() | PAGE_LAYOUT_VERSION;
    let pointers = page.get(PAGE_HEADER_BYTES..lower).filter(|_| sound)?.as_chunks().0;
    // Each row takes a line pointer and an aligned header. More pointers would only repeat rows.
    let most = (page.len() - PAGE_HEADER_BYTES) / (size_of::<u32>() + ROW_HEADER_BYTES.next_multiple_of(8));
    (pointers.len() <= most).then_some(())?;
    let pointers = pointers.iter().map(|pointer| u32::from_le_bytes(*pointer));
    let row = |(slot, pointer): (u16, u32)| {
        let (start, length) = ((pointer & 0x7FFF) as usize, (pointer >> 17) as usize);
        let bytes = page.get(start..start + length).filter(|_| start >= upper && start.is_multiple_of(8))?;
        Row::parse(bytes).map(|_| (slot, Cow::Borrowed(bytes)))
    };
    (1..).zip(pointers).filter(|(_, pointer)| pointer >> 15 & 3 == NORMAL).map(row).collect()
}
