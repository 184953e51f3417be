//! Logs in to real servers in each way, and stays away from the wrong ones.

use std::net::TcpListener;
use std::process::Command;

use xtask::process::Run;
use xtask::versions::one;

use super::*;

const PASSWORD: &str = "s3cr:et\\ '@/é";

/// The outcome of `check`, tried again while the machine is too loaded for an answer.
fn checked(login: &Login, local: &Local) -> Result<String, String> {
    let outcomes = std::iter::repeat_with(|| RUNTIME.block_on(check(login, local.clone())));
    outcomes
        .take(20)
        .find(|outcome| !outcome.as_ref().is_err_and(|error| error.contains("no answer")))
        .unwrap()
}

#[track_caller]
fn assert_refused(login: &Login, local: &Local, cause: &str) {
    let reason = checked(login, local).unwrap_err();
    assert!(reason.contains(cause) && reason.contains("--dsn") && !reason.contains("s3cr"), "{reason}");
}

fn create_reader(server: &Server) -> Result<String> {
    server.sql(&format!("create role reader login password $${PASSWORD}$$"))
}

#[test]
fn peer_authentication_sees_the_owner_and_no_other_thread_changes() -> Result<()> {
    let pair = start(one(15), &[])?;
    let table = relation(&pair.primary, "postgres", "t")?;
    let owner = Command::new("stat").args(["-c", "%U"]).arg(pair.primary.data()).text()?;
    fs::write(pair.primary.data().join("pg_ident.conf"), format!("owner {owner} postgres\n"))?;
    admit(&pair.primary, "local all all peer map=owner\n")?;
    let (local, before) = (local(&pair, &pair.primary)?, rustix::process::geteuid());
    let mut watcher = Watcher::new(&login("", &[("PGPORT", "1")])?, local.clone());
    let socket = local.socket_path.clone().unwrap();
    assert_eq!(watcher.lookup.describe(), format!("logging in as postgres on {socket}"));
    assert_eq!(watcher.name(table)?, "postgres:public.t");
    assert!(pair.primary.log().contains("application_name=fadvise-trace"));
    assert_eq!(rustix::process::geteuid(), before);
    assert_eq!(RUNTIME.block_on(RUNTIME.spawn(async { rustix::process::geteuid() }))?, before);

    let logged_in = Ok(format!("logged in as postgres on {socket}"));
    assert_eq!(checked(&login(&pair.primary.dsn(), &[])?, &local), logged_in);
    assert_eq!(checked(&login("", &[])?, &Local { owner: Some("dba".into()), ..local }), logged_in);
    Ok(())
}

#[test]
fn an_abstract_socket_is_found_in_the_servers_network_namespace() -> Result<()> {
    let pair = start(one(18), &[])?;
    let table = relation(&pair.primary, "postgres", "t")?;
    let directory = format!("@{}", pair.root().display());
    pair.primary.stop(Shutdown::Fast)?;
    pair.primary.configure(&[("unix_socket_directories", &directory)])?;
    pair.primary.start_under(&["unshare", "--net"])?;
    let socket_path = Some(format!("{directory}/.s.PGSQL.{}", pair.primary.port()));
    let local = Local { socket_path, ..local(&pair, &pair.primary)? };
    assert_eq!(Watcher::new(&login("", &[])?, local).name(table)?, "postgres:public.t");
    Ok(())
}

