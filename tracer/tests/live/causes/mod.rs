//! Each cause of a lag, on a real server. The trace has to name it without SQL, and so has its recording.

mod archive;
mod exits;
mod primary;
mod processes;
mod recovery;
mod replay;
mod sources;
mod stream;

use std::fs;

use anyhow::Result;
use serde_json::Value;
use xtask::cluster::{Options, Pair, Settings};

use crate::support::{BRISK, Running, Trace, Traced, filler, program, report, unpacked};

const UPDATE: &str = "update t set n = n + 1";
const SWITCH: &str = "select pg_switch_wal()";
/// The standby soon tries again.
const EAGER: (&str, &str) = ("wal_retrieve_retry_interval", "200ms");

/// A pair with a small table, whose standby has caught up.
fn small_pair(options: Options, standby: Settings) -> Result<Pair> {
    let pair = options.start()?;
    pair.primary.sql("create table t as select 0 as n from generate_series(1, 50)")?;
    pair.clone_standby(&[&[EAGER], standby].concat())?;
    pair.catch_up()?;
    Ok(pair)
}

fn reconfigure(pair: &Pair, settings: Settings) -> Result<()> {
    pair.standby.configure(settings)?;
    pair.standby.reload()
}

/// A recorded trace of the standby.
struct Case<'a> {
    pair: &'a Pair,
    trace: Trace,
}

/// What a case has shown.
struct Found {
    summary: Value,
    /// All that it printed and recorded.
    everything: String,
    /// Its report for people.
    text: String,
}

impl<'a> Case<'a> {
    fn open(pair: &'a Pair) -> Result<Self> {
        Self::with(pair, "--no-sql")
    }

    fn with(pair: &'a Pair, flag: &str) -> Result<Self> {
        Self::start(pair, &[&format!("--pid={}", pair.standby.startup_pid()?), flag])
    }

    fn of_primary(pair: &'a Pair) -> Result<Self> {
        Self::start(pair, &["-D", &pair.primary.data().to_string_lossy()])
    }

    fn start(pair: &'a Pair, flags: &[&str]) -> Result<Self> {
        let recording = pair.root().join("case.fadvise");
        let _ = fs::remove_file(&recording);
        let common = [BRISK, "--format=json", "--fail-on=lagging", "--record"];
        Ok(Self { pair, trace: Trace::start(program().args(common).arg(recording).args(flags))? })
    }

    /// Waits for an interval with this cause, whose diagnosis is also as `wanted`.
    fn await_with(&self, cause: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        self.trace.interval(cause, |it| it["diagnosis"]["cause"] == cause && wanted(&it["diagnosis"]))
    }

    fn await_cause(&self, cause: &str) -> Result<Value> {
        self.await_with(cause, |_| true)
    }

    /// Ends the trace once it has named this cause.
    fn close(self, cause: &str) -> Result<Found> {
        self.await_cause(cause)?;
        let pair = self.pair;
        Found::of(pair, self.trace.interrupt()?, cause)
    }
}

impl Found {
    fn of(pair: &Pair, traced: Traced, cause: &str) -> Result<Self> {
        let (summary, recording) = (traced.summary(), pair.root().join("case.fadvise"));
        assert_eq!(summary["diagnosis"]["cause"], cause, "{summary}");
        assert_eq!(
            traced.status,
            Some(if ["none", "no_writes", "promoted"].contains(&cause) { 0 } else { 3 })
        );
        assert_eq!(report(&recording, &["--format=json"])?.summary(), summary);
        let text = report(&recording, &[])?.stdout;
        println!("{text}");
        let kept = format!("{}/tests/data/causes/{cause}.fadvise", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("FADVISE_TRACE_ACCEPT").is_some() && !fs::exists(&kept)? {
            fs::write(kept, fs::read(&recording)?)?;
        }
        Ok(Self {
            summary,
            text,
            everything: traced.stdout + &traced.stderr + &unpacked(&fs::read(recording)?)?,
        })
    }

    fn culprit(&self, what: &str) -> &Value {
        &self.summary["diagnosis"]["culprit"][what]
    }

    #[track_caller]
    fn shows(&self, words: &str) -> &Self {
        let evidence = &self.summary["diagnosis"]["evidence"];
        assert!(
            evidence.as_array().unwrap().iter().any(|it| it.as_str().unwrap().contains(words)),
            "{evidence}"
        );
        self
    }
}

fn diagnose(pair: &Pair, cause: &str) -> Result<Found> {
    Case::open(pair)?.close(cause)
}
