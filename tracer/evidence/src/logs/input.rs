//! Turns a file as people save it (gzip, UTF-16, a BOM, any line ending) into lines of bounded length.

use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};

use anyhow::bail;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

/// The memory that one line takes. A page under `strace -s 8192 -xx` is 32 KiB.
pub(super) const LONGEST_LINE: usize = 1 << 20;
/// How much of a file is looked at to tell its kind.
const HEAD_BYTES: u64 = 4096;
const BUFFER_BYTES: usize = 64 << 10;
const ESCAPE: u8 = 0x1b;
const NO_BREAK_SPACE: &str = "\u{A0}";

/// Unpacks `input` if it starts like gzip. A cut or damaged file gives what it holds, and then an error.
pub fn decompressed<'a>(input: impl BufRead + 'a) -> anyhow::Result<Box<dyn BufRead + 'a>> {
    let (head, input) = peeked(input)?;
    if !head.starts_with(b"\x1f\x8b") {
        return Ok(Box::new(input));
    }
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, Gzip(Ok(MultiGzDecoder::new(input))))))
}

/// The first bytes of `input`, and all of it.
fn peeked(mut input: impl BufRead) -> anyhow::Result<(Vec<u8>, impl BufRead)> {
    let mut head = Vec::new();
    match input.by_ref().take(HEAD_BYTES).read_to_end(&mut head) {
        Err(error) if head.is_empty() => Err(error.into()),
        _ => Ok((head.clone(), Cursor::new(head).chain(input))),
    }
}

/// Repeats its error, so that a look at a file's beginning cannot use it up.
struct Gzip<R>(Result<MultiGzDecoder<R>, &'static str>);

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let decoder = self.0.as_mut().map_err(|fault| io::Error::new(ErrorKind::InvalidData, *fault))?;
        self.0 = Err(match decoder.read(buffer) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                "the gzip file is cut short; copy it again"
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                "the gzip file is damaged, perhaps also in what was read; copy it again"
            }
            other => return other,
        });
        self.read(buffer)
    }
}

/// One line, without the space around it.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub number: u64,
    pub text: &'a [u8],
    /// Whether a line ending followed. If not, the line may have been cut off.
    pub ended: bool,
}

/// The lines of a text.
pub(super) struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    line: Vec<u8>,
    number: u64,
    after_return: bool,
    /// Whether a line had a NUL byte. A log can have some, after a crash or a rotation.
    pub binary: bool,
}

impl<'a> Lines<'a> {
    /// Refuses archives and the like.
    pub(super) fn new(input: impl BufRead + 'a) -> anyhow::Result<Self> {
        let (head, input) = peeked(input)?;
        refuse_packed(&head)?;
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(input);
        let input = Box::new(BufReader::with_capacity(BUFFER_BYTES, text));
        Ok(Self { input, line: Vec::new(), number: 0, after_return: false, binary: false })
    }

    /// Of a line longer than [`LONGEST_LINE`], each piece comes as a line, with the same number.
    pub(super) fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let number = self.number + 1;
        let ended = self.fill()?;
        if !ended && self.line.is_empty() {
            return Ok(None);
        }
        self.number += u64::from(ended);
        if memchr::memchr3(0, ESCAPE, NO_BREAK_SPACE.as_bytes()[0], &self.line).is_some() {
            self.binary |= self.line.contains(&0);
            let text = String::from_utf8_lossy(&self.line).replace(NO_BREAK_SPACE, " ");
            self.line = anstream::adapter::strip_str(&text).to_string().into();
        }
        let text = self.line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&self.line).trim_ascii();
        Ok(Some(Line { number, text, ended }))
    }

    /// Reads up to a line ending, and says whether it met one.
    fn fill(&mut self) -> io::Result<bool> {
        self.line.clear();
        while self.line.len() < LONGEST_LINE {
            let bytes = match self.input.fill_buf() {
                Ok([]) => break,
                Ok(bytes) => &bytes[..bytes.len().min(LONGEST_LINE - self.line.len())],
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error),
            };
            if std::mem::take(&mut self.after_return) && bytes[0] == b'\n' {
                self.input.consume(1);
                continue;
            }
            let ending = memchr::memchr2(b'\n', b'\r', bytes);
            let length = ending.unwrap_or(bytes.len());
            self.line.extend_from_slice(&bytes[..length]);
            self.after_return = bytes.get(length) == Some(&b'\r');
            self.input.consume(length + usize::from(ending.is_some()));
            if ending.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn refuse_packed(head: &[u8]) -> anyhow::Result<()> {
    const PACKED: [(&[u8], &str, &str); 6] = [
        (b"\x28\xb5\x2f\xfd", "zstd", "zstd -dc"),
        (b"\xfd7zXZ", "xz", "xz -dc"),
        (b"BZh91AY", "bzip2", "bzip2 -dc"),
        (b"\x04\x22\x4d\x18", "lz4", "lz4 -dc"),
        (b"PK\x03\x04", "zip", "unzip -p"),
        (b"\x1f\x8b", "gzip twice", "gzip -dc"),
    ];
    if let Some((_, name, command)) = PACKED.iter().find(|(magic, ..)| head.starts_with(magic)) {
        bail!("this file is compressed with {name}; unpack it first, with `{command} FILE > unpacked`");
    }
    if head.starts_with(b"PERFILE2") {
        bail!("this is a binary perf.data file; turn it into text with `perf trace -i FILE -o startup.log`");
    }
    if head.get(257..262) == Some(b"ustar") {
        bail!("this is a tar archive; unpack it with `tar -xf FILE`, and name one file in it");
    }
    Ok(())
}
