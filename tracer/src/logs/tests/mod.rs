//! What the tests of logs share.

mod captures;
mod descriptors;
mod generated;
mod lines;
mod prefixes;

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use evidence::logs::decompressed;
use evidence::{Call, Evidence, Fact, Object, Observation, Operation, Start};

use super::{Options, read};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/logs").join(name)
}

fn capture(name: &str) -> String {
    let packed = std::fs::read(data(name)).unwrap();
    std::io::read_to_string(decompressed(&packed[..]).unwrap()).unwrap()
}

fn with_archive() -> Options {
    Options { wal_dir: Some(data("archive")), fds: None }
}

/// The observations of a log.
#[derive(Debug, PartialEq)]
struct Seen(Vec<Observation>);

fn observe(log: impl AsRef<[u8]>, options: &Options) -> anyhow::Result<Seen> {
    let mut seen = Vec::new();
    read(decompressed(log.as_ref())?, options, &mut |observation| {
        seen.push(observation.clone());
        ControlFlow::Continue(())
    })?;
    Ok(Seen(seen))
}

fn seen(log: impl AsRef<[u8]>) -> Seen {
    observe(log, &Options::default()).unwrap()
}

fn refusal(log: impl AsRef<[u8]>, options: &Options) -> String {
    format!("{:#}", observe(log, options).unwrap_err())
}

impl Seen {
    fn facts(&self) -> impl Iterator<Item = &Fact> {
        self.0.iter().filter_map(|seen| if let Observation::Fact(fact) = seen { Some(&**fact) } else { None })
    }

    fn start(&self) -> &Start {
        let Some(Fact::Start(start)) = self.facts().next() else { panic!("no start: {self:?}") };
        start
    }

    fn calls(&self) -> Vec<Call> {
        self.0
            .iter()
            .filter_map(|seen| if let Observation::Call(call) = seen { Some(*call) } else { None })
            .collect()
    }

    fn objects(&self, operation: Operation) -> Vec<Object> {
        self.calls().iter().filter(|call| call.operation == operation).map(|call| call.object).collect()
    }

    fn gaps(&self) -> Vec<u64> {
        self.facts()
            .filter_map(|fact| if let Fact::Gap(gap) = fact { Some(gap.events) } else { None })
            .collect()
    }

    fn says(&self, part: &str) -> bool {
        self.facts().any(|fact| matches!(fact, Fact::Missing { reason: Some(it), .. } if it.contains(part)))
    }

    /// The last word on `wanted`, or an empty one.
    fn missing(&self, wanted: Evidence) -> &str {
        let reasons = self.facts().filter_map(|fact| match fact {
            Fact::Missing { evidence, reason } if *evidence == wanted => Some(reason.as_deref()),
            _ => None,
        });
        reasons.last().flatten().unwrap_or_default()
    }
}