#[test]
fn a_password_comes_from_the_dsn_a_variable_or_a_file() -> Result<()> {
    let pair = start(one(18), &[])?;
    let table = relation(&pair.primary, "postgres", "t")?;
    create_reader(&pair.primary)?;
    admit(&pair.primary, "local all all scram-sha-256\n")?;
    let local = local(&pair, &pair.primary)?;
    let home = tempfile::tempdir()?;
    let (home_path, file) = (home.path().to_str().unwrap(), home.path().join(".pgpass"));
    let line = format!("localhost:{}:*:reader:s3cr\\:et\\\\ '@/é", pair.primary.port());
    write(&file, &format!("\u{feff}Passwords\r\n\r\n*:*:*:other:wrong\r\n{line}\r\n"), 0o600)?;
    let uid = file.metadata()?.uid();
    for login in [
        login(r"user=reader password='s3cr:et\\ \'@/é'", &[("PGPASSWORD", "wrong")])?,
        login("postgresql://reader:s3cr%3Aet%5C%20'%40%2F%C3%A9@/postgres", &[])?,
        login("", &[("PGUSER", "reader"), ("PGPASSWORD", PASSWORD)])?,
        login("user=reader", &[("PGPASSFILE", file.to_str().unwrap())])?,
        login("user=reader", &[("HOME", home_path)])?,
        login("user=reader", &[("SUDO_HOME", home_path), ("SUDO_UID", &uid.to_string())])?,
    ] {
        assert_eq!(Watcher::new(&login, local.clone()).name(table)?, "postgres:public.t");
    }

    assert_refused(&login("user=reader", &[])?, &local, "asks for a password, and none was given");
    assert_refused(&login("user=reader password=s3cr", &[])?, &local, "password authentication failed");
    let stranger = [("SUDO_HOME", home_path), ("SUDO_UID", &(uid + 1).to_string())];
    assert_refused(&login("user=reader", &stranger)?, &local, "does not own it");
    write(&file, &line, 0o644)?;
    assert_refused(&login("user=reader", &[("HOME", home_path)])?, &local, "chmod 600");
    assert_refused(&login("user=reader", &[("PGPASSFILE", home_path)])?, &local, "not a regular file");
    assert_refused(&login("", &[("PGSSLMODE", "s3cr")])?, &local, "sslmode must be one of");
    Ok(())
}

#[test]
fn the_primary_gives_names_and_another_cluster_does_not() -> Result<()> {
    let (pair, other) = (start(one(16), &[])?, start(one(16), &[])?);
    let table = relation(&pair.primary, "postgres", "t")?;
    assert_eq!(relation(&other.primary, "postgres", "t")?, table);
    pair.primary.sql("create role reader login")?;
    pair.clone_standby(&[])?;
    let standby = local(&pair, &pair.standby)?;
    let primary = login(&format!("{} user=reader", pair.primary.dsn()), &[])?;
    assert_eq!(Watcher::new(&primary, standby.clone()).name(table)?, "postgres:public.t");
    Watcher::new(&login(&other.primary.dsn(), &[])?, standby.clone())
        .fails(table, "that is another cluster")?;
    assert_refused(&primary, &Local { system_identifier: None, ..standby.clone() }, "may be another cluster");

    let second = format!("host={0},{0} port=1,{1}", pair.root().display(), pair.primary.port());
    assert_eq!(Watcher::new(&login(&second, &[])?, standby.clone()).name(table)?, "postgres:public.t");

    let swapped = Local { open_socket: local(&other, &other.primary)?.open_socket, ..standby };
    assert_refused(&login("user=unheard password=s3cr", &[])?, &swapped, "not the traced postmaster");
    assert!(!other.primary.log().contains("unheard"));
    Ok(())
}

