//! A standby that can be put in trouble again and again, and what a deployed `watch` must then show and record.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::cluster::{Options, Pair};
use crate::process::{Run, wait_for};
use crate::scenario::{self, Scenario};
use crate::tools;
use crate::versions::USUAL;
use crate::watch::{Scrape, Watch};

/// The scenario's table.
pub(super) const TABLE: &str = "public.wide";
/// Replay makes some 3,300 calls, and each reads from disk. At this rate the backlog lasts far longer than a tracer
/// takes to notice it.
const READ_IOPS: u32 = 150;
/// So many of them must get their class.
const CALLS: u64 = 300;
/// What a sandbox or a missing capability would take away.
const EVIDENCE: [&str; 6] = ["wal", "descriptors", "disk_reads", "device", "settings", "wait_events"];

pub(super) struct Incidents {
    pub pair: Pair,
    scenario: &'static Scenario,
    /// Reads the recordings.
    tracer: PathBuf,
    recordings: PathBuf,
}

impl Incidents {
    /// The caller starts the standby.
    pub(super) fn prepare(tracer: &Path, recordings: PathBuf) -> Result<Self> {
        let scenario = scenario::named("row-per-page")?;
        let pair = Options::new(tools::postgres(USUAL)?).settings(scenario.settings).start()?;
        (scenario.load)(&pair, 1)?;
        pair.base_backup(&[])?;
        pair.standby.configure(&[("shared_buffers", "1MB")])?;
        Ok(Self { pair, scenario, tracer: tracer.to_owned(), recordings })
    }

    /// Replays a backlog under a cap on reads, until the metrics and the recording show it and `meanwhile` has run.
    /// `label` is the standby's.
    pub(super) fn cause(
        &self,
        watch: &Watch,
        label: &str,
        meanwhile: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (pair, label) = (&self.pair, format!(r#"standby="{label}""#));
        watch.until("the standby", |it| it.sum("attached", &label) == Some(1.0))?;
        let covered =
            |it: &Scrape| it.sum("fadvise_calls_total", r#"class="fpi_covered""#).unwrap_or(0.0) as u64;
        let recorded = |summary: &Value| summary["fadvise"]["fpi_covered"].as_u64().unwrap_or(0);
        // There may be no recording yet.
        let before = (covered(&watch.scrape()?), recorded(&self.report().unwrap_or_default()));
        let backlog = pair.queue(|| {
            pair.primary.sql("checkpoint")?;
            (self.scenario.workload)(pair, 1)
        })?;

        pair.standby.evict()?;
        pair.standby.limit_read_iops(Some(READ_IOPS))?;
        pair.resume()?;

        let scrape = watch.until("classified calls and the verdict", |it| {
            covered(it) >= before.0 + CALLS && it.sum("verdict", r#"verdict="harmful""#) == Some(1.0)
        })?;
        for evidence in EVIDENCE {
            let missing = scrape.sum("evidence_missing", &format!(r#"evidence="{evidence}""#));
            ensure!(missing == Some(0.0), "the trace lacks {evidence}:\n{}", watch.said("").join("\n"));
        }
        ensure!(scrape.sum("recording_up", &label) == Some(1.0), "it does not record:\n{}", scrape.text);
        let mut summary = Value::Null;
        wait_for("the calls, the table's name and the cap in the recording", 60, || {
            thread::sleep(Duration::from_millis(300));
            summary = self.report()?;
            let has = |list: &str, field: &str, wanted: Value| {
                summary[list].as_array().into_iter().flatten().any(|item| item[field] == wanted)
            };
            Ok(recorded(&summary) >= before.1 + CALLS
                && has("relations", "name", TABLE.into())
                && has("devices", "read_iops_limit", READ_IOPS.into()))
        })
        .with_context(|| summary.to_string())?;
        meanwhile()?;

        pair.standby.limit_read_iops(None)?;
        pair.wait_replayed(&backlog.end)?;
        let log = watch.said("");
        let since_attach = log.iter().rev().take_while(|line| !line.starts_with("tracing"));
        let warnings = Vec::from_iter(since_attach.filter(|line| line.starts_with("warning")));
        ensure!(warnings.is_empty(), "watch warned: {warnings:#?}");
        println!("  harmful, with {} calls classified and recorded so far", recorded(&summary));
        Ok(())
    }

    /// The summary of all recordings.
    pub(super) fn report(&self) -> Result<Value> {
        let output =
            Command::new(&self.tracer).arg("report").arg(&self.recordings).arg("--format=json").text()?;
        Ok(serde_json::from_str(output.lines().last().context("the report is empty")?)?)
    }
}
