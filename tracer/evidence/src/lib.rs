//! What was observed of a server, in PostgreSQL's and the kernel's words. It concludes nothing.
//!
//! Every source gives one stream of [`Observation`]s: a live trace, a `recording`, or the `logs` of strace and perf.
//! Recordings store the types that derive `Deserialize` under their field names. A name, once released, stays, and a
//! field added later needs a default.
#![cfg_attr(
    not(test),
    deny(clippy::disallowed_methods, clippy::disallowed_types, clippy::print_stdout, clippy::print_stderr)
)]

pub mod archive;
pub mod archiver;
mod call;
pub mod logs;
mod look;
pub mod messages;
mod observation;
mod outflow;
mod process;
pub mod quote;
pub mod recording;
mod said;
mod setup;
mod state;
pub mod units;
pub mod wal;
mod xact;

pub use pg::{
    BlockId, File, Fork, Lsn, Object, Pid, RecordKind, ReferenceFlags, Relation, SECOND, Sizes, Syscall,
    Time, WaitEvent, WalPage,
};

pub use self::call::*;
pub use self::look::*;
pub use self::observation::*;
pub use self::outflow::*;
pub use self::process::*;
pub use self::said::*;
pub use self::setup::*;
pub use self::state::*;
pub use self::xact::*;
