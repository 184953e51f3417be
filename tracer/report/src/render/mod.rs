//! Writes reports for people and for programs. All of it is pure, and escapes what it is given.

pub mod assessment;
mod brief;
pub mod comparison;
pub mod html;
#[cfg(test)]
mod incident;
mod jobs;
pub mod json;
pub mod markdown;
mod outline;
mod primary;
pub mod progress;
mod section;
mod sections;
mod tables;
#[cfg(test)]
mod tests;
pub mod text;
