//! Finds the intact chunks in a file, whatever lies between them.

use std::io::{self, ErrorKind, Read};

use anyhow::{Context, ensure};
use bytes::{Buf, Bytes, BytesMut};

use super::header::{Header, MARKER, MAX_PAYLOAD_BYTES, SIGNATURE, VERSION, WATCH_SIGNATURE};

const READ_BYTES: usize = 128 << 10;
const CONVERTED: &str = "its line endings were converted, as if it were text; copy it again in binary mode";

/// Whether a file that starts with these bytes is a recording. The more bytes, the more damage it sees past.
pub fn is_recording(first_bytes: &[u8]) -> bool {
    is_signed(first_bytes)
        || is_converted(first_bytes)
        || first_bytes.windows(Header::BYTES).any(|bytes| Header::parse(bytes).is_some())
}

fn is_signed(bytes: &[u8]) -> bool {
    bytes.starts_with(SIGNATURE) || bytes.starts_with(WATCH_SIGNATURE)
}

/// Whether `bytes` start with a signature whose line ending was changed.
fn is_converted(bytes: &[u8]) -> bool {
    [SIGNATURE, WATCH_SIGNATURE].iter().any(|signature| {
        let rest = bytes.strip_prefix(&signature[..signature.len() - b"\r\n\x1a".len()]);
        rest.is_some_and(|rest| rest.starts_with(b"\n\x1a") || rest.starts_with(b"\r\r\n\x1a"))
    })
}

/// Whether there are several line feeds, each after a return. By chance, one in 256 is.
fn has_only_crlf(payload: &[u8]) -> bool {
    let mut feeds = memchr::memchr_iter(b'\n', payload);
    feeds.clone().nth(2).is_some() && feeds.all(|at| payload[..at].ends_with(b"\r"))
}

/// A chunk whose checksums hold.
#[derive(Clone)]
pub struct Stored {
    pub header: Header,
    pub payload: Bytes,
}

pub struct Scanner<R> {
    pub input: R,
    /// Once the input has ended it is not asked again, though the file may grow.
    ended: bool,
    /// Whether a signature or a chunk has been met.
    begun: bool,
    buffer: BytesMut,
    /// How many bytes have been passed.
    pub position: u64,
    /// How many of them were neither a signature nor an intact chunk. Its user may reset it.
    pub unreadable: u64,
    /// How many bytes were checksummed in vain.
    wasted: u64,
    /// What was done to the file, if that shows, and the remedy.
    pub fault: Option<String>,
}

impl<R: Read> Scanner<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            ended: false,
            begun: false,
            buffer: BytesMut::new(),
            position: 0,
            unreadable: 0,
            wasted: 0,
            fault: None,
        }
    }

    pub fn next_chunk(&mut self) -> anyhow::Result<Option<Stored>> {
        loop {
            self.fill(Header::BYTES)?;
            if self.buffer.is_empty() {
                return Ok(None);
            }
            if is_signed(&self.buffer) {
                // What precedes the recording, such as a BOM or a title, is no loss.
                if !std::mem::replace(&mut self.begun, true) {
                    self.unreadable = 0;
                }
                self.pass(SIGNATURE.len());
                continue;
            }
            if is_converted(&self.buffer) {
                self.fault = Some(CONVERTED.into());
            }
            if let Some(stored) = self.chunk()? {
                self.begun = true;
                return Ok(Some(stored));
            }
            let rest = &self.buffer[1..];
            let junk = 1 + memchr::memchr2(MARKER[0], SIGNATURE[0], rest).unwrap_or(rest.len());
            self.unreadable += junk as u64;
            self.pass(junk);
        }
    }

    /// Takes the chunk at the front of the buffer, if there is an intact one.
    fn chunk(&mut self) -> anyhow::Result<Option<Stored>> {
        let Some(header) = Header::parse(&self.buffer) else { return Ok(None) };
        ensure!(
            header.version <= VERSION,
            "the recording has format version {}, and this release reads up to version {VERSION}: \
             install a newer fadvise-trace",
            header.version
        );
        // Headers can be crafted to overlap, so that each byte would be checksummed again and again.
        let patient = self.wasted <= 8 * (self.position + MAX_PAYLOAD_BYTES as u64);
        if header.stored_bytes as usize > MAX_PAYLOAD_BYTES || !patient {
            return Ok(None);
        }
        let end = Header::BYTES + header.stored_bytes as usize;
        self.fill(end)?;
        let Some(payload) = self.buffer.get(Header::BYTES..end) else { return Ok(None) };
        if crc_fast::crc32_iscsi(payload) != header.checksum {
            if has_only_crlf(payload) {
                self.fault = Some(CONVERTED.into());
            }
            self.wasted += end as u64;
            return Ok(None);
        }
        self.pass(Header::BYTES);
        self.position += u64::from(header.stored_bytes);
        Ok(Some(Stored { header, payload: self.buffer.split_to(header.stored_bytes as usize).freeze() }))
    }

    fn pass(&mut self, bytes: usize) {
        self.buffer.advance(bytes);
        self.position += bytes as u64;
    }

    /// Reads until the buffer holds `bytes`, or the input ends.
    fn fill(&mut self, bytes: usize) -> anyhow::Result<()> {
        while self.buffer.len() < bytes && !self.ended {
            let held = self.buffer.len();
            self.buffer.resize(held + READ_BYTES, 0);
            let result = self.input.read(&mut self.buffer[held..]);
            self.buffer.truncate(held + result.as_ref().unwrap_or(&0));
            match result.as_ref().map_err(io::Error::kind) {
                Ok(0) | Err(ErrorKind::UnexpectedEof) => self.ended = true,
                // What unpacks the file can go no further.
                Err(ErrorKind::InvalidData) => {
                    (self.ended, self.fault) = (true, result.err().map(|it| it.to_string()));
                }
                Err(ErrorKind::Interrupted) => {}
                _ => _ = result.context("cannot read the recording")?,
            }
        }
        Ok(())
    }
}
