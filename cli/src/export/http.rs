//! As much HTTP as a scrape needs: one request a connection, each on a thread, with deadlines.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

/// One more closes the oldest, so that stalled clients cannot keep a real scraper out.
pub const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const MAX_HEADERS: usize = 100;
/// For the whole of a request, and again for the whole of its answer.
const DEADLINE: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

/// A GET or a HEAD.
pub struct Request<'a> {
    pub path: &'a str,
    pub query: &'a str,
    pub wants_body: bool,
    stream: &'a TcpStream,
}

impl Request<'_> {
    /// Whether its client has closed the connection.
    pub fn has_left(&self) -> bool {
        let is_quick = self
            .stream
            .set_read_timeout(Some(Duration::from_millis(1)))
            .is_ok();
        is_quick
            && self.stream.peek(&mut [0]).map_or_else(
                |error| error.kind() == ErrorKind::ConnectionReset,
                |bytes| bytes == 0,
            )
    }
}

pub struct Answer {
    status: &'static str,
    kind: &'static str,
    body: Arc<[u8]>,
}

impl Answer {
    pub fn text(status: &'static str, text: impl Into<Arc<str>>) -> Self {
        Self {
            status,
            kind: "text/plain; version=0.0.4; charset=utf-8",
            body: text.into().into(),
        }
    }

    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self {
            status: "200 OK",
            kind: "application/octet-stream",
            body: bytes.into(),
        }
    }
}

type Pages = dyn Fn(Request) -> Answer + Send + Sync;

pub fn serve(listener: &TcpListener, pages: Arc<Pages>) {
    let mut open = VecDeque::<Weak<TcpStream>>::new();
    for stream in listener.incoming() {
        let Ok(stream) = stream.map(Arc::new) else {
            thread::sleep(PAUSE_AFTER_ERROR);
            continue;
        };
        open.retain(|stream| stream.strong_count() > 0);
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front().and_then(|oldest| oldest.upgrade())
        {
            let _ = oldest.shutdown(Shutdown::Both);
        }
        open.push_back(Arc::downgrade(&stream));
        let pages = pages.clone();
        // Any failure closes the connection, which is all that its client can be told.
        let _ = thread::Builder::new().spawn(move || answer(&stream, &*pages));
    }
}

fn answer(stream: &TcpStream, pages: &Pages) -> io::Result<()> {
    let request = read_request(stream)?;
    let request = (request.as_ref()).map(|(method, path)| (method.as_str(), path.as_str()));
    let Answer { status, kind, body } = match request {
        Some((method @ ("GET" | "HEAD"), target)) => {
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            pages(Request {
                path,
                query,
                wants_body: method == "GET",
                stream,
            })
        }
        Some(_) => Answer::text("405 Method Not Allowed", "Use GET.\n"),
        None => Answer::text("400 Bad Request", "Malformed or too long.\n"),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n\
         Content-Length: {}\r\nAllow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    let mut timed = Timed::new(stream);
    timed.write_all(head.as_bytes())?;
    if !matches!(request, Some(("HEAD", _))) {
        timed.write_all(&body)?;
    }
    // To close with input unread would reset the connection, and could lose the answer.
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut timed.take(1 << 20), &mut io::sink()).map(drop)
}

/// The method and the target, or none if the request is malformed or too long.
fn read_request(stream: &TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut timed, mut bytes, mut length) = (Timed::new(stream), [0; MAX_REQUEST_BYTES], 0);
    while length < bytes.len() {
        length += match timed.read(&mut bytes[length..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            more => more,
        };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                let found = request.method.zip(request.path);
                return Ok(found.map(|(method, path)| (method.into(), path.into())));
            }
            Err(_) => break,
        }
    }
    Ok(None)
}

/// A stream with one deadline for all its calls, which a trickle of bytes cannot put off.
struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl<'a> Timed<'a> {
    fn new(stream: &'a TcpStream) -> Self {
        let deadline = Instant::now() + DEADLINE;
        Self { stream, deadline }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = self.deadline.checked_duration_since(Instant::now());
        left.map(Some).ok_or(ErrorKind::TimedOut.into())
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(self.time_left()?)?;
        self.stream.read(bytes)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(self.time_left()?)?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
