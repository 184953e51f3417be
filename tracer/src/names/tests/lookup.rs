//! Shows what happens while a reading of the files is slow.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{login, unreachable_server};
use crate::model::{Fact, Relation, RelationName};
use crate::names::files::Answer;
use crate::names::files::sample::TABLE;
use crate::names::{FILES_FIRST, Lookup, Permit, Search, Sql};

fn named(relation: Relation, name: &str) -> RelationName {
    RelationName {
        relation,
        database: None,
        schema: "public".into(),
        name: name.into(),
        owner: None,
        parent: None,
    }
}

#[test]
fn the_traced_server_is_not_asked_while_our_own_read_hangs() -> Result<()> {
    // Nothing drives it, so nothing connects.
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let permit = Permit::default();
    permit.set(Some(Instant::now() + Duration::from_secs(3600)));
    let sql = Sql::start(runtime.handle(), &login("", &[])?, unreachable_server(), permit.clone());
    let mut lookup = Lookup::new(Err(String::new()), Some(sql));
    let permitted = |lookup: &mut Lookup| {
        lookup.poll();
        permit.check().is_ok()
    };
    assert!(permitted(&mut lookup));
    lookup.unnamed.insert(TABLE, Search::Reading(Instant::now() - FILES_FIRST));
    assert!(!permitted(&mut lookup));
    lookup.hear_sql(named(TABLE, "t"));
    assert!(!permitted(&mut lookup), "a primary has answered, and the read still hangs");
    lookup.hear_files(Answer::Unnamed(TABLE));
    assert!(permitted(&mut lookup));
    Ok(())
}

#[test]
fn only_a_later_reading_replaces_a_name_from_sql() {
    for (search, replaced) in [(Search::Slow, [false, true]), (Search::Lacking, [true, true])] {
        let mut lookup = Lookup::new(Err(String::new()), None);
        lookup.unnamed.insert(TABLE, search);
        assert_eq!(lookup.hear_sql(named(TABLE, "new")), Some(Fact::Name(named(TABLE, "new"))));
        let heard = ["first", "second"].map(|name| lookup.hear_files(Answer::Name(named(TABLE, name))));
        assert_eq!(heard.map(|fact| fact.is_some()), replaced);
    }
}
