//! Opens what `report` is given, tells by its content what it is, and reads its observations.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use evidence::quote::shell;
use evidence::units::timestamp;
use evidence::{Clock, Observation, Time, logs, recording};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::options::Reading;
use crate::recorder::Series;

/// Enough to reach an intact chunk of a recording whose start is damaged.
const SNIFFED_BYTES: u64 = 1 << 20;
/// The observations that pass between the threads at once. Fewer would have them wake each other too often.
const BATCH: usize = 8192;
/// A report that takes longer than this shows its progress.
const PATIENCE: Duration = Duration::from_millis(500);

pub(super) enum Source<'a> {
    Stream { path: &'a Path, log: crate::logs::Options },
    Folder(Series),
}

impl<'a> Source<'a> {
    /// One for each server that the path has, or for the one that is chosen.
    pub(super) fn all(path: &'a Path, reading: &Reading) -> Result<Vec<Self>> {
        let log = crate::logs::Options { wal_dir: reading.wal_dir.clone(), fds: reading.fds.clone() };
        if !path.is_dir() {
            ensure!(reading.standby.is_none(), "--standby is only for a folder of recordings. Leave it out");
            return Ok(vec![Self::Stream { path, log }]);
        }
        refuse_log_options(&log)?;
        let mut all = crate::recorder::list(path)?;
        ensure!(
            !all.is_empty(),
            "{} holds no recordings. Name a file, or the folder that `watch --record-dir` writes to",
            path.display()
        );
        if let Some(label) = &reading.standby {
            let chosen = all.iter().position(|it| it.label == label.trim_end_matches('/'));
            all = vec![all.swap_remove(chosen.ok_or_else(|| choose(path, &all))?)];
        }
        Ok(all.into_iter().map(Self::Folder).collect())
    }

    /// The servers that a report on this one path is of. Several are a cluster, which takes a primary.
    pub(super) fn of(path: &'a Path, reading: &Reading, may_be_cluster: bool) -> Result<Vec<Self>> {
        let sources = Self::all(path, reading)?;
        if sources.len() == 1 {
            return Ok(sources);
        }
        let mut all = Vec::from_iter(
            sources
                .into_iter()
                .filter_map(|it| if let Self::Folder(series) = it { Some(series) } else { None }),
        );
        let standbys = all.iter().filter(|it| !it.of_primary).count();
        if standbys == 1 && all.iter().all(|it| it.by_watch) {
            all.retain(|it| !it.of_primary);
        } else if standbys == all.len() || !may_be_cluster {
            return Err(choose(path, &all));
        }
        Ok(all.into_iter().map(Self::Folder).collect())
    }

    /// One for each server of several paths. The files of one server are read as one stream.
    pub(super) fn together(paths: &'a [PathBuf], reading: &Reading) -> Result<Vec<Self>> {
        ensure!(reading.standby.is_none(), "--standby is only for one folder. Leave it out");
        let (mut files, mut others) = (Vec::new(), Vec::new());
        for source in paths
            .iter()
            .map(|path| Self::all(path, reading))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
        {
            match source.series()? {
                Some(series) => files.extend(series.files.into_iter().map(|(path, _)| path)),
                None => others.push(source),
            }
        }
        Ok(crate::recorder::among(files)?.into_iter().map(Self::Folder).chain(others).collect())
    }

    pub(super) fn name(&self) -> String {
        match self {
            Self::Folder(series) => series.label.clone(),
            Self::Stream { path, .. } => path.to_string_lossy().into_owned(),
        }
    }

    /// Its files, unless it is a log, a pipe, or packed.
    pub(super) fn series(&self) -> Result<Option<Series>> {
        match self {
            Self::Folder(series) => Ok(Some(series.clone())),
            Self::Stream { path, .. } if self.can_rewind() => crate::recorder::single(path),
            Self::Stream { .. } => Ok(None),
        }
    }

    /// When the last observation was made, if that is known beforehand.
    pub(super) fn last(&self) -> Option<Time> {
        match self {
            Self::Folder(series) => Some(series.last),
            Self::Stream { .. } => None,
        }
    }

    /// Whether it can be read twice.
    pub(super) fn can_rewind(&self) -> bool {
        match self {
            Self::Folder(_) => true,
            Self::Stream { path, .. } => *path != "-" && path.is_file(),
        }
    }

