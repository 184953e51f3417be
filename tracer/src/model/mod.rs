//! The types that every other module shares: what was observed, in PostgreSQL's and the kernel's words.
//!
//! Recordings store the types that derive `Deserialize` under their field names. A name, once released, stays,
//! and a field added later needs a default.

mod call;
mod clues;
mod file;
mod ids;
mod observation;
mod state;
mod xact;

pub use call::*;
pub use clues::*;
pub use file::*;
pub use ids::*;
pub use observation::*;
pub use state::*;
pub use xact::*;
