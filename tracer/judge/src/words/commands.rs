//! Writes the commands that advice offers. Each runs as printed, from root's shell on the traced server's host.

use evidence::quote::shell;
use evidence::{Relation, Server};

/// What runs a program as the server's user, and where the server runs. Root itself passes no peer login, is refused
/// by `pg_ctl`, and must not write through a link that this user controls.
pub(super) fn as_owner(server: &Server) -> String {
    let runuser =
        |owner: &Option<String>| format!("runuser -u {} --", shell(owner.as_deref().unwrap_or("postgres")));
    match (server.owner_ids, server.pid.filter(|_| server.contained), &server.owner) {
        (Some((uid, gid)), Some(pid), _) => format!("nsenter -t {pid} -a -r -w -S {uid} -G {gid}"),
        (None, Some(pid), owner) => format!("nsenter -t {pid} -a -r -w {}", runuser(owner)),
        // That user may not enter root's working directory.
        (Some((uid, gid)), None, None) => {
            format!("env -C / setpriv --reuid={uid} --regid={gid} --clear-groups")
        }
        (.., owner) => format!("env -C / {}", runuser(owner)),
    }
}

/// One of the server's own programs, which need not be on root's `PATH`.
fn program(server: &Server, name: &str) -> String {
    let path = server.program_directory.as_ref().map_or(name.to_owned(), |bin| format!("{bin}/{name}"));
    format!("{} {}", as_owner(server), shell(&path))
}

/// Runs `statements`, which hold nothing that a shell would expand. `None` without a socket, since psql's default may
/// lead to another server.
pub(crate) fn psql(server: &Server, statements: &[&str]) -> Option<String> {
    let (folder, port) = server.socket_directory.as_ref().zip(server.port)?;
    let mut command = format!("{} -X -h {} -p {port}", program(server, "psql"), shell(folder));
    if server.owner.as_ref().is_some_and(|owner| owner != "postgres") {
        command += " -d postgres";
    }
    Some(statements.iter().fold(command, |command, statement| format!("{command} -c \"{statement}\"")))
}

/// Why neither a line in `postgresql.auto.conf` nor `ALTER SYSTEM` would change a setting.
pub(crate) fn obstacle(server: &Server, setting: &str) -> Option<String> {
    if let Some(manager) = &server.manager {
        Some(super::manager::obstacle(manager, setting))
    } else if server.command_line.iter().any(|fixed| fixed == setting) {
        Some(format!(
            "{setting} is set on the server's command line, which overrides its files and which pg_ctl restart keeps. \
             Change it in whatever starts the server, such as its unit."
        ))
    } else {
        server.read_only_settings.then(|| {
            format!("postgresql.auto.conf is read-only, so change {setting} in whatever manages this server's settings.")
        })
    }
}

/// Appends `name=value` lines to `postgresql.auto.conf`, whose last line may lack its end. It needs no login.
pub(crate) fn configure(server: &Server, lines: &[String]) -> Option<String> {
    let file = shell(&format!("{}/postgresql.auto.conf", server.data_directory.as_ref()?));
    let lines = Vec::from_iter(lines.iter().map(|line| shell(line))).join(" ");
    Some(format!("printf '\\n%s\\n' {lines} | {} tee -a {file}", as_owner(server)))
}

pub(crate) fn reload(server: &Server) -> Option<String> {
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
