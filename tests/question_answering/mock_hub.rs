//! A local server that speaks the hub's protocol for one tiny model, and can inject faults.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use sha2::{Digest, Sha256};

use crate::support::fixture;

pub const NAME: &str = "tea/tiny";

pub struct MockHub {
    pub endpoint: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    pub commit: &'static str,
    pub family: &'static str,
    /// What goes wrong with the weights.
    pub fault: Option<Fault>,
    /// Whether the server closes every connection without a response.
    pub is_down: bool,
    /// The required token. With `None`, any token is rejected.
    pub token: Option<&'static str>,
    /// Error responses to send next: the request method, and the status with its headers.
    pub interruptions: VecDeque<(&'static str, &'static str)>,
    /// A file that is answered with 403.
    pub gated: Option<&'static str>,
    /// Where every request is redirected, as by a mirror.
    pub upstream: Option<String>,
    /// Where requests for the weights are redirected.
    pub store: Option<String>,
    pub requests: usize,
    pub tokens_seen: usize,
    /// The file and the first byte of each download.
    pub downloads: Vec<(String, usize)>,
    silent_connections: Vec<TcpStream>,
}

#[derive(Clone, Copy)]
pub enum Fault {
    /// The server never sends a byte past this offset.
    EndsAt(usize),
    /// The server closes the connection after this many bytes of each response.
    BreaksAfter(usize),
    /// The server sends the headers, and then nothing.
    Stalls,
    FlipsAByte,
}

impl MockHub {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let state = State { commit: "c0ffee", family: "distilbert", ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                // A client may hang up at any time.
                let _ = shared.lock().unwrap().serve(connection);
            }
        });
        Self { endpoint, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn serve(&mut self, mut connection: TcpStream) -> io::Result<()> {
        let lines = BufReader::new(&connection).lines().map_while(Result::ok);
        let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name));
        let Some(request) = lines.first().filter(|_| !self.is_down) else { return Ok(()) };
        let (is_download, path) = (request.starts_with("GET"), request.split(' ').nth(1).unwrap());
        let mut reply = |status: &str, headers: String| {
            write!(connection, "HTTP/1.1 {status}\r\nconnection: close\r\n{headers}\r\n")
        };

        let token = header("authorization: Bearer ");
        self.requests += 1;
        self.tokens_seen += usize::from(token.is_some());
        let is_due = |(method, _): &mut (&str, &str)| request.starts_with(*method);
        if let Some((_, status)) = self.interruptions.pop_front_if(is_due) {
            return reply(status, String::new());
        }
        if let Some(upstream) = &self.upstream {
            return reply("308 Permanent Redirect", format!("location: {upstream}{path}\r\n"));
        }
        if token != self.token {
            return reply("401 Unauthorized", "x-error-message: Invalid credentials\r\n".into());
        }
        if let Some(rest) = path.strip_prefix("/renamed/") {
            return reply("307 Temporary Redirect", format!("location: /{NAME}/{rest}\r\n"));
        }
        // A storage server answers GET, but not HEAD.
        let stored = path.strip_prefix("/store").filter(|_| is_download);
        let path = stored.unwrap_or(path);
        let revisions =
            ["main", self.commit].map(|revision| format!("/{NAME}/resolve/{revision}/"));
        let file = revisions.iter().find_map(|start| path.strip_prefix(start));
        let Some(file) = file.filter(|file| fixture(self.family).join(file).is_file()) else {
            return reply("404 Not Found", String::new());
        };
        if self.gated == Some(file) {
            return reply("403 Forbidden", "x-error-code: GatedRepo\r\n".into());
        }
        let mut content = fs::read(fixture(self.family).join(file))?;
        if let Some(store) =
            self.store.as_ref().filter(|_| file == "model.safetensors" && stored.is_none())
        {
            let headers = format!(
                "location: {store}{path}\r\nx-repo-commit: {}\r\nx-linked-etag: \"{:x}\"\r\n\
                 x-linked-size: {}\r\n",
                self.commit,
                Sha256::digest(&content),
                content.len()
            );
            return reply("302 Found", headers);
        }
        let range =
            header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap());
        let (start, mut end) = (range.unwrap_or(0), content.len());
        let headers = format!(
            "x-repo-commit: {}\r\netag: \"{:x}\"\r\ncontent-length: {}\r\n",
            self.commit,
            Sha256::digest(&content),
            end - start
        );
        reply(if range.is_some() { "206 Partial Content" } else { "200 OK" }, headers)?;
        if !is_download {
            return Ok(());
        }

        self.downloads.push((file.into(), start));
        match self.fault.filter(|_| file == "model.safetensors") {
            Some(Fault::EndsAt(limit)) => end = limit.max(start),
            Some(Fault::BreaksAfter(bytes)) => end = end.min(start + bytes),
            Some(Fault::Stalls) => {
                self.silent_connections.push(connection);
                return Ok(());
            }
            Some(Fault::FlipsAByte) => content[end - 1] ^= 1,
            None => {}
        }
        connection.write_all(&content[start..end])
    }
}
