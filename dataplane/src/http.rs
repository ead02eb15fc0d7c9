//! Just enough HTTP for a scraper: one thread and one page, with a bound on everything.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// One more takes the place of the oldest, so idle connections cannot lock a scraper out.
const MAX_CLIENTS: usize = 64;
const MAX_REQUEST: usize = 8192;
/// From accepting a connection to closing it.
const PATIENCE: Duration = Duration::from_secs(5);
/// A round takes in this many connections, and is followed by [`REST`]. That bounds the share of
/// a core that any number of clients can take from the engine.
const ACCEPTS: usize = 8;
const REST: Duration = Duration::from_millis(5);
/// How soon a request to stop is noticed.
const WAKE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

pub struct Site<F> {
    pub path: &'static str,
    pub content_type: &'static str,
    pub page: F,
}

impl<F: FnMut() -> String> Site<F> {
    /// `listener` must not block.
    pub fn serve(&mut self, listener: &TcpListener, stop: &AtomicBool) {
        let mut clients = VecDeque::new();
        while !stop.load(Ordering::Relaxed) {
            wait(listener, &clients);
            let arrivals = listener.incoming().take(ACCEPTS).map_while(Result::ok);
            clients.extend(arrivals.filter_map(|stream| Client::new(stream).ok()));
            clients.retain_mut(|client| {
                let blocked = client
                    .advance(self)
                    .is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
                blocked && client.since.elapsed() < PATIENCE
            });
            clients.drain(..clients.len().saturating_sub(MAX_CLIENTS));
            thread::sleep(REST);
        }
    }

    /// `None` until the request's head is whole.
    pub fn answer(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let request = String::from_utf8_lossy(request);
        if !request.contains("\n\r\n") && !request.contains("\n\n") {
            return None;
        }
        let words: Vec<_> = request.lines().next()?.splitn(3, ' ').collect();
        let [method, target, "HTTP/1.0" | "HTTP/1.1"] = words[..] else {
            return Some(refusal("400 Bad Request"));
        };
        if !matches!(method, "GET" | "HEAD") {
            return Some(refusal("405 Method Not Allowed"));
        }
        if target.split('?').next() != Some(self.path) {
            return Some(refusal("404 Not Found"));
        }
        let page = (self.page)();
        let body = if method == "GET" { &page[..] } else { "" };
        Some((head("200 OK", self.content_type, page.len()) + body).into_bytes())
    }
}

fn head(status: &str, content_type: &str, length: usize) -> String {
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n"
    )
}

fn refusal(status: &str) -> Vec<u8> {
    head(status, "text/plain", 0).into_bytes()
}

fn wait(listener: &TcpListener, clients: &VecDeque<Client>) {
    let wishes = clients.iter().map(|client| match client.unsent {
        None => PollFd::new(&client.stream, PollFlags::IN),
        Some(_) => PollFd::new(&client.stream, PollFlags::OUT),
    });
    let mut wishes: Vec<_> = wishes.collect();
    wishes.push(PollFd::new(listener, PollFlags::IN));
    // A signal only ends the wait early.
    let _ = poll(&mut wishes, Some(&WAKE));
}

struct Client {
    stream: TcpStream,
    since: Instant,
    request: Vec<u8>,
    /// What is left of the response, once there is one.
    unsent: Option<Vec<u8>>,
}

impl Client {
    fn new(stream: TcpStream) -> io::Result<Client> {
        stream.set_nonblocking(true)?;
        Ok(Client {
            stream,
            since: Instant::now(),
            request: Vec::new(),
            unsent: None,
        })
    }

    /// Does what needs no waiting. Any outcome but `WouldBlock` ends the connection.
    fn advance(&mut self, site: &mut Site<impl FnMut() -> String>) -> io::Result<()> {
        if self.unsent.is_none() {
            let mut more = [0; MAX_REQUEST];
            let len = self.stream.read(&mut more[self.request.len()..])?;
            if len == 0 {
                return Ok(());
            }
            self.request.extend(&more[..len]);
            let is_full = self.request.len() == MAX_REQUEST;
            let too_long = || is_full.then(|| refusal("431 Request Header Fields Too Large"));
            self.unsent = site.answer(&self.request).or_else(too_long);
        }
        if let Some(unsent) = &mut self.unsent {
            unsent.drain(..self.stream.write(unsent)?);
            if unsent.is_empty() {
                return Ok(());
            }
        }
        Err(ErrorKind::WouldBlock.into())
    }
}
