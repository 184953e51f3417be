//! Writes reports for people and for programs. All of it is pure, and escapes what it is given.

pub mod assessment;
mod brief;
pub mod cluster;
pub mod comparison;
mod history;
pub mod html;
pub mod incidents;
mod jobs;
pub mod json;
pub mod markdown;
mod outline;
mod primary;
pub mod progress;
pub mod screen;
mod section;
mod sections;
#[cfg(test)]
mod staged;
mod tables;
#[cfg(test)]
mod tests;
pub mod text;
