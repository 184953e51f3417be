//! Restores a page from its image in the WAL.

const PGLZ: u8 = 0x04;
const LZ4: u8 = 0x08;
const ZSTD: u8 = 0x10;

/// An image leaves out the free space, which begins at `hole`. `flags` say how it is compressed.
pub(super) fn page(stored: &[u8], hole: usize, flags: u8, block_bytes: usize) -> Option<Vec<u8>> {
    let bytes = match flags & (PGLZ | LZ4 | ZSTD) {
        0 => stored.to_vec(),
        PGLZ => pglz(stored, block_bytes)?,
        LZ4 => lz4_flex::block::decompress(stored, block_bytes).ok()?,
        ZSTD => zstd::bulk::decompress(stored, block_bytes).ok()?,
        _ => return None,
    };
    let (before, after) = bytes.split_at_checked(hole)?;
    Some([before, &vec![0; block_bytes.checked_sub(bytes.len())?], after].concat())
}

/// Each bit of a control byte says whether the next item is a plain byte, or a repeat of earlier ones.
fn pglz(stored: &[u8], most: usize) -> Option<Vec<u8>> {
    let (mut rest, mut bytes) = (stored.iter().copied(), Vec::with_capacity(most));
    while let Some(control) = rest.next() {
        for bit in 0..8 {
            let Some(first) = rest.next() else { break };
            if control >> bit & 1 == 0 {
                bytes.push(first);
                continue;
            }
            let distance = usize::from(first >> 4) << 8 | usize::from(rest.next()?);
            let extra = if first & 0x0F == 0x0F { rest.next()? } else { 0 };
            for _ in 0..3 + usize::from(first & 0x0F) + usize::from(extra) {
                bytes.push(*bytes.get(bytes.len().checked_sub(distance)?)?);
            }
        }
        (bytes.len() <= most).then_some(())?;
    }
    Some(bytes)
}
