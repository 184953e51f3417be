//! Opens a file of an archive, and unpacks it if its first bytes call for that.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc::{Receiver, sync_channel};

use evidence::archive::gap::Cause;

/// Enough for every signature below.
const HEAD_BYTES: u64 = 32;
const BUFFER_BYTES: usize = 128 << 10;
/// What a thread hands over at once, and how often before it waits. Together they are a usual segment.
const PIECE_BYTES: u64 = 256 << 10;
const PIECES_AHEAD: usize = 64;

/// OpenSSL's, which pgBackRest uses, then age's and `OpenPGP`'s.
const ENCRYPTED: [&[u8]; 8] =
    [b"Salted__", b"age-encryption.org", b"-----BEGIN ", b"\x84", b"\x85", b"\x8c", b"\xc1", b"\xc3"];
const OTHER_PACKERS: [(&[u8], &str); 5] = [
    (b"\xfd7zXZ\0", "xz"),
    (b"\x5d\0\0", "lzma"),
    (b"\x89LZO", "lzop"),
    (b"\xff\x06\0\0sNaPpY", "snappy"),
    (b"PK\x03\x04", "zip"),
];

/// What a file holds.
pub(crate) struct Content {
    bytes: Box<dyn Read + Send>,
    pub packed: bool,
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.read(buffer)
    }
}

/// Opens only a regular file, and does not wait for a writer if it is a pipe.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

impl Content {
    pub(crate) fn open(path: &Path) -> Result<Self, Cause> {
        Self::of(open_regular(path)?)
    }

    pub(crate) fn of(input: File) -> Result<Self, Cause> {
        Ok(Self::unpack(input)?)
    }

    pub(crate) fn unpack(mut input: File) -> io::Result<Self> {
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        let input = Cursor::new(head.clone()).chain(input);
        let buffered = |input| BufReader::with_capacity(BUFFER_BYTES, input);
        let bytes: Box<dyn Read + Send> = match head[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(input))),
            [0x04, 0x22, 0x4d, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(buffered(input))),
            // pzstd begins with a frame that is to be skipped.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd::Decoder::with_buffer(buffered(input))?)
            }
            [b'B', b'Z', b'h', ..] => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(input))),
            _ => return Ok(Self { bytes: Box::new(input), packed: false }),
        };
        Ok(Self { bytes, packed: true })
    }

    /// Begins to unpack on a thread of its own, which ends when the result is dropped.
    pub(crate) fn ahead(self) -> io::Result<Self> {
        let (mut bytes, (hand_over, pieces)) = (self.bytes, sync_channel(PIECES_AHEAD));
        let unpack = move || {
            loop {
                let mut piece = Vec::with_capacity(PIECE_BYTES as usize);
                let read = bytes.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
                if piece.is_empty() && read.is_ok() || hand_over.send(Ok(piece)).is_err() {
                    return;
                }
                if let Err(error) = read {
                    return drop(hand_over.send(Err(error)));
                }
            }
        };
        std::thread::Builder::new().name("unpack".to_owned()).spawn(unpack)?;
        Ok(Self { bytes: Box::new(Pieces { pieces, piece: Cursor::default() }), ..self })
    }
}

struct Pieces {
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
}

impl Read for Pieces {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.position() == self.piece.get_ref().len() as u64 {
            let Ok(next) = self.pieces.recv() else { return Ok(0) };
            self.piece = Cursor::new(next?);
        }
        self.piece.read(buffer)
    }
}

/// Why a file that begins with `head`, once it is unpacked, is no WAL.
pub(super) fn stranger(head: &[u8]) -> Cause {
    match OTHER_PACKERS.iter().find(|(signature, _)| head.starts_with(signature)) {
        Some((_, packer)) => Cause::Packed(packer),
        None if head.is_empty() => Cause::Cut,
        None if ENCRYPTED.iter().any(|signature| head.starts_with(signature)) => Cause::Encrypted,
        None if head.iter().all(|&byte| byte == 0) => Cause::Unwritten,
        None => Cause::NotWal,
    }
}
