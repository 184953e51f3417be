//! Standbys as they are really set up.

mod capabilities;
mod containers;
mod filesystems;
pub(crate) mod fixture;
mod layouts;
mod modes;
