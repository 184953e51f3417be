//! Follows WAL. An input is the page size and first position, a part with steps, and a part for each record.
//!
//! The target lays the records out in pages with the right addresses, links and CRCs. The steps then read pages,
//! and damage them in between. What is left is scanned, and a prediction is made from it.

use std::collections::BTreeMap;
use std::io::{self, Read};

use bytes::{Buf, BufMut};
use evidence::wal::Follower;
use evidence::{Lsn, Observation, Sizes, WalPage};
use judge::predict::{Predictor, Standby};
use pg::wal::{Scanner, Segments, record_name};

use super::{PART, Target, files, split};

pub(super) const TARGET: Target = Target { name: "wal", run, seeds };

const SEGMENT: u64 = 1 << 20;
const RECORD_HEADER_BYTES: usize = 24;
/// Bounds the time that one input takes. A record may claim to be longer.
const MOST_RECORD_BYTES: usize = 32 << 10;
const MOST_RECORDS: usize = 64;
const MOST_STEPS: usize = 32;

fn run(mut input: &[u8]) -> Option<()> {
    let page_bytes = 1024 << (input.try_get_u8().ok()? % 7);
    let first = input.try_get_u64_le().ok()? & !(page_bytes - 1);
    let mut parts = split(input, PART);
    let (steps, _) = parts.next()?.as_chunks();
    let previous = first.saturating_sub(64);
    let mut wal = Wal { page_bytes, pages: BTreeMap::new(), position: first, previous, timeline: 1 };
    parts.take(MOST_RECORDS).try_for_each(|record| wal.append(record));

    let (wal_page_bytes, wal_segment_bytes) = (page_bytes as u32, SEGMENT as u32);
    let sizes = Sizes { wal_page_bytes, wal_segment_bytes, ..Sizes::default() };
    let mut follower = Follower::new(sizes);
    let mut timeline = 1;
    for &[action, index, low, high, value] in steps.iter().take(MOST_STEPS) {
        let number = u16::from_le_bytes([low, high]);
        let lsn = *wal.pages.keys().nth(usize::from(index) % wal.pages.len().max(1))?;
        // Perhaps a page that was never written.
        let distance = i64::from(number as i16) * page_bytes as i64;
        let page = WalPage { timeline, lsn: Lsn(lsn.wrapping_add_signed(distance)) };
        match action % 8 {
            0 => follower.begin_batch(page),
            1 => follower.set_look_back(u32::from(number) << (value % 17)),
            2 => (timeline, wal.timeline) = (value.into(), number.into()),
            3 => wal.pages.get_mut(&lsn)?.truncate(number.into()),
            4 => *wal.pages.get_mut(&lsn)?.get_mut(usize::from(number))? ^= value,
            _ => follower.follow(page, &mut wal, &mut |observation| {
                if let Observation::Reference(reference) = observation {
                    assert!(reference.last_page <= page.lsn, "{reference:?} lies past {page:?}");
                    record_name(reference.kind, Some(value.into()));
                }
            }),
        }
    }

    let standby =
        Standby { shared_buffers: 16, page_cache_bytes: Some(0), iops: Some(9), ..Standby::new(18, sizes) };
    let (mut scanner, mut predictor) = (Scanner::new(sizes), Predictor::new(standby));
    for (&lsn, page) in &wal.pages {
        if scanner.feed(Lsn(lsn), page, &mut |record| predictor.feed(record)).is_err() {
            predictor.gap();
        }
    }
    let prediction = predictor.finish();
    assert_eq!(prediction.classes.total, prediction.counters.prefetch);
    Some(())
}

/// Segment files, of which only the written pages are held.
struct Wal {
    page_bytes: u64,
    pages: BTreeMap<u64, Vec<u8>>,
    position: u64,
    /// Where the last record starts.
    previous: u64,
    /// Later timelines have no files.
    timeline: u32,
}

