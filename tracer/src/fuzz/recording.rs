//! Reports on a recording. An input is a byte of flags, then a part for each chunk: its header and its columns.
//!
//! The target compresses each chunk and gives it its checksums. A part without columns is stored as it is.

use evidence::SECOND;
use evidence::recording::column::{self, Columns};
use evidence::recording::compress::{Compressor, Decompressor};
use evidence::recording::header::{Header, MARKER, SIGNATURE};

use super::report::{Flags, Reporter};
use super::{PART, Target, data, split};

pub(super) const TARGET: Target = Target { name: "recording", run, seeds };

const COLUMN: &[u8] = b"\n=column=\n";
/// The bytes of a header between its marker and its own checksum.
const FIELDS: std::ops::Range<usize> = MARKER.len()..Header::BYTES - 4;
/// About how many calls and references a seed keeps of each chunk, since short inputs run faster.
const SEED_OBSERVATIONS: usize = 60;

fn run(input: &[u8]) -> Option<()> {
    let flags = Flags(*input.first()?);
    let mut compressor = Compressor::new().unwrap();
    let mut file = SIGNATURE.to_vec();
    for part in split(&input[1..], PART) {
        file.extend(pack(part, &mut compressor).as_deref().unwrap_or(part));
    }
    // Far enough on for the reader to skip chunks.
    let first = Header::parse(&file[SIGNATURE.len()..]).filter(|_| flags.has(Flags::FROM));
    let from = first.map(|header| header.last.plus(6 * SECOND));
    let mut reporter = Reporter::new(flags);
    evidence::recording::read(&file[..], from, &mut |observation| reporter.observe(observation)).ok()?;
    reporter.render()
}

/// A size in the part's header stands, unless it is 0.
fn pack(part: &[u8], compressor: &mut Compressor) -> Option<Vec<u8>> {
    let (fields, rest) = part.split_at_checked(FIELDS.len())?;
    let mut columns = Columns::<Vec<u8>>::default();
    for (column, bytes) in columns.all().into_iter().zip(split(rest.strip_prefix(COLUMN)?, COLUMN)) {
        column.extend(bytes);
    }
    let mut bytes = [&MARKER, fields].concat();
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    let given = Header::parse(&bytes).unwrap();
    let mut chunk = compressor.pack(given, columns).unwrap();
    let right = Header::parse(&chunk).unwrap();
    let choose = |given, right| if given == 0 { right } else { given };
    let stored_bytes = choose(given.stored_bytes, right.stored_bytes);
    let plain_bytes = choose(given.plain_bytes, right.plain_bytes);
    chunk[..Header::BYTES].copy_from_slice(&Header { stored_bytes, plain_bytes, ..right }.to_bytes());
    Some(chunk)
}

fn seeds() -> Vec<Vec<u8>> {
    let file = std::fs::read(data("version-1.fadvise")).unwrap();
    let (mut rest, mut parts) = (&file[SIGNATURE.len()..], Vec::new());
    while let Some(header) = Header::parse(rest) {
        let chunk = rest.split_off(..Header::BYTES + header.stored_bytes as usize).unwrap();
        parts.push(thinned(header, &chunk[Header::BYTES..]));
    }
    let runs = [1, 3].into_iter().flat_map(|length| parts.chunks(length));
    runs.flat_map(|run| [0, Flags::HTML].map(|flags| [vec![flags], run.join(PART)].concat())).collect()
}

/// A real chunk as a part, with all of its facts and few of its other observations.
fn thinned(header: Header, stored: &[u8]) -> Vec<u8> {
    let mut decompressor = Decompressor::new().unwrap();
    let mut columns = decompressor.unpack(&header, stored).unwrap();
    let (mut order, mut seen) = (Vec::new(), 0usize);
    let stride = columns.order.len() / SEED_OBSERVATIONS + 1;
    while let Some(shape) = column::take(&mut columns.order) {
        if shape == 0 || seen.is_multiple_of(stride) {
            column::put(&mut order, shape);
        }
        seen += 1;
    }
    columns.order = &order;
    let mut part = Header { stored_bytes: 0, plain_bytes: 0, ..header }.to_bytes()[FIELDS].to_vec();
    // The columns after the order hold a few bytes for each observation.
    let limits = [usize::MAX; 5].into_iter().chain(std::iter::repeat(4 * SEED_OBSERVATIONS));
    for (column, limit) in columns.all().into_iter().zip(limits) {
        part.extend([COLUMN, &column[..column.len().min(limit)]].concat());
    }
    part
}
