//! Shows that a server in trouble sees few connections, short ones, and one at a time.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use tokio::time::Instant;

use super::*;
use crate::names::queue::{Backoff, MAX_WAITING};
use crate::names::session::Route;
use crate::server::Target;

const OURS: &str = "select from pg_stat_activity where application_name = 'fadvise-trace'";

/// Counts the attempts to connect.
fn counted(local: Local) -> (Local, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let (counter, open) = (Arc::clone(&count), local.open_socket);
    let open_socket = Arc::new(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        open()
    });
    (Local { open_socket, ..local }, count)
}

fn signal(local: &Local, signal: Signal) -> Result<()> {
    Ok(kill_process(rustix::process::Pid::from_raw(local.postmaster.0.try_into()?).unwrap(), signal)?)
}

#[test]
fn a_hung_login_is_reported_and_kept() -> Result<()> {
    let pair = start(xtask::versions::one(18), &[])?;
    let table = relation(&pair.primary, "postgres", "t")?;
    let (local, attempts) = counted(local(&pair, &pair.primary)?);
    let before = connections(&pair.primary);
    let mut watcher = Watcher::new(&login("", &[])?, local.clone());
    signal(&local, Signal::STOP)?;
    let hung = watcher.fails(table, "no answer");
    // Longer than the wait after a refusal.
    std::thread::sleep(Backoff::default().next() + Duration::from_secs(1));
    let attempts = attempts.load(Ordering::Relaxed);
    signal(&local, Signal::CONT)?;
    hung?;
    assert_eq!(attempts, 1);
    assert_eq!(watcher.name(table)?, "postgres:public.t");
    watcher.until("the all-clear", |watcher| watcher.reason().is_empty())?;
    assert_eq!(connections(&pair.primary) - before, 1);
    pair.primary.wait_until(&format!("not exists ({OURS})"))
}

#[test]
fn after_a_refusal_new_relations_cause_no_logins_until_the_next_try() -> Result<()> {
    let pair = start(xtask::versions::one(17), &[])?;
    let table = relation(&pair.primary, "postgres", "t")?;
    admit(&pair.primary, "local all all reject\n")?;
    let (local, attempts) = counted(local(&pair, &pair.primary)?);
    let began = Instant::now();
    let mut watcher = Watcher::new(&login("", &[])?, local);
    let reason = watcher.fails(table, "pg_hba.conf rejects")?;
    assert!(reason.starts_with("cannot log in as postgres on /") && reason.contains("--dsn"), "{reason}");
    for filenumber in 0..1_000_000 {
        watcher.lookup.want(Relation { filenumber: u32::MAX - filenumber, ..table });
    }
    assert!(watcher.lookup.asked.len() <= 2 * MAX_WAITING + 1);
    std::thread::sleep(Duration::from_secs(1));
    assert!(attempts.load(Ordering::Relaxed) as u64 <= 1 + began.elapsed().as_secs() / 4);

    fs::write(pair.primary.data().join("pg_hba.conf"), "local all all trust\n")?;
    pair.primary.reload()?;
    assert_eq!(watcher.name(table)?, "postgres:public.t");
    watcher.until("the all-clear", |watcher| watcher.reason().is_empty() && !watcher.lookup.busy())
}

#[test]
fn a_locked_catalog_is_not_waited_for() -> Result<()> {
    let pair = start(xtask::versions::one(15), &[])?;
    let table = relation(&pair.primary, "postgres", "t")?;
    let mut watcher = Watcher::new(&login("", &[])?, local(&pair, &pair.primary)?);
    let mut session = pair.primary.session()?;
    // Logging in does not read this catalog, but resolving an operator does.
    session.sql("begin; lock table pg_operator")?;
    assert!(watcher.fails(table, "lock timeout")?.contains("busy"));
    session.sql("commit")?;
    assert_eq!(watcher.name(table)?, "postgres:public.t");
    Ok(())
}

#[test]
fn nothing_connects_before_a_name_is_wanted_or_after_the_drop() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let listener = std::os::unix::net::UnixListener::bind(folder.path().join(".s.PGSQL.5432"))?;
    listener.set_nonblocking(true)?;
    let local = unreachable_server();
    let silent = login("", &[("PGHOST", folder.path().to_str().unwrap())])?;
    let mut watcher = Watcher::new(&silent, local.clone());
    Watcher::new(&login("", &[])?, local).fails(Relation::default(), "on the server's Unix socket")?;
    assert!(listener.accept().is_err() && !watcher.lookup.busy());

    watcher.fails(Relation::default(), "no answer")?;
    let (stream, _) = listener.accept()?;
    drop(watcher);
    stream.set_read_timeout(Some(Duration::from_secs(PATIENCE)))?;
    assert!(std::io::copy(&mut &stream, &mut std::io::sink())? > 0);
    Ok(())
}

#[test]
fn without_a_permit_only_the_primary_is_asked_by_whatever_address() -> Result<()> {
    let pair = start(xtask::versions::one(16), &[])?;
    let table = relation(&pair.primary, "postgres", "t")?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    pair.clone_standby(&[("listen_addresses", "127.0.0.1"), ("log_statement", "all")])?;
    let link = pair.root().join(".s.PGSQL.1");
    pair.standby.configure(&[("port", &port.to_string())])?;
    admit(&pair.standby, "local all all trust\nhost all all 127.0.0.1/32 trust\n")?;
    let local = Target::open(Pid(pair.standby.startup_pid()?))?.local();
    std::os::unix::fs::symlink(local.socket_path.as_ref().unwrap(), link)?;
    let (root, permit, before) = (pair.root().display(), Permit::default(), visits(&pair.standby));
    let refused = |dsn: &str, local: &Local| -> Result<Watcher> {
        let mut watcher = Watcher::with(&login(dsn, &[])?, local.clone(), permit.clone());
        watcher.fails(table, "a query could block replay")?;
        Ok(watcher)
    };
    let tcp = format!("hostaddr=127.0.0.1 port={port}");
    let mut watchers = Vec::new();
    for dsn in ["", &tcp, &format!("host={root}/. port={port}")] {
        watchers.push(refused(dsn, &local)?);
    }
    let primary = login(&pair.primary.dsn(), &[])?;
    assert_eq!(Watcher::with(&primary, local.clone(), permit.clone()).name(table)?, "postgres:public.t");
    assert_eq!(visits(&pair.standby), before);

    // A link shows on connecting, and a forwarded port only at the first login.
    watchers.push(refused(&format!("host={root} port=1"), &local)?);
    let logins = || pair.standby.log().matches("application_name=fadvise-trace").count();
    assert_eq!(logins(), 0);
    let route = Route::new(&login(&tcp, &[])?, Local { port: Some(1), ..local }, permit.clone());
    for _ in 0..2 {
        assert!(RUNTIME.block_on(route.enter_any()).is_err_and(|error| error.is::<NotCalm>()));
    }
    assert_eq!(logins(), 1);
    assert!(!visits(&pair.standby)[before.len()..].iter().any(|line| line.contains("statement:")));

    permit.set(Some(std::time::Instant::now() + Duration::from_secs(3600)));
    for watcher in &mut watchers {
        assert_eq!(watcher.name(table)?, "postgres:public.t");
    }
    let session = RUNTIME.block_on(route.enter_any())?;
    permit.set(None);
    assert!(session.client().is_err(), "the calm ended after the login");
    Ok(())
}
