//! Goes to any moment of a recording, and finds its incidents, without reading all of it.

mod incidents;
mod player;
mod tape;

pub(crate) use self::incidents::{bookmarks, incidents};
pub(crate) use self::player::Player;
pub(crate) use self::tape::{Memory, Tape};
