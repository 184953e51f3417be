//! Stores a stream of observations without loss, and reads it back. `docs/recording.md` specifies the format.
//!
//! Writing goes `encode`, then `compress`. Reading goes `scan`, `compress`, `decode`, `reader`.

pub mod column;
pub mod compress;
mod context;
pub mod decode;
pub mod encode;
pub mod header;
pub mod reader;
pub mod scan;
mod shape;
mod shapes;
mod xacts;

pub use self::reader::read;
pub use self::scan::is_recording;
