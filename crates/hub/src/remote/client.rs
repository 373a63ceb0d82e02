//! The two requests of the hub's protocol: what is this file, and give me its bytes.

use std::{cell::Cell, io::Read, sync::Arc, time::Duration};

use ureq::{
    Agent, Body,
    http::{Method, Response, StatusCode},
    tls::{RootCerts, TlsConfig},
};

use super::{
    address::{is_hub, resolve},
    retries::{Fault, Retries},
};
use crate::{Hub, Repository, repository::is_plain};

const MOST_REDIRECTS: u32 = 10;
/// A timeout, a rate limit, and a server that is failing or overloaded.
const PASSING_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];

pub(super) struct Client<'a> {
    pub hub: &'a Hub,
    agent: Agent,
    /// Whether a question is asked again after a fault.
    is_patient: bool,
    /// It is dropped once the hub has refused it and then answered without it.
    token: Cell<Option<&'a str>>,
}

/// A file on the hub.
pub(super) struct Remote {
    pub url: String,
    pub commit: String,
    /// The content's SHA-256 for a large file, and its id in Git for a small one.
    pub hash: String,
    pub bytes: Option<u64>,
}

/// Why the hub gave no [`Remote`].
pub(super) enum Refusal {
    /// There is no such file.
    Absent(Reason),
    /// This user may not read it, or may not know whether it exists.
    Denied(Reason),
    /// The network or the server is at fault.
    Failed(Fault),
}

pub(super) struct Reason {
    pub status: u16,
    /// The status, with the hub's own words.
    pub text: String,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, is_patient: bool) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
        let ciphers = Arc::new(rustls::crypto::ring::default_provider());
        // The system's certificates, because companies and clusters add their own.
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(ciphers);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tealight/", env!("CARGO_PKG_VERSION")))
            .max_redirects(0)
            .http_status_as_error(false);
        Self { hub, agent: config.build().into(), is_patient, token: hub.token.as_deref().into() }
    }

    pub fn describe(
        &self,
        repository: &Repository,
        revision: &str,
        file: &str,
    ) -> Result<Remote, Refusal> {
        let (endpoint, revision) = (&self.hub.endpoint, revision.replace('/', "%2F"));
        let url = format!("{endpoint}/{}/resolve/{revision}/{file}", repository.name);
        let mut retries = Retries::new(self.hub);
        loop {
            match self.ask(&url) {
                Err(Refusal::Failed(fault)) if self.is_patient && retries.wait_after(&fault) => {}
                answer => return answer,
            }
        }
    }

    /// The file's bytes from `start` on or, if the server cannot skip, from 0; and which it is.
    pub fn read(&self, url: &str, start: u64) -> Result<(impl Read + use<>, u64), Fault> {
        let (_, response) = self.follow(&Method::GET, url, start)?;
        match response.status() {
            StatusCode::OK => Ok((response.into_body().into_reader(), 0)),
            StatusCode::PARTIAL_CONTENT => Ok((response.into_body().into_reader(), start)),
            _ => Err(fault(&response)),
        }
    }

    fn ask(&self, url: &str) -> Result<Remote, Refusal> {
        let (url, response) = self.follow(&Method::HEAD, url, 0).map_err(Refusal::Failed)?;
        match (response.status().as_u16(), header(&response, "x-error-code")) {
            (200..=399, _) => remote(url, &response),
            (404 | 410, _) | (401 | 403, Some("EntryNotFound")) => {
                Err(Refusal::Absent(reason(&response)))
            }
            (401 | 403, _) => Err(Refusal::Denied(reason(&response))),
            _ => Err(Refusal::Failed(fault(&response))),
        }
    }

    /// The last answer, and its address. Redirects are followed here because `ureq` would send
    /// the token to any port of a host.
    fn follow(
        &self,
        method: &Method,
        url: &str,
        start: u64,
    ) -> Result<(String, Response<Body>), Fault> {
        let mut url = url.to_owned();
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send(method, &url, start)?;
            let location =
                header(&response, "location").filter(|_| response.status().is_redirection());
            // A large file's facts are on the redirect to its storage, which knows none of them.
            let has_facts = |next: &String| {
                let has = |name| header(&response, name).is_some();
                has("x-linked-etag")
                    || (has("x-repo-commit") && has("etag") && !is_hub(&self.hub.endpoint, next))
            };
            let next = location.map(|location| resolve(&url, location));
            match next.filter(|next| method == Method::GET || !has_facts(next)) {
                Some(next) => url = next,
                None => return Ok((url, response)),
            }
        }
        Err(Fault::lasting(format_args!("more than {MOST_REDIRECTS} redirects")))
    }

    /// The hub refuses a token that has expired even where it needs none.
    fn send(&self, method: &Method, url: &str, start: u64) -> Result<Response<Body>, Fault> {
        let token = self.token.get().filter(|_| is_hub(&self.hub.endpoint, url));
        let response = self.send_with(token, method, url, start)?;
        if token.is_none() || response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let anonymous = self.send_with(None, method, url, start)?;
        if matches!(anonymous.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(response);
        }
        if anonymous.status().as_u16() < 400 {
            self.token.set(None);
        }
        Ok(anonymous)
    }

    fn send_with(
        &self,
        token: Option<&str>,
        method: &Method,
        url: &str,
        start: u64,
    ) -> Result<Response<Body>, Fault> {
        let (mut request, timeout) = match *method {
            Method::HEAD => (self.agent.head(url), self.hub.question_timeout),
            _ => (self.agent.get(url), self.hub.download_timeout),
        };
        if let Some(token) = token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        let request = request
            .header("Accept-Encoding", "identity")
            .config()
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout));
        request.build().call().map_err(|cause| match cause {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => Fault::lasting(cause),
            _ => Fault::passing(cause),
        })
    }
}

fn reason(response: &Response<Body>) -> Reason {
    let status = response.status().as_u16();
    let words = header(response, "x-error-message").map(|words| format!(": {words}"));
    Reason { status, text: format!("HTTP {status}{}", words.unwrap_or_default()) }
}

fn fault(response: &Response<Body>) -> Fault {
    let Reason { status, text } = reason(response);
    let seconds = header(response, "retry-after").and_then(|seconds| seconds.parse().ok());
    let wait = Duration::from_secs(seconds.unwrap_or(0));
    Fault { cause: text, wait: PASSING_STATUSES.contains(&status).then_some(wait) }
}

fn remote(url: String, response: &Response<Body>) -> Result<Remote, Refusal> {
    let hash = header(response, "x-linked-etag").or(header(response, "etag"));
    let hash = hash.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    let own_length = header(response, "content-length").filter(|_| response.status().is_success());
    let bytes = header(response, "x-linked-size").or(own_length).and_then(|size| size.parse().ok());
    match header(response, "x-repo-commit").zip(hash) {
        Some((commit, hash)) if is_plain(commit) && is_plain(hash) => {
            Ok(Remote { url, commit: commit.into(), hash: hash.into(), bytes })
        }
        _ => Err(Refusal::Failed(Fault::lasting(
            "the answer is not a hub's; a proxy may be in the way",
        ))),
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}
