//! Tries to find the name of a relation, and to log in to the primary.

use anyhow::Result;

use super::{Checks, print};
use crate::server::Running;
use crate::sql::{self, Login};
use crate::{live, names};

impl Checks {
    pub(super) fn names(&mut self, login: Result<Option<Login>>, target: Option<&Running>) -> Result<()> {
        match target {
            Some(target) => {
                self.wanted("names", "the names of relations", names::check(target.data_directory()));
            }
            None => print("skipped", "names", "there is no target"),
        }
        match (login, target) {
            (Err(error), _) => drop(self.needed("SQL", Err(error))),
            (Ok(None), _) => print("skipped", "SQL", "nothing logs in without --dsn"),
            (Ok(Some(_)), None) => print("skipped", "SQL", "there is no target"),
            (Ok(Some(_)), Some(Running::Primary(_))) => print("skipped", "SQL", "a primary gets no query"),
            (Ok(Some(login)), Some(target)) => {
                let finding = live::block_on(async { Ok(sql::check(&login, target.server()).await) })?;
                self.wanted("SQL", "the lag while no stream gives it", finding.map_err(|it| it.to_string()));
            }
        }
        Ok(())
    }
}
