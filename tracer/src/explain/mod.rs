//! Turns findings into sentences and advice.

use crate::model::Relation;

/// One line of SQL for a person to paste. In any database it tells which database each relation belongs to, and
/// in that one, its name.
pub fn names_query(relations: &[Relation]) -> String {
    let row = |Relation { tablespace, database, filenumber }: &_| {
        format!("({tablespace}, {database}, {filenumber})")
    };
    format!(
        "SELECT datname, filenode, CASE WHEN db = 0 OR datname = current_database() \
         THEN pg_filenode_relation(spc, filenode) END AS relation FROM (VALUES {}) f(spc, db, filenode) \
         LEFT JOIN pg_database ON oid = db;",
        Vec::from_iter(relations.iter().map(row)).join(", ")
    )
}
