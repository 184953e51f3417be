//! Holds a server's place in the live loop while its own thread has the probes follow it.
//!
//! A feed can be made only once that thread has started the slot, and events may come before it says so.

use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::mpsc;
use std::task::Context;

use fadvise_trace_common::Event;
use tokio::io::unix::AsyncFd;
use tokio::sync::oneshot;

use super::feed::{Feed, Messages, Sources};

/// A server that the probes follow.
pub(super) struct Trace {
    pub feed: Feed,
    pub exit: AsyncFd<OwnedFd>,
}

/// The side of the thread that drains the ring.
pub(super) struct Opening {
    sources: Sources,
    /// That of the slot's last process, whose events may still be in the ring.
    old_generation: u16,
    exit: AsyncFd<OwnedFd>,
    started: oneshot::Receiver<()>,
    messages: mpsc::Sender<Messages>,
    feed: Option<Feed>,
}

/// The side of the server's thread.
pub(super) struct Handover {
    started: oneshot::Sender<()>,
    messages: mpsc::Receiver<Messages>,
}

impl Handover {
    /// Says that the slot has been started. Its messages come through the result.
    pub(super) fn started(self) -> mpsc::Receiver<Messages> {
        let _ = self.started.send(());
        self.messages
    }
}

impl Opening {
    pub(super) fn new(sources: Sources, exit: AsyncFd<OwnedFd>) -> (Self, Handover) {
        let ((tell, started), (messages, taken)) = (oneshot::channel(), mpsc::channel());
        let old_generation = sources.startup.generation();
        let opening = Self { sources, old_generation, exit, started, messages, feed: None };
        (opening, Handover { started: tell, messages: taken })
    }

    /// Must not be called again once it is true. A thread that has died counts too: its end is seen elsewhere.
    pub(super) fn has_started(&mut self, context: &mut Context<'_>) -> bool {
        Pin::new(&mut self.started).poll(context).is_ready()
    }

    /// The feed for an event, if it is this server's.
    pub(super) fn feed_for(&mut self, event: &Event) -> Option<&mut Feed> {
        let ours = [self.sources.startup.index(), self.sources.receiver.index()].contains(&event.slot);
        if ours && self.feed.is_none() && self.sources.startup.generation() != self.old_generation {
            self.feed = Some(self.connect());
        }
        self.feed.as_mut().filter(|_| ours)
    }

    pub(super) fn into_trace(mut self) -> Trace {
        Trace { feed: self.feed.take().unwrap_or_else(|| self.connect()), exit: self.exit }
    }

    fn connect(&self) -> Feed {
        let (feed, messages) = Feed::new(self.sources.clone());
        let _ = self.messages.send(messages);
        feed
    }
}
