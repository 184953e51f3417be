//! Writes WAL that refers to more blocks than any real workload could in a benchmark's time.

use std::fs;
use std::path::Path;

use anyhow::Result;

const SEGMENT: usize = 16 << 20;
const PAGE: usize = 8192;
/// PostgreSQL 18's.
const MAGIC: u16 = 0xD118;
const GENERIC: u8 = 20;
/// Enough for the most references that a record can have.
const RECORD: usize = 312;

/// Writes segments with these numbers, all below 256, and returns their names. Each refers to 1.7 million blocks
/// of one relation.
pub(super) fn write(
    folder: &Path,
    segments: std::ops::Range<usize>,
    blocks: &mut impl FnMut() -> u32,
) -> Result<Vec<String>> {
    fs::create_dir(folder)?;
    let (mut names, mut previous) = (Vec::new(), 0);
    for number in segments {
        let mut bytes = Vec::with_capacity(SEGMENT);
        while bytes.len() < SEGMENT {
            let lsn = (number * SEGMENT + bytes.len()) as u64;
            match PAGE - bytes.len() % PAGE {
                PAGE => bytes.extend(page_header(lsn)),
                // The last record of a page fills it.
                room => {
                    bytes.extend(record(if room < 2 * RECORD { room } else { RECORD }, previous, blocks));
                    previous = lsn;
                }
            }
        }
        names.push(format!("{:08X}{number:016X}", 1));
        fs::write(folder.join(&names[names.len() - 1]), bytes)?;
    }
    Ok(names)
}

fn page_header(lsn: u64) -> Vec<u8> {
    let long = lsn.is_multiple_of(SEGMENT as u64);
    let flags = 2 * u16::from(long);
    let mut header =
        [&MAGIC.to_ne_bytes()[..], &flags.to_ne_bytes(), &1u32.to_ne_bytes(), &lsn.to_ne_bytes(), &[0; 8]]
            .concat();
    if long {
        header.extend([1, 1, SEGMENT as u32, PAGE as u32].map(u32::to_ne_bytes).concat());
    }
    header
}

fn record(length: usize, previous: u64, blocks: &mut impl FnMut() -> u32) -> Vec<u8> {
    let mut body = Vec::with_capacity(length);
    for id in 0..33 {
        // All but the first say that the relation is the same.
        body.extend([id, if id == 0 { 0 } else { 0x80 }, 0, 0]);
        if id == 0 {
            body.extend([1663, 5, 20000].map(u32::to_ne_bytes).concat());
        }
        body.extend(blocks().to_ne_bytes());
    }
    body.push(254);
    body.extend(((length - 24 - body.len() - 4) as u32).to_ne_bytes());
    body.resize(length - 24, 0);
    let header =
        [&(length as u32).to_ne_bytes()[..], &[0; 4], &previous.to_ne_bytes(), &[0, GENERIC, 0, 0]].concat();
    let checksum = crc32c::crc32c_append(crc32c::crc32c(&body), &header);
    [&header[..], &checksum.to_ne_bytes(), &body].concat()
}
