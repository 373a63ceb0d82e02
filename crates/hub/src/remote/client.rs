//! The two requests of the hub's protocol: HEAD for a file's metadata, and GET for its bytes.

use std::cell::Cell;
use std::io::Read;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tealight_sys::warn;
use ureq::http::{Method, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::address::{is_hub, resolve};
use crate::names::is_safe_name;
use crate::{Hub, Repository};

const MAX_REDIRECTS: u32 = 10;
/// A timeout, a rate limit, and a server that is failing or overloaded.
const TRANSIENT_STATUSES: [u16; 6] = [408, 429, 500, 502, 503, 504];

pub(super) struct Client<'a> {
    pub hub: &'a Hub,
    agent: Agent,
    /// Whether a metadata request is retried after a transient error.
    retries_metadata: bool,
    /// Cleared once the hub has rejected the token and then answered without it.
    token: Cell<Option<&'a str>>,
}

/// The metadata of a file on the hub.
pub(super) struct RemoteFile {
    pub url: String,
    pub commit: String,
    /// The content's SHA-256 for a large file, and its id in Git for a small one.
    pub hash: String,
    pub bytes: Option<u64>,
}

/// Why the hub gave no [`RemoteFile`].
pub(super) enum MetadataError {
    /// There is no such file.
    Absent(Reason),
    /// This user may not read it, or may not know whether it exists.
    Denied(Reason),
    /// The network or the server failed.
    Failed(RequestError),
}

pub(super) struct Reason {
    pub status: u16,
    /// The status, with the hub's message.
    pub text: String,
    /// Whether the model exists, and its owner must grant access.
    pub is_gated: bool,
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub, retries_metadata: bool) -> Self {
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
        let token = hub.token.as_deref().into();
        Self { hub, agent: config.build().into(), retries_metadata, token }
    }

    pub fn metadata(
        &self,
        repository: &Repository,
        revision: &str,
        file: &str,
    ) -> Result<RemoteFile, MetadataError> {
        let (endpoint, revision) = (&self.hub.endpoint, revision.replace('/', "%2F"));
        let url = format!("{endpoint}/{}/resolve/{revision}/{file}", repository.name);
        let mut retries = Retries::new(self.hub);
        loop {
            match self.head(&url) {
                Err(MetadataError::Failed(failure))
                    if self.retries_metadata && retries.wait_after(&failure) => {}
                answer => return answer,
            }
        }
    }

    /// Returns the body and its offset in the file: `start`, or 0 if the server ignores ranges.
    pub fn read(&self, url: &str, start: u64) -> Result<(impl Read + use<>, u64), RequestError> {
        let (_, response) = self.follow(&Method::GET, url, start)?;
        match response.status() {
            StatusCode::OK => Ok((response.into_body().into_reader(), 0)),
            StatusCode::PARTIAL_CONTENT => Ok((response.into_body().into_reader(), start)),
            _ => Err(request_error(&response)),
        }
    }

    fn head(&self, url: &str) -> Result<RemoteFile, MetadataError> {
        let (url, response) = self.follow(&Method::HEAD, url, 0).map_err(MetadataError::Failed)?;
        match (response.status().as_u16(), header(&response, "x-error-code")) {
            (200..=399, _) => remote(url, &response),
            (404 | 410, _) | (401 | 403, Some("EntryNotFound")) => {
                Err(MetadataError::Absent(reason(&response)))
            }
            (401 | 403, _) => Err(MetadataError::Denied(reason(&response))),
            _ => Err(MetadataError::Failed(request_error(&response))),
        }
    }

    /// Returns the final URL and response. Redirects are followed here because `ureq` would send
    /// the token to any port of a host.
    fn follow(
        &self,
        method: &Method,
        url: &str,
        start: u64,
    ) -> Result<(String, Response<Body>), RequestError> {
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(method, &url, start)?;
            let location =
                header(&response, "location").filter(|_| response.status().is_redirection());
            // A large file's metadata is on the redirect, not on the storage server's response.
            let has_metadata = |next: &String| {
                let has = |name| header(&response, name).is_some();
                has("x-linked-etag")
                    || (has("x-repo-commit") && has("etag") && !is_hub(&self.hub.endpoint, next))
            };
            let next = location.map(|location| resolve(&url, location));
            match next.filter(|next| method == Method::GET || !has_metadata(next)) {
                Some(next) => url = next,
                None => return Ok((url, response)),
            }
        }
        Err(RequestError::permanent(format_args!("more than {MAX_REDIRECTS} redirects")))
    }

    /// Retries without the token after a 401: an expired token fails even for public files.
    fn send(&self, method: &Method, url: &str, start: u64) -> Result<Response<Body>, RequestError> {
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
    ) -> Result<Response<Body>, RequestError> {
        let (mut request, timeout) = match *method {
            Method::HEAD => (self.agent.head(url), self.hub.metadata_timeout),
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
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => RequestError::permanent(cause),
            _ => RequestError::transient(cause),
        })
    }
}

