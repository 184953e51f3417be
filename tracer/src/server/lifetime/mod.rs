//! Follows a server beyond the life of one startup process: how that ended, and when the next one comes.

mod directory;
mod postmaster;
mod remains;
mod subject;

pub(crate) use self::directory::{Changes, Directory, GRACE};
pub(crate) use self::postmaster::Postmaster;
pub(crate) use self::remains::Remains;
pub(crate) use self::subject::Subject;
pub(crate) use super::census::sees_every_pid;
