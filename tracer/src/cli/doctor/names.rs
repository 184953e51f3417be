//! Tries the ways in which a trace finds the names of relations.

use anyhow::Result;

use super::{Checks, print};
use crate::live;
use crate::names::{self, Login};
use crate::server::Target;

impl Checks {
    pub(super) fn names(&mut self, login: Result<Option<Login>>, target: Option<&mut Target>) -> Result<()> {
        match (login, target) {
            (Err(error), _) => drop(self.needed("SQL", Err(error))),
            (Ok(None), _) => print("skipped", "SQL", "--no-sql was given"),
            (Ok(Some(_)), None) => print("skipped", "SQL", "there is no target"),
            (Ok(Some(login)), Some(target)) => {
                let finding = live::block_on(async { Ok(names::check(&login, target.local()).await) })?;
                self.wanted("SQL", "the names of relations", finding);
            }
        }
        Ok(())
    }
}
