//! The WAL that a log's process replayed.

use std::io;

use pg::wal::{Identity, Segments};

use crate::{Sizes, WalPage};

pub struct WalDir {
    pub identity: Identity,
    pub segments: Box<dyn Segments>,
}

impl WalDir {
    pub fn sizes(&self) -> Sizes {
        self.identity.sizes()
    }
}

impl Segments for WalDir {
    fn read(&mut self, page: WalPage, buffer: &mut [u8]) -> io::Result<usize> {
        self.segments.read(page, buffer)
    }
}
