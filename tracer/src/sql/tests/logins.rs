//! Logs in to real servers in each way, and stays away from the wrong ones.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

use xtask::cluster::{Options, Pair, Server, Shutdown};
use xtask::process::Run;
use xtask::versions::one;

use super::*;

const PASSWORD: &str = "s3cr:et\\ '@/é";

fn start(major: u32) -> Result<Pair> {
    let logged = [("log_connections", "on"), ("log_statement", "all")];
    Options::new(xtask::tools::postgres(major)?).settings(&logged).start()
}

/// What a trace would know of a standby of this server.
fn traced(server: &Server) -> Result<evidence::Server> {
    let control = fs::read(server.data().join("global/pg_control"))?;
    let system_identifier = Some(u64::from_ne_bytes(control[..8].try_into()?));
    Ok(evidence::Server { system_identifier, ..Default::default() })
}

/// Replaces `pg_hba.conf`. A restart, unlike a reload, is over when it returns.
fn admit(server: &Server, rules: &str) -> Result<()> {
    server.stop(Shutdown::Fast)?;
    fs::write(server.data().join("pg_hba.conf"), rules)?;
    server.start()
}

fn write(path: &Path, contents: &str, mode: u32) -> Result<()> {
    fs::write(path, contents)?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(mode))?)
}

/// The outcome of `check`, tried again while the machine is too loaded for an answer.
fn checked(login: &Login, standby: &evidence::Server) -> Result<String, String> {
    let outcomes = std::iter::repeat_with(|| {
        crate::live::block_on(crate::sql::check(login, standby)).map_err(|it| it.to_string())
    });
    outcomes
        .take(20)
        .find(|outcome| !outcome.as_ref().is_err_and(|error| error.contains("no answer")))
        .unwrap()
}

#[track_caller]
fn assert_refused(login: &Login, standby: &evidence::Server, cause: &str) {
    let reason = checked(login, standby).unwrap_err();
    assert!(reason.contains(cause) && reason.contains("--dsn") && !reason.contains("s3cr"), "{reason}");
}

fn create_reader(server: &Server) -> Result<String> {
    server.sql(&format!("create role reader login password $${PASSWORD}$$"))
}

#[test]
fn a_password_comes_from_the_dsn_a_variable_or_a_file() -> Result<()> {
    let pair = start(one(18))?;
    create_reader(&pair.primary)?;
    admit(&pair.primary, "local all all scram-sha-256\n")?;
    let (standby, port) = (traced(&pair.primary)?, pair.primary.port().to_string());
    let place = [("PGHOST", pair.root().to_str().unwrap()), ("PGPORT", &port)];
    let login = |dsn: &str, variables: &[(&str, &str)]| login(dsn, &[&place, variables].concat());
    let home = tempfile::tempdir()?;
    let (home_path, file) = (home.path().to_str().unwrap(), home.path().join(".pgpass"));
    let line = format!("{}:{port}:*:reader:s3cr\\:et\\\\ '@/é", place[0].1);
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
        assert!(checked(&login, &standby).unwrap().starts_with("logged in as reader"));
    }

    assert_refused(&login("user=reader", &[])?, &standby, "asks for a password, and none was given");
    assert_refused(&login("user=reader password=s3cr", &[])?, &standby, "password authentication failed");
    let stranger = [("SUDO_HOME", home_path), ("SUDO_UID", &(uid + 1).to_string())];
    assert_refused(&login("user=reader", &stranger)?, &standby, "does not own it");
    write(&file, &line, 0o644)?;
    assert_refused(&login("user=reader", &[("HOME", home_path)])?, &standby, "chmod 600");
    assert_refused(&login("user=reader", &[("PGPASSFILE", home_path)])?, &standby, "not a regular file");
    assert_refused(&login("", &[("PGSSLMODE", "s3cr")])?, &standby, "sslmode must be one of");
    Ok(())
}

