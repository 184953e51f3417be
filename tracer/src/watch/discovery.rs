//! Finds servers as they appear or change their role, and opens each on a thread of its own, where it may hang alone.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use evidence::Pid;
use tokio::sync::{mpsc, oneshot};

use super::journal::Journal;
use super::registry::Registry;
use crate::server::{self, Choice, Directory, GRACE, Marker, Subject};

/// How often to list the host's processes. With `GRACE`, it bounds how much of a new server's replay is missed.
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// The same while there are servers, and none is missing. Looking is much of what a calm `watch` costs.
const LOOK_RARELY: Duration = Duration::from_secs(1);
/// The wait after a failure doubles, from the first of these to the second. The first outlasts `LOOK_EVERY`.
const RETRY: (Duration, Duration) = (Duration::from_millis(600), Duration::from_secs(30));
/// Bounds the threads. It is several times what the probes can follow.
const MOST_CANDIDATES: usize = 256;

/// A server to attach to, and where to say how that went.
pub(super) type Offer = (Subject, oneshot::Sender<Result<()>>);

#[derive(Clone)]
struct Discovery {
    data_directory: Option<PathBuf>,
    offers: mpsc::Sender<Offer>,
    journal: Journal,
    registry: Registry,
}

/// Offers every server, or only the one in `data_directory`, until it is taken. That one is also
/// offered while it is down.
pub(super) fn start(
    data_directory: Option<PathBuf>,
    journal: Journal,
    registry: Registry,
) -> Result<mpsc::Receiver<Offer>> {
    journal.say(match &data_directory {
        None => "waiting for servers on this host".to_owned(),
        Some(path) if path.is_dir() => format!("waiting for a server in {}", path.display()),
        Some(path) => format!(
            "waiting for a server in {}, which is no folder here: check -D, unless it is a container's path",
            path.display()
        ),
    });
    let (offers, taken) = mpsc::channel(1);
    let discovery = Discovery { data_directory, offers, journal, registry };
    super::spawn("discovery", move || discovery.search())?;
    Ok(taken)
}

impl Discovery {
    fn search(&self) {
        // Dropping a sender tells the process's thread that the process is gone.
        let mut known = HashMap::<Pid, Sender<()>>::new();
        let (mut most, mut looking) = (0, None);
        while !self.offers.is_closed() {
            if looking.as_ref().is_none_or(JoinHandle::is_finished) && !self.registry.has_trace() {
                looking = self.offer_if_down();
            }
            let markers = server::markers();
            known.retain(|pid, _| markers.contains_key(pid));
            for (pid, marker) in markers {
                if known.contains_key(&pid) || known.len() == MOST_CANDIDATES {
                    continue;
                }
                let (discovery, (alive, gone)) = (self.clone(), channel());
                match super::spawn("open", move || discovery.pursue(pid, marker, &gone)) {
                    Ok(()) => drop(known.insert(pid, alive)),
                    Err(error) => self.journal.say_once(format!("warning: {error:#}")),
                }
            }
            most = known.len().max(most);
            std::thread::sleep(if most > 0 && known.len() == most { LOOK_RARELY } else { LOOK_EVERY });
        }
    }

    /// The directory's disk may hang.
    fn offer_if_down(&self) -> Option<JoinHandle<()>> {
        let (path, discovery) = (self.data_directory.clone()?, self.clone());
        let offer = move || {
            let down = Directory::at(&path).filter(Directory::awaits_replay).map(Subject::down);
            if let Some(Err(error)) = down.map(|subject| discovery.hand_over(subject)) {
                discovery.journal.say_once(format!("warning: {error:#}"));
            }
        };
        std::thread::Builder::new().name("open".to_owned()).spawn(offer).ok()
    }

    /// Tries until the process is taken, is gone, or turns out to be another server's.
    fn pursue(&self, pid: Pid, marker: Marker, gone: &Receiver<()>) {
        let outlives = |wait| gone.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
        let choice = self.data_directory.clone().map_or(Choice::Pid(pid), Choice::DataDirectory);
        if !outlives(GRACE) || marker == Marker::Walwriter && choice.excludes(pid) {
            return;
        }
        let (mut wait, mut untraced) = (RETRY.0, None);
        while let Err(error) = self.offer(&choice, pid, marker) {
            // A failure to open a process that was exiting is no news.
            if !outlives(wait) {
                return;
            }
            if untraced.is_none() && !choice.excludes(pid) {
                untraced = Some(self.registry.untraced());
            }
            let cause = format!("{error:#}").replace('\n', " ");
            self.journal.say_once(format!("warning: not attached, and still trying: {cause}"));
            wait = RETRY.1.min(wait * 2);
        }
    }

    fn offer(&self, choice: &Choice, pid: Pid, marker: Marker) -> Result<()> {
        let running = server::find(choice)?;
        let is_it = match marker {
            Marker::Startup => running.server().pid == Some(pid),
            Marker::Walwriter => running.server().primary,
        };
        if !is_it {
            return Ok(());
        }
        self.hand_over(Subject::lasting(running, self.data_directory.as_deref()))
    }

    fn hand_over(&self, subject: Subject) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        if self.offers.blocking_send((subject, answer)).is_err() {
            return Ok(());
        }
        answered.blocking_recv().unwrap_or(Ok(()))
    }
}
