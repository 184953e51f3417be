//! Serves `/metrics`, `/check` and `/healthz` on a thread of its own: one request a connection, within fixed limits.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::exposition;
use super::registry::Registry;

/// Bounds descriptors and memory. One more client ends the oldest, so idle ones cannot lock out a scrape.
const MOST_CLIENTS: usize = 64;
/// Bounds a connection's whole life. It is Prometheus's default for a scrape.
const PATIENCE: Duration = Duration::from_secs(10);
/// Bounds a request's line and headers.
const REQUEST_BYTES: usize = 8 << 10;
const MOST_HEADERS: usize = 64;
/// The rest after a failure to accept, which may last: the host can be out of descriptors.
const REST: Duration = Duration::from_millis(50);

pub(super) fn start(listener: std::net::TcpListener, registry: Registry) -> Result<()> {
    let cannot = "cannot serve the metrics";
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().context(cannot)?;
    let listener = {
        let _inside = runtime.enter();
        listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).context(cannot)?
    };
    super::spawn("http", move || runtime.block_on(accept(listener, registry)))
}

async fn accept(listener: TcpListener, registry: Registry) {
    let mut clients = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(REST).await;
            continue;
        };
        clients.retain(|client| !client.is_finished());
        if clients.len() == MOST_CLIENTS
            && let Some(oldest) = clients.pop_front()
        {
            oldest.abort();
        }
        clients.push_back(tokio::spawn(tokio::time::timeout(PATIENCE, serve(stream, registry.clone()))));
        // A client whose request is here is served before a flood can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve(mut stream: TcpStream, registry: Registry) -> io::Result<()> {
    let (mut request, mut length) = (vec![0; REQUEST_BYTES], 0);
    let response = loop {
        match stream.read(&mut request[length..]).await? {
            0 => return Ok(()),
            more => length += more,
        }
        if let Some(response) = respond(&request[..length], &registry) {
            break response;
        }
    };
    stream.write_all(response.as_bytes()).await?;
    stream.shutdown().await?;
    // Closing with input unread would reset the connection, and might take the response with it.
    tokio::io::copy(&mut stream.take(8 * REQUEST_BYTES as u64), &mut tokio::io::sink()).await.map(drop)
}

/// `None` while the request is incomplete and has room to go on.
pub(super) fn respond(bytes: &[u8], registry: &Registry) -> Option<String> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let plain = |status, body: &str| (status, "text/plain; charset=utf-8", format!("{body}\n"));
    let (status, content_type, body) = match request.parse(bytes) {
        Ok(httparse::Status::Partial) if bytes.len() < REQUEST_BYTES => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            plain("431 Request Header Fields Too Large", "send at most 8 KiB, in at most 64 headers")
        }
        Err(_) => plain("400 Bad Request", "expected HTTP/1.1, without TLS"),
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => {
            plain("405 Method Not Allowed", "use GET")
        }
        Ok(_) => match request.path.and_then(|path| path.split('?').next()) {
            Some("/metrics") => {
                ("200 OK", exposition::CONTENT_TYPE, exposition::render(&registry.snapshot(Instant::now())))
            }
            Some("/healthz") if registry.is_healthy(Instant::now()) => plain("200 OK", "ok"),
            Some("/healthz") => plain("503 Service Unavailable", "the tracing loop is not turning"),
            Some("/check") => {
                let query = request.path.and_then(|path| path.split_once('?')).map_or("", |(_, query)| query);
                super::check::respond(query, &registry.snapshot(Instant::now()))
            }
            _ => plain("404 Not Found", "there are only /metrics, /check and /healthz"),
        },
    };
    Some(format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
         Connection: close\r\n\r\n{}",
        body.len(),
        if request.method == Some("HEAD") { "" } else { &body }
    ))
}
