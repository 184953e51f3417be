//! The titles that PostgreSQL gives its processes.

pub(super) use pg::title::{Role, Title};