    /// Like [`Self::read`], with the decoding on another core.
    pub(super) fn read_ahead(
        &self,
        from: Option<Time>,
        each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
    ) -> Result<()> {
        let (sender, batches) = sync_channel(2);
        let decode = move || {
            let mut batch = Vec::with_capacity(BATCH);
            let result = self.read(from, &mut |observation| {
                batch.push(match observation {
                    Observation::Reference(reference) => Observation::Reference(*reference),
                    other => other.clone(),
                });
                let full = batch.len() == BATCH;
                match full && sender.send(std::mem::replace(&mut batch, Vec::with_capacity(BATCH))).is_err() {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            });
            let _ = sender.send(batch);
            result
        };
        std::thread::scope(|scope| {
            let decoder =
                std::thread::Builder::new().spawn_scoped(scope, decode).context("cannot start a thread")?;
            let _ = batches.into_iter().try_for_each(|batch| batch.iter().try_for_each(&mut *each));
            decoder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// What lies well before `from` may be left out.
    pub(super) fn read(
        &self,
        from: Option<Time>,
        each: &mut impl FnMut(&Observation) -> ControlFlow<()>,
    ) -> Result<()> {
        let (path, log) = match self {
            Self::Stream { path, log } => (path, log),
            Self::Folder(series) => {
                let progress = Progress::new(series.bytes);
                return series.read(from, &mut |bytes| progress.advance(bytes), each);
            }
        };
        let name = if *path == "-" { "standard input".into() } else { path.to_string_lossy() };
        let input: Box<dyn Read> = if path.as_os_str() == "-" {
            Box::new(io::stdin())
        } else {
            let file = File::open(path).map_err(|error| cannot_open(&name, &error))?;
            Box::new(Watched { progress: Progress::new(file.metadata()?.len()), file })
        };
        let read = || {
            let mut input = logs::decompressed(BufReader::with_capacity(1 << 16, input))?;
            let mut head = Vec::new();
            // What fails here fails again below, where the reader can say what it lost.
            let _ = input.by_ref().take(SNIFFED_BYTES).read_to_end(&mut head);
            let is_recording = recording::is_recording(&head);
            let input: Box<dyn BufRead> = Box::new(Cursor::new(head).chain(input));
            if is_recording {
                refuse_log_options(log)?;
                recording::read(input, from, each)
            } else {
                crate::logs::read(input, log, each)
            }
        };
        read().context(name.into_owned())
    }
}

fn choose(folder: &Path, all: &[Series]) -> anyhow::Error {
    let date = |at| timestamp(at, Clock::Utc, 0).unwrap_or_default();
    let line = |it: &Series| {
        format!("\n  --standby {}  # {} to {}", shell(&it.label), date(it.first), date(it.last))
    };
    anyhow::anyhow!(
        "{} holds these standbys. Choose one:{}",
        folder.display(),
        String::from_iter(all.iter().map(line))
    )
}

fn cannot_open(name: &str, error: &io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        io::ErrorKind::PermissionDenied => "Run as its owner, or ask for a copy",
        _ => "Name a recording, a folder of recordings or a log, or - for standard input",
    };
    anyhow::anyhow!("cannot open {name}: {}. {remedy}", error.kind())
}

fn refuse_log_options(log: &crate::logs::Options) -> Result<()> {
    let given = log.wal_dir.is_some() || log.fds.is_some();
    ensure!(
        !given,
        "a recording holds its WAL references and file names already. Leave out --wal-dir and --fds"
    );
    Ok(())
}

/// A bar on standard error, if that is a terminal. It is gone when this is dropped.
pub(super) struct Progress {
    bar: ProgressBar,
    began: Instant,
}

impl Progress {
    pub(super) fn new(bytes: u64) -> Self {
        let style = ProgressStyle::with_template("reading {wide_bar} {percent}% {eta}");
        let bar = ProgressBar::with_draw_target(Some(bytes), ProgressDrawTarget::hidden());
        Self { bar: bar.with_style(style.expect("the template is valid")), began: Instant::now() }
    }

    pub(super) fn advance(&self, done: u64) {
        if self.bar.is_hidden() && self.began.elapsed() > PATIENCE {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(done);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

struct Watched {
    file: File,
    progress: Progress,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file
            .read(buffer)
            .inspect(|&bytes| self.progress.advance(self.progress.bar.position() + bytes as u64))
    }
}
