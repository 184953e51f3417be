//! `fadvise-trace cluster`: traces several servers at once, and follows the worst trouble to its root.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use evidence::recording::reader::Reader;
use judge::cluster::Node;
use judge::{Analyzer, Options};
use report::render::cluster;
use report::render::text::Style;

use super::moment;
use super::options::TraceFormat;
use super::report::deliver;
use crate::nodes::{self, Address, Link, Via};
use crate::output::{self, say};
use crate::recorder::{SingleFile, stem};

/// Bounds the memory for all that the nodes send. Of more, the newest is kept.
const MOST_BYTES: usize = 1 << 30;
/// A node that began late is awaited for this long after the duration.
const GRACE: Duration = Duration::from_millis(2500);
/// One that has sent nothing is awaited until the duration is over, and for at least this long.
const FIRST_WORD: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(super) struct Cluster {
    /// HOST, HOST:DATADIR, or a data directory on this host. With none, every server here
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    #[command(flatten)]
    via: Via,
    /// Trace each node for this long
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = moment::length)]
    duration: Duration,
    /// Also store each node's recording in this folder, for `fadvise-trace report`
    #[arg(long, value_name = "DIR")]
    record_dir: Option<PathBuf>,
    /// Text for people, or one JSON object for programs
    #[arg(long, value_enum, default_value = "text")]
    format: TraceFormat,
}

pub(super) fn addresses(given: &[String]) -> Result<Vec<Address>> {
    if given.is_empty() { nodes::all_here() } else { given.iter().map(|it| Address::parse(it)).collect() }
}

/// Becomes true at a signal that would have ended the program.
pub(super) fn interruption() -> Result<Arc<AtomicBool>> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::clone(&flag)).context("cannot catch signals")?;
    }
    Ok(flag)
}

pub(super) fn run(options: &Cluster) -> Result<ExitCode> {
    let (addresses, interrupted) = (addresses(&options.nodes)?, interruption()?);
    if let Some(folder) = &options.record_dir {
        crate::recorder::create_folder(folder)
            .with_context(|| format!("cannot record to the folder {}", folder.display()))?;
    }
    let (began, duration) = (Instant::now(), options.duration);
    let links = Link::to_all(&addresses, &options.via, Some(duration), MOST_BYTES)?;
    let is_awaited = |link: &Link| {
        let state = link.state();
        let patience = if state.heard.is_some() { duration + GRACE } else { duration.max(FIRST_WORD) };
        state.ended.is_none() && began.elapsed() < patience
    };
    while links.iter().any(is_awaited) && !interrupted.load(Relaxed) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let fresh_from = began + began.elapsed().min(duration).saturating_sub(GRACE);
    let answers = Vec::from_iter(links.into_iter().map(|link| {
        let is_fresh = link.state().heard >= Some(fresh_from);
        (link.given.clone(), link.memory.all(), (!is_fresh).then(|| link.silence()))
    }));
    let mut nodes = Vec::new();
    for (number, (given, chunks, silence)) in (1..).zip(answers) {
        if let Some(folder) = options.record_dir.as_ref().filter(|_| !chunks.is_empty()) {
            let name = format!(
                "{}-{}-{number}.fadvise",
                stem(&given),
                jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ")
            );
            if let Err(error) = SingleFile::create(&folder.join(name)).and_then(|file| file.fill(&chunks)) {
                say(&format!("warning: {error:#}"));
            }
        }
        let mut analyzer = None;
        let mut reader =
            Reader::new(None, |it: &_| Analyzer::follow(&mut analyzer, Options::default(), it, &mut ()))?;
        chunks.into_iter().for_each(|chunk| _ = reader.take(chunk));
        let unread = reader.finish().err().map(|error| format!("What it sent cannot be read: {error:#}."));
        let findings = silence
            .or(unread)
            .map_or_else(|| analyzer.and_then(|it| it.findings()).ok_or("It sent no trace.".to_owned()), Err);
        let mut node = Node { given, findings };
        node.given =
            node.member().filter(|_| options.nodes.is_empty()).cloned().unwrap_or(node.given.clone());
        nodes.push(node);
    }
    let has_answer = nodes.iter().any(|it| it.findings.is_ok());
    let joined = report::Cluster::of(nodes);
    let document = match options.format {
        TraceFormat::Json => cluster::json(&joined),
        TraceFormat::Text => {
            cluster::text(&joined, Style { colour: output::colourful(), timeline: false, verbose: false })
        }
    };
    deliver(&document, None)?;
    Ok(if has_answer { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
