//! Gives the chunks of one server's recording by their time.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use evidence::Time;
use evidence::recording::header::Header;
use evidence::recording::scan::{Scanner, Stored};

use crate::recorder::{self, Series};

/// Bounds the files whose chunks are listed at a time.
const MOST_LISTED: usize = 4;

/// The newest chunks of a recording that is arriving.
#[derive(Clone)]
pub(crate) struct Memory {
    /// With the size that they have when they are unpacked, which also bounds the work of reading them.
    chunks: Arc<Mutex<(VecDeque<Stored>, usize)>>,
    most_bytes: usize,
}

impl Memory {
    pub(crate) fn new(most_bytes: usize) -> Self {
        Self { chunks: Arc::default(), most_bytes }
    }

    fn lock(&self) -> MutexGuard<'_, (VecDeque<Stored>, usize)> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn push(&self, chunk: &Stored) {
        let size = |it: &Stored| size_of::<Stored>() + it.payload.len().max(it.header.plain_bytes as usize);
        let (chunks, bytes) = &mut *self.lock();
        *bytes += size(chunk);
        // The copy does not keep the whole buffer that it was read into.
        chunks.push_back(Stored { header: chunk.header, payload: chunk.payload.to_vec().into() });
        while let Some(oldest) = chunks.pop_front_if(|_| *bytes > self.most_bytes) {
            *bytes -= size(&oldest);
        }
    }

    pub(crate) fn all(&self) -> Vec<Stored> {
        self.lock().0.iter().cloned().collect()
    }
}

/// One file, and the header and the payload's offset of each of its chunks.
pub(crate) struct Listing {
    number: usize,
    file: File,
    chunks: Vec<(Header, u64)>,
}

pub(crate) enum Tape {
    Memory(Memory),
    Files(Series, VecDeque<Listing>),
}

impl Tape {
    pub(crate) fn of(series: Series) -> Self {
        Self::Files(series, VecDeque::new())
    }

    pub(crate) fn span(&self) -> Option<(Time, Time)> {
        match self {
            Self::Files(series, _) => Some((series.first, series.last)),
            Self::Memory(memory) => {
                let chunks = &memory.lock().0;
                Some((chunks.front()?.header.first, chunks.back()?.header.last))
            }
        }
    }

    /// The chunks that end from one time to another. Of more than fit in `most_bytes`, unpacked, only the latest.
    pub(crate) fn between(&mut self, from: Time, to: Time, most_bytes: u64) -> Result<Vec<Stored>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let mut is_wanted = |header: &Header| {
            bytes += u64::from(header.plain_bytes);
            header.last >= from && bytes <= most_bytes
        };
        match self {
            Self::Memory(memory) => {
                let chunks = &memory.lock().0;
                let earlier = chunks.iter().rev().skip_while(|it| it.header.last > to);
                found.extend(earlier.take_while(|it| is_wanted(&it.header)).cloned());
            }
            Self::Files(series, listings) => 'files: {
                for number in (0..series.files.len()).rev().filter(|it| series.files[*it].1 <= to) {
                    let Some(Listing { file, chunks, .. }) = listing(series, number, listings)? else {
                        continue;
                    };
                    for &(header, offset) in chunks.iter().rev().skip_while(|(header, _)| header.last > to) {
                        if !is_wanted(&header) {
                            break 'files;
                        }
                        let mut payload = vec![0; header.stored_bytes as usize];
                        file.read_exact_at(&mut payload, offset)?;
                        found.push(Stored { header, payload: payload.into() });
                    }
                }
            }
        }
        found.reverse();
        Ok(found)
    }
}

/// `None` if `watch` has removed the file meanwhile.
fn listing<'a>(
    series: &Series,
    number: usize,
    kept: &'a mut VecDeque<Listing>,
) -> Result<Option<&'a Listing>> {
    if kept.iter().all(|it| it.number != number) {
        let Some(file) = recorder::open(&series.files[number].0)? else { return Ok(None) };
        let (mut scanner, mut chunks) = (Scanner::new(&file), Vec::new());
        while let Some(Stored { header, .. }) = scanner.next_chunk()? {
            chunks.push((header, scanner.position - u64::from(header.stored_bytes)));
        }
        kept.truncate(MOST_LISTED - 1);
        kept.push_front(Listing { number, file, chunks });
    }
    Ok(kept.iter().find(|it| it.number == number))
}
