//! Packs a chunk's columns for the disk, and unpacks those of any version that this release knows.

use std::io::{self, Write};

use zstd::bulk;

use super::column::{Columns, put};
use super::header::{Header, MAX_PAYLOAD_BYTES, VERSION};

/// Text that facts are likely to repeat, which keeps an idle second small. Part of the format: never edit it.
pub const DICTIONARY: &[u8] = include_bytes!("dictionary.txt");

/// Higher levels cost the tracer's CPU, and gain little on noisy times.
const LEVEL: i32 = 1;

/// From this size on, a payload is mostly numbers, not facts.
const LARGE_BYTES: usize = 16 << 10;

/// From this size on, a column of such a payload is worth a zstd block, and so a Huffman table, of its own.
const OWN_BLOCK_BYTES: usize = 512;

/// Rewrites a decompressed payload as the next version would have it. `None` if it is malformed.
type Migration = fn(&mut Vec<u8>) -> Option<()>;

/// The migration from each earlier version, version 1 first.
const MIGRATIONS: [Migration; VERSION as usize - 1] = [];

pub struct Compressor {
    small: bulk::Compressor<'static>,
    /// Without the dictionary, which would only slow it down.
    large: bulk::Compressor<'static>,
}

impl Compressor {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            small: bulk::Compressor::with_dictionary(LEVEL, DICTIONARY)?,
            large: bulk::Compressor::new(LEVEL)?,
        })
    }

    /// The whole chunk, as it is stored.
    pub fn pack(&mut self, header: Header, mut columns: Columns<Vec<u8>>) -> io::Result<Vec<u8>> {
        let parts = columns.all().map(|column| {
            let mut length = Vec::new();
            put(&mut length, column.len() as u64);
            (length, column)
        });
        let plain_bytes: usize = parts.iter().map(|(length, column)| length.len() + column.len()).sum();
        let is_large = plain_bytes >= LARGE_BYTES;
        let compressor = if is_large { &mut self.large } else { &mut self.small };
        let mut frame = zstd::Encoder::with_context(vec![0; Header::BYTES], compressor.context_mut());
        frame.set_pledged_src_size(Some(plain_bytes as u64))?;
        for (length, column) in parts {
            frame.write_all(&length)?;
            frame.write_all(column)?;
            if is_large && column.len() >= OWN_BLOCK_BYTES {
                frame.flush()?;
            }
        }
        let mut chunk = frame.finish()?;
        let (front, stored) = chunk.split_at_mut(Header::BYTES);
        let (stored_bytes, plain_bytes) = (stored.len() as u32, plain_bytes as u32);
        let header = Header { stored_bytes, plain_bytes, checksum: crc_fast::crc32_iscsi(stored), ..header };
        front.copy_from_slice(&header.to_bytes());
        Ok(chunk)
    }
}

pub struct Decompressor {
    zstd: bulk::Decompressor<'static>,
    plain: Vec<u8>,
}

impl Decompressor {
    pub fn new() -> io::Result<Self> {
        Ok(Self { zstd: bulk::Decompressor::with_dictionary(DICTIONARY)?, plain: Vec::new() })
    }

    /// `None` if the payload is malformed.
    pub fn unpack(&mut self, header: &Header, stored: &[u8]) -> Option<Columns<&[u8]>> {
        self.plain.clear();
        self.plain.reserve_exact((header.plain_bytes as usize).min(MAX_PAYLOAD_BYTES));
        if self.zstd.decompress_to_buffer(stored, &mut self.plain).ok()? != header.plain_bytes as usize {
            return None;
        }
        for migrate in MIGRATIONS.get(usize::from(header.version).checked_sub(1)?..)? {
            migrate(&mut self.plain)?;
        }
        Columns::parse(&self.plain)
    }
}