#[test]
fn only_the_primary_of_the_same_cluster_is_used_and_a_standby_gets_no_query() -> Result<()> {
    let (pair, other) = (start(one(14))?, start(one(14))?);
    pair.clone_standby(&[])?;
    let (standby, primary) = (traced(&pair.standby)?, login(&pair.primary.dsn(), &[])?);
    let statements = || pair.standby.log().matches("statement:").count();
    pair.standby.sql("select")?;
    let before = statements();
    assert_refused(&login(&pair.standby.dsn(), &[])?, &standby, "is a standby");
    assert_refused(&login(&other.primary.dsn(), &[])?, &standby, "that is another cluster");
    assert_refused(&primary, &evidence::Server::default(), "may be another cluster");

    let (root, port) = (pair.root().display(), pair.primary.port());
    let third = login(&format!("host={root},{root},{root} port=1,{},{port}", pair.standby.port()), &[])?;
    pair.primary.script_in("template1", &["alter database postgres allow_connections false"])?;
    let owned = evidence::Server { owner: Some("dba".into()), ..standby };
    assert_eq!(checked(&third, &owned), Ok(format!("logged in as postgres on {root}/.s.PGSQL.{port}")));
    assert!(before > 0 && statements() == before, "{}", pair.standby.log());
    Ok(())
}

#[test]
fn tls_verifies_what_sslmode_asks_for_and_never_downgrades() -> Result<()> {
    let pair = start(one(15))?;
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
    // No other process has this address on loopback, so any port of it is free.
    let (address, port) = (Ipv4Addr::from_bits(0x7f80_0000 | std::process::id()).to_string(), server.port());
    server.configure(&[("listen_addresses", &address)])?;
    admit(server, "host all reader 127.0.0.0/8 scram-sha-256\n")?;
    let standby = traced(server)?;
    let with = |more: &str| {
        login(&format!("hostaddr={address} port={port} user=reader {more}"), &[("PGPASSWORD", PASSWORD)])
            .unwrap()
    };
    assert_eq!(checked(&with(""), &standby), Ok(format!("logged in as reader on {address} port {port}")));
    assert_refused(&with("sslmode=require"), &standby, "does not support TLS");
    assert_refused(&with("channel_binding=require"), &standby, "channel binding");
    assert_refused(&with("requiressl=1"), &standby, "does not support TLS");
    assert_refused(&with("sslnegotiation=direct"), &standby, "needs sslmode=require");
    let identity = format!("sslcert={root}/postgres.crt sslkey={root}/postgres.key");
    assert_refused(&with(&format!("sslcertmode=require {identity}")), &standby, "does not support TLS");

    for (setting, file) in [("ssl_cert_file", "server.crt"), ("ssl_key_file", "server.key")] {
        server.configure(&[("ssl", "on"), (setting, &format!("{root}/{file}"))])?;
    }
    server.configure(&[("ssl_max_protocol_version", "TLSv1.2")])?;
    admit(server, "hostssl all reader 127.0.0.0/8 scram-sha-256\n")?;
    assert_refused(&with("ssl_min_protocol_version=TLSv1.3"), &standby, "ProtocolVersion");
    assert_refused(&with(&format!("sslcertmode=require {identity}")), &standby, "did not ask for our");

    server.configure(&[("ssl_max_protocol_version", ""), ("ssl_ca_file", &format!("{root}/ca.crt"))])?;
    admit(server, "hostssl all reader 127.0.0.0/8 scram-sha-256\nhostssl all postgres 127.0.0.0/8 cert\n")?;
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
        assert_eq!(checked(&with(&accepted), &standby).err(), None, "{accepted}");
    }
    assert_refused(&with("sslmode=disable"), &standby, "no encryption");
    assert_refused(&with("sslmode=verify-ca"), &standby, "needs a root certificate");
    assert_refused(&with("sslrootcert=system host=db.test"), &standby, "UnknownIssuer");
    assert_refused(
        &with(&format!("sslmode=require sslrootcert={root}/stranger.crt")),
        &standby,
        "UnknownIssuer",
    );
    assert_refused(
        &with(&format!("sslmode=verify-full sslrootcert={root}/ca.crt")),
        &standby,
        "not valid for name",
    );
    assert_refused(
        &with(&format!("user=postgres {identity} sslcertmode=disable")),
        &standby,
        "client certificate",
    );
    std::os::unix::fs::chown(pair.root().join("postgres.key"), Some(1), None)?;
    assert_refused(&with(&identity), &standby, "chmod 600");

    assert_refused(&with(&format!("{verified} sslcrl={root}/.postgresql/root.crl")), &standby, "Revoked");
    assert_refused(&with(&format!("{verified} sslcrldir={root}/.postgresql")), &standby, "Revoked");
    assert_refused(&with(&format!("{verified} sslcrl={root}/ca.crt")), &standby, "not in PEM");
    let at_home =
        login(&format!("hostaddr={address} port={port} {verified}"), &[("HOME", &root.to_string())])?;
    assert_refused(&at_home, &standby, "Revoked");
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
