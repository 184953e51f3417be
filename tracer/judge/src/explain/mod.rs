//! Turns findings into sentences and advice. It computes none of them.

mod advice;
pub mod assessment;
pub mod diagnosis;
mod headline;
pub mod jobs;
pub(crate) mod lag;
mod limits;
mod missing;
mod notes;
pub mod promotion;
mod reasons;
mod situation;
mod unnamed;
pub mod unprobed;

pub use self::advice::{Advice, Topic, advice};
pub use self::diagnosis::Explanation;
pub use self::headline::headline;
pub use self::lag::lag;
pub use self::missing::{Lack, Missing, missing};
pub use self::notes::{Change, Note};
pub use self::reasons::reasons;
pub use self::situation::{progress, situation};
pub use crate::words::commands::names_query;
pub use crate::words::outflow;