impl Wal {
    /// Pads or cuts a record to the length that it claims. `None` at the end of all positions.
    fn append(&mut self, part: &[u8]) -> Option<()> {
        let claimed = (&mut &*part).try_get_u32_ne().unwrap_or(0) as usize;
        let mut record = part.to_vec();
        record.resize(claimed.clamp(RECORD_HEADER_BYTES, MOST_RECORD_BYTES), 0);
        self.begin_page(0)?;
        let (header, body) = record.split_at_mut(RECORD_HEADER_BYTES);
        (&mut header[8..]).put_u64_ne(std::mem::replace(&mut self.previous, self.position));
        let checksum = crc_fast::crc32_iscsi(&[body, &header[..20]].concat());
        (&mut header[20..]).put_u32_ne(checksum);
        let is_switch = (header[17], header[16] & 0xF0) == (0, 0x40);

        let mut written = 0;
        while written < record.len() {
            self.begin_page(claimed.saturating_sub(written) as u32)?;
            written += self.write(&record[written..])?;
        }
        self.position = self.position.checked_next_multiple_of(if is_switch { SEGMENT } else { 8 })?;
        Some(())
    }

    /// Writes a page header, if one is due.
    fn begin_page(&mut self, remaining: u32) -> Option<()> {
        if self.position.is_multiple_of(self.page_bytes) {
            let long = self.position.is_multiple_of(SEGMENT);
            let flags = u16::from(remaining > 0) | u16::from(long) << 1;
            let header: [&[u8]; 8] = [
                &0xD118u16.to_ne_bytes(),
                &flags.to_ne_bytes(),
                &1u32.to_ne_bytes(),
                &self.position.to_ne_bytes(),
                &remaining.to_ne_bytes(),
                &[0; 12],
                &(SEGMENT as u32).to_ne_bytes(),
                &(self.page_bytes as u32).to_ne_bytes(),
            ];
            self.write(&header.concat()[..if long { 40 } else { 24 }])?;
        }
        Some(())
    }

    /// Writes as much as the page has room for.
    fn write(&mut self, mut bytes: &[u8]) -> Option<usize> {
        let offset = self.position % self.page_bytes;
        let page = self.pages.entry(self.position - offset);
        let page = page.or_insert_with(|| vec![0; self.page_bytes as usize]);
        let written = bytes.read(&mut page[offset as usize..]).unwrap();
        self.position = self.position.checked_add(written as u64)?;
        Some(written)
    }
}

impl Segments for Wal {
    /// A page that was cut short ends the read.
    fn read(&mut self, page: WalPage, buffer: &mut [u8]) -> io::Result<usize> {
        let (first, offset) = (page.lsn.0, page.lsn.0 % SEGMENT);
        assert!(offset + buffer.len() as u64 <= SEGMENT, "a read passes the end of its segment");
        let mut in_segment = self.pages.range(first - offset..=first | (SEGMENT - 1));
        if page.timeline > self.timeline || in_segment.next().is_none() {
            return Err(io::ErrorKind::NotFound.into());
        }
        buffer.fill(0);
        for (lsn, bytes) in self.pages.range(first..=first + (buffer.len() as u64 - 1)) {
            let start = (lsn - first) as usize;
            buffer[start..][..bytes.len()].copy_from_slice(bytes);
            if bytes.len() < self.page_bytes as usize {
                return Ok(start + bytes.len());
            }
        }
        Ok(buffer.len())
    }
}

/// Real records, without most of their data, on small pages: around the start of a segment, and of the last one.
fn seeds() -> Vec<Vec<u8>> {
    let steps: Vec<u8> = (0..16).flat_map(|index| [7, index, 0, 0, 15]).collect();
    let mut seeds = Vec::new();
    for segment in files("logs/archive") {
        let bodies: Vec<u8> = segment.chunks(8192).flat_map(|page| &page[24..]).copied().collect();
        let mut rest = &bodies[16..];
        let next = || {
            let length = Some((&rest[..]).get_u32_ne() as usize).filter(|length| *length > 0)?;
            Some(&rest.split_off(..length.next_multiple_of(8))?[..length.min(80)])
        };
        let records: Vec<_> = std::iter::from_fn(next).collect();
        for records in records.chunks(8) {
            for first in [SEGMENT - 1024, 0u64.wrapping_sub(SEGMENT + 1024)] {
                seeds.push([&[0][..], &first.to_le_bytes(), &steps, PART, &records.join(PART)].concat());
            }
        }
    }
    seeds
}
