//! Lists the incidents of a recording from its bookmarks. A trace without those has to be analysed.

use anyhow::Result;
use evidence::recording::compress::Decompressor;
use evidence::recording::decode::Chunk;
use evidence::recording::header::Header;
use evidence::recording::reader::Reader;
use evidence::recording::scan::{Scanner, Stored};
use evidence::{Fact, Incident, Observation};
use judge::{Analyzer, Options};

use crate::recorder::{self, Series};

pub(crate) fn bookmarks(stored: &Stored, decompressor: &mut Decompressor) -> Vec<Incident> {
    let columns =
        stored.header.has(Header::BOOKMARK).then(|| decompressor.unpack(&stored.header, &stored.payload));
    let facts = columns.flatten().and_then(Chunk::new).into_iter().flat_map(|chunk| chunk.facts());
    facts.filter_map(|fact| if let Fact::Bookmark(incident) = fact { Some(incident) } else { None }).collect()
}

pub(crate) fn incidents(series: &Series) -> Result<Vec<Incident>> {
    let (mut found, mut decompressor, mut analyzer) = (Vec::new(), Decompressor::new()?, None::<Analyzer>);
    let mut reader = Reader::new(None, |it: &Observation| {
        Analyzer::follow(&mut analyzer, Options::default(), it, &mut ())
    })?;
    for (path, _) in &series.files {
        let Some(mut scanner) = recorder::open(path)?.map(Scanner::new) else { continue };
        while let Some(stored) = scanner.next_chunk()? {
            match stored.header.has(Header::BOOKMARKED) {
                true => found.extend(bookmarks(&stored, &mut decompressor)),
                false => _ = reader.take(stored),
            }
        }
    }
    // It fails if all was bookmarked.
    _ = reader.finish();
    found.extend(analyzer.and_then(|it| it.findings()).into_iter().flat_map(|it| it.incidents));
    Ok(judge::incidents::tidy(found))
}