fn reason(response: &Response<Body>) -> Reason {
    let status = response.status().as_u16();
    let words = header(response, "x-error-message").map(|words| format!(": {words}"));
    let is_gated = header(response, "x-error-code") == Some("GatedRepo");
    Reason { status, text: format!("HTTP {status}{}", words.unwrap_or_default()), is_gated }
}

fn request_error(response: &Response<Body>) -> RequestError {
    let Reason { status, text, .. } = reason(response);
    let seconds = header(response, "retry-after").and_then(|seconds| seconds.parse().ok());
    let wait = Duration::from_secs(seconds.unwrap_or(0));
    RequestError { cause: text, wait: TRANSIENT_STATUSES.contains(&status).then_some(wait) }
}

fn remote(url: String, response: &Response<Body>) -> Result<RemoteFile, MetadataError> {
    let hash = header(response, "x-linked-etag").or(header(response, "etag"));
    let hash = hash.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
    let own_length = header(response, "content-length").filter(|_| response.status().is_success());
    let bytes = header(response, "x-linked-size").or(own_length).and_then(|size| size.parse().ok());
    match header(response, "x-repo-commit").zip(hash) {
        Some((commit, hash)) if is_safe_name(commit) && is_safe_name(hash) => {
            Ok(RemoteFile { url, commit: commit.into(), hash: hash.into(), bytes })
        }
        _ => Err(MetadataError::Failed(RequestError::permanent(
            "the answer is not a hub's; a proxy may be in the way",
        ))),
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

const MAX_RETRIES: u32 = 4;
/// The hub counts requests over five minutes.
const MAX_PAUSE: Duration = Duration::from_secs(300);

/// Why a request failed.
pub(super) struct RequestError {
    pub cause: String,
    /// The least time to wait before a retry; `None` if the error is permanent.
    pub wait: Option<Duration>,
}

impl RequestError {
    pub fn transient(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), wait: Some(Duration::ZERO) }
    }

    pub fn permanent(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), wait: None }
    }
}

/// Exponential backoff: counts consecutive transient failures.
pub(super) struct Retries<'a> {
    hub: &'a Hub,
    made: u32,
}

impl<'a> Retries<'a> {
    pub fn new(hub: &'a Hub) -> Self {
        Self { hub, made: 0 }
    }

    /// Waits twice as long as before, or as long as the server asks. Returns `false` to give up.
    pub fn wait_after(&mut self, failure: &RequestError) -> bool {
        let Some(asked) = failure.wait.filter(|_| self.made < MAX_RETRIES) else { return false };
        let pause = self.hub.retry_pause.saturating_mul(1 << self.made).max(asked).min(MAX_PAUSE);
        if self.hub.shows_progress {
            warn(format_args!(
                "{}: {}. Trying again in {pause:?}",
                self.hub.endpoint, failure.cause
            ));
        }
        thread::sleep(pause);
        self.made += 1;
        true
    }
}
