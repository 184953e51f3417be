//! A relay to a primary's socket, which can be made slow or silent.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use rustix::fs::{Mode, chmod};

use super::Pair;

const PORT: u16 = 5503;

/// Its connections end when it is dropped.
pub struct Link {
    /// For `primary_conninfo`.
    pub conninfo: String,
    rate: Arc<AtomicU64>,
}

impl Link {
    pub fn new(pair: &Pair) -> Result<Self> {
        let socket = |port| pair.root().join(format!(".s.PGSQL.{port}"));
        let (listener, primary) = (UnixListener::bind(socket(PORT))?, socket(pair.primary.port()));
        chmod(socket(PORT), Mode::from_raw_mode(0o777))?;
        let rate = Arc::new(AtomicU64::new(u64::MAX));
        let shared = Arc::downgrade(&rate);
        thread::spawn(move || {
            for near in listener.incoming() {
                let (near, far) = (near?, UnixStream::connect(&primary)?);
                for (from, to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
                    let rate = shared.clone();
                    thread::spawn(move || relay(from, to, &rate));
                }
            }
            std::io::Result::Ok(())
        });
        Ok(Self { conninfo: format!("host={} port={PORT} user=postgres", pair.root().display()), rate })
    }

    /// In bytes a second. With 0 nothing passes, and nothing is closed.
    pub fn set_rate(&self, rate: u64) {
        self.rate.store(rate, Relaxed);
    }
}

fn relay(mut from: UnixStream, mut to: UnixStream, rate: &Weak<AtomicU64>) {
    let (mut piece, rate) = ([0; 16 << 10], || rate.upgrade().map(|rate| rate.load(Relaxed)));
    while let Ok(length @ 1..) = from.read(&mut piece) {
        while rate() == Some(0) {
            thread::sleep(Duration::from_millis(20));
        }
        let Some(rate) = rate().filter(|_| to.write_all(&piece[..length]).is_ok()) else { break };
        thread::sleep(Duration::from_secs_f64(length as f64 / rate.max(1 << 10) as f64));
    }
    let _ = to.shutdown(Shutdown::Both);
}
