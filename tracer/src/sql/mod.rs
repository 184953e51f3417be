//! A small PostgreSQL client, for the server that `--dsn` names. Without that flag nothing logs in.
//!
//! A query can hold up a standby's replay. So a trace uses [`PrimaryEnd`], which asks only a primary, and only
//! `assess` uses [`Connection`].

mod connection;
mod conninfo;
mod login;
mod passfile;
mod primary;
mod session;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

pub(crate) use connection::{Connection, Refusal, value};
pub(crate) use conninfo::public_parts;
pub(crate) use login::Login;
pub(crate) use primary::{PrimaryEnd, check};
