//! Names the root cause of a lag. `docs/causes.md` states the rules.
//!
//! [`Clues`] follows the evidence, `signs` sums it up for one moment, `rules` judges that, and [`Course`] keeps the
//! answer steady over time.

mod archive;
mod clues;
mod course;
mod impact;
mod overdue;
mod pace;
mod pressure;
mod progress;
mod rules;
mod signs;
mod stream;

pub use self::clues::Clues;
pub use self::course::Course;

/// Work that has waited for this many seconds is a lag, and no burst. It is a little less than four ticks.
const LASTING: f64 = 0.9;
