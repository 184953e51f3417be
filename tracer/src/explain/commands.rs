//! Writes the commands that advice offers. Each runs as printed, from root's shell on the traced server's host.

use crate::model::{Relation, Server};
use crate::quote::shell;

/// What runs a program as the server's user, and where the server runs. Root itself passes no peer login, is refused
/// by `pg_ctl`, and must not write through a link that this user controls.
fn as_owner(server: &Server) -> String {
    let runuser =
        |owner: &Option<String>| format!("runuser -u {} --", shell(owner.as_deref().unwrap_or("postgres")));
    match (server.owner_ids, server.pid.filter(|_| server.contained), &server.owner) {
        (Some((uid, gid)), Some(pid), _) => format!("nsenter -t {pid} -a -r -w -S {uid} -G {gid}"),
        (None, Some(pid), owner) => format!("nsenter -t {pid} -a -r -w {}", runuser(owner)),
        (Some((uid, gid)), None, None) => format!("setpriv --reuid={uid} --regid={gid} --clear-groups"),
        (.., owner) => runuser(owner),
    }
}

/// One of the server's own programs, which need not be on root's `PATH`.
fn program(server: &Server, name: &str) -> String {
    let path = server.program_directory.as_ref().map_or(name.to_owned(), |bin| format!("{bin}/{name}"));
    format!("{} {}", as_owner(server), shell(&path))
}

/// Runs `statements`, which hold nothing that a shell would expand.
pub fn psql(server: &Server, statements: &[&str]) -> String {
    let mut command = program(server, "psql") + " -X";
    if let Some(folder) = &server.socket_directory {
        command += &format!(" -h {}", shell(folder));
    }
    if let Some(port) = server.port.filter(|&port| port != 5432) {
        command += &format!(" -p {port}");
    }
    if server.owner.as_ref().is_some_and(|owner| owner != "postgres") {
        command += " -d postgres";
    }
    statements.iter().fold(command, |command, statement| format!("{command} -c \"{statement}\""))
}

/// Appends `name=value` lines to `postgresql.auto.conf`, whose last line may lack its end. It needs no login.
pub fn configure(server: &Server, lines: &[String]) -> Option<String> {
    let file = shell(&format!("{}/postgresql.auto.conf", server.data_directory.as_ref()?));
    let lines = Vec::from_iter(lines.iter().map(|line| shell(line))).join(" ");
    Some(format!("printf '\\n%s\\n' {lines} | {} tee -a {file}", as_owner(server)))
}

pub fn reload(server: &Server) -> Option<String> {
    Some(format!("{} reload -D {}", program(server, "pg_ctl"), shell(server.data_directory.as_ref()?)))
}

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
