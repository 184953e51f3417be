//! Decodes WAL.
//!
//! `reader` fetches pages, `decoder` cuts them into records, and `page` and `record` know the two formats. [`Scanner`]
//! gives whole records from WAL in memory, and `event` reads their main data.

mod checksum;
pub mod decoder;
pub mod event;
pub mod fault;
pub mod kinds;
mod names;
pub mod page;
pub mod reader;
pub mod record;
mod scan;

pub use self::event::{Event, mark_cleared};
pub use self::names::record_name;
pub use self::page::{Header, Identity, identify, major_of};
pub use self::reader::Segments;
pub use self::record::{Block, Compression};
pub use self::scan::{Record, Scanner, Stop, Why};