#[test]
fn tls_verifies_what_sslmode_asks_for_and_never_downgrades() -> Result<()> {
    let pair = start(one(15), &[])?;
    let server = &pair.primary;
    create_reader(server)?;
    let root = pair.root().display();
    let issue = |name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
             -keyout {name}.key -out {name}.crt {more}"
        );
        Command::new("openssl").current_dir(pair.root()).args(arguments.split_whitespace()).text()
    };
    let leaf =
        "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:db.test";
    for (name, more) in [("ca", ""), ("stranger", ""), ("server", leaf), ("postgres", leaf)] {
        issue(name, more)?;
    }
    std::os::unix::fs::chown(pair.root().join("server.key"), Some(server.data().metadata()?.uid()), None)?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    server.configure(&[("listen_addresses", "127.0.0.1"), ("port", &port)])?;
    admit(server, "host all reader 127.0.0.1/32 scram-sha-256\n")?;
    let local = local(&pair, server)?;
    let with = |more: &str| {
        login(&format!("hostaddr=127.0.0.1 port={port} user=reader {more}"), &[("PGPASSWORD", PASSWORD)])
            .unwrap()
    };
    assert_eq!(checked(&with(""), &local), Ok(format!("logged in as reader on 127.0.0.1 port {port}")));
    assert_refused(&with("sslmode=require"), &local, "does not support TLS");
    assert_refused(&with("channel_binding=require"), &local, "channel binding");
    assert_refused(&with("requiressl=1"), &local, "does not support TLS");
    assert_refused(&with("sslnegotiation=direct"), &local, "needs sslmode=require");
    let identity = format!("sslcert={root}/postgres.crt sslkey={root}/postgres.key");
    assert_refused(&with(&format!("sslcertmode=require {identity}")), &local, "does not support TLS");

    for (setting, file) in [("ssl_cert_file", "server.crt"), ("ssl_key_file", "server.key")] {
        server.configure(&[("ssl", "on"), (setting, &format!("{root}/{file}"))])?;
    }
    server.configure(&[("ssl_max_protocol_version", "TLSv1.2")])?;
    admit(server, "hostssl all reader 127.0.0.1/32 scram-sha-256\n")?;
    assert_refused(&with("ssl_min_protocol_version=TLSv1.3"), &local, "ProtocolVersion");
    assert_refused(&with(&format!("sslcertmode=require {identity}")), &local, "did not ask for our");

    server.configure(&[("ssl_max_protocol_version", ""), ("ssl_ca_file", &format!("{root}/ca.crt"))])?;
    admit(server, "hostssl all reader 127.0.0.1/32 scram-sha-256\nhostssl all postgres 127.0.0.1/32 cert\n")?;
    revoke_server(pair.root())?;
    fs::set_permissions(pair.root().join("postgres.key"), fs::Permissions::from_mode(0o640))?;
    let verified = format!("sslmode=verify-ca sslrootcert={root}/ca.crt");
    for accepted in [
        String::new(),
        "sslmode=require channel_binding=require".into(),
        "ssl_min_protocol_version=tlsv1.3 sslsni=0".into(),
        verified.clone(),
        format!("{verified} sslcrl={root}/empty.crl"),
        format!("sslmode=verify-full sslrootcert={root}/ca.crt host=db.test"),
        format!("user=postgres {identity}"),
        format!("user=postgres {identity} sslcertmode=require"),
        format!("user=postgres {identity} sslcertmode=require ssl_max_protocol_version=TLSv1.2"),
    ] {
        assert_eq!(checked(&with(&accepted), &local).err(), None, "{accepted}");
    }
    assert_refused(&with("sslmode=disable"), &local, "no encryption");
    assert_refused(&with("sslmode=verify-ca"), &local, "needs a root certificate");
    assert_refused(&with("sslrootcert=system host=db.test"), &local, "UnknownIssuer");
    assert_refused(
        &with(&format!("sslmode=require sslrootcert={root}/stranger.crt")),
        &local,
        "UnknownIssuer",
    );
    assert_refused(
        &with(&format!("sslmode=verify-full sslrootcert={root}/ca.crt")),
        &local,
        "not valid for name",
    );
    assert_refused(
        &with(&format!("user=postgres {identity} sslcertmode=disable")),
        &local,
        "client certificate",
    );
    std::os::unix::fs::chown(pair.root().join("postgres.key"), Some(1), None)?;
    assert_refused(&with(&identity), &local, "chmod 600");

    assert_refused(&with(&format!("{verified} sslcrl={root}/.postgresql/root.crl")), &local, "Revoked");
    assert_refused(&with(&format!("{verified} sslcrldir={root}/.postgresql")), &local, "Revoked");
    assert_refused(&with(&format!("{verified} sslcrl={root}/ca.crt")), &local, "not in PEM");
    let at_home =
        login(&format!("hostaddr=127.0.0.1 port={port} {verified}"), &[("HOME", &root.to_string())])?;
    assert_refused(&at_home, &local, "Revoked");
    Ok(())
}

/// Has the authority in `folder` write `empty.crl`, and a `.postgresql/root.crl` that lists the server.
fn revoke_server(folder: &Path) -> Result<()> {
    fs::create_dir(folder.join(".postgresql"))?;
    let settings = "[ca]\ndefault_ca=it\n[it]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256\n\
        default_crl_days=2\ncertificate=ca.crt\nprivate_key=ca.key\n";
    for (name, contents) in [("ca.cnf", settings), ("index", ""), ("number", "01\n")] {
        fs::write(folder.join(name), contents)?;
    }
    for arguments in [
        "ca -config ca.cnf -gencrl -out empty.crl",
        "ca -config ca.cnf -revoke server.crt",
        "ca -config ca.cnf -gencrl -out .postgresql/root.crl",
        "rehash .postgresql",
    ] {
        Command::new("openssl").current_dir(folder).args(arguments.split(' ')).text()?;
    }
    Ok(())
}
