//! Clients that are slow, malformed or many keep neither the trace nor a scrape from going on.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use xtask::versions::one;
use xtask::watch::{Host, exchange, get};

use super::{pair_on, touch_every_page};
use crate::support::PROGRAM;

#[test]
fn bad_clients_stall_nothing() -> Result<()> {
    let host = Host::new()?;
    let pair = pair_on(&host, one(18))?;
    let mut watch = host.watch(&[PROGRAM], &["--probes=always"])?;
    watch.await_attaches(1)?;
    let descriptors = || anyhow::Ok(fs::read_dir(format!("/proc/{}/fd", watch.pid))?.count());
    let before = descriptors()?;

    let endless = format!("GET /{}", "a".repeat(20_000));
    for (request, status) in [
        (&b"\x16\x03\x01\x02\x00\x01"[..], "400"),
        (endless.as_bytes(), "431"),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", "405"),
        (b"GET /other HTTP/1.1\r\n\r\n", "404"),
    ] {
        assert_eq!(exchange(watch.address, request)?.split(' ').nth(1), Some(status));
    }

    // One in three says nothing, one stops halfway, and one never reads its answer.
    let mut clients = Vec::new();
    for request in ["", "GET /met", "GET /metrics HTTP/1.1\r\n\r\n"].repeat(100) {
        clients.push_mut(TcpStream::connect(watch.address)?).write_all(request.as_bytes())?;
    }
    assert_eq!(get(watch.address, "/healthz")?, "ok\n");
    assert!(descriptors()? < before + 80);
    touch_every_page(&pair)?;
    let scrape = watch.until("the calls", |it| it.sum("fadvise_calls_total", "") > Some(1000.0))?;
    assert_eq!(scrape.sum("lost_events_total", ""), Some(0.0));
    watch.stop(Signal::TERM)
}

#[test]
fn full_a_silent_client_is_hung_up_on() -> Result<()> {
    let host = Host::new()?;
    let mut watch = host.watch(&[PROGRAM], &[])?;
    let mut silent = TcpStream::connect(watch.address)?;
    silent.set_read_timeout(Some(Duration::from_mins(2)))?;
    assert_eq!(silent.read(&mut [0])?, 0);
    watch.stop(Signal::TERM)
}
