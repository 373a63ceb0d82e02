//! The two requests of the hub's protocol: what is this file, and give me its bytes.

use std::{io::Read, sync::Arc, time::Duration};

use ureq::{
    Agent, Body, RequestBuilder,
    config::RedirectAuthHeaders,
    http::{Response, StatusCode},
    tls::{RootCerts, TlsConfig},
    typestate::WithoutBody,
};

use super::{Hub, Repository, repository::is_plain};

const MOST_REDIRECTS: u32 = 10;

pub(super) struct Client<'a> {
    hub: &'a Hub,
    agent: Agent,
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
    /// There is no such file, or none for this user. With the HTTP status.
    Absent(u16),
    /// The network or the server is at fault.
    Failed(String),
}

impl<'a> Client<'a> {
    pub fn new(hub: &'a Hub) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in seconds")]
        let ciphers = Arc::new(rustls::crypto::ring::default_provider());
        // The system's certificates, because companies and clusters add their own.
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(ciphers);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("tealight/", env!("CARGO_PKG_VERSION")))
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .http_status_as_error(false);
        Self { hub, agent: config.build().into() }
    }

    pub fn describe(
        &self,
        repository: &Repository,
        revision: &str,
        file: &str,
    ) -> Result<Remote, Refusal> {
        let (endpoint, revision) = (&self.hub.endpoint, revision.replace('/', "%2F"));
        let mut url = format!("{endpoint}/{}/resolve/{revision}/{file}", repository.name);
        for _ in 0..MOST_REDIRECTS {
            // A large file's facts are on the redirect to its storage, so that one is not followed.
            let response = self
                .send(self.agent.head(&url), self.hub.question_timeout, 0)
                .map_err(Refusal::Failed)?;
            let (status, location) = (response.status(), header(&response, "location"));
            match location.filter(|_| status.is_redirection()) {
                Some(path) if path.starts_with('/') => url = format!("{}{path}", origin(endpoint)),
                Some(other)
                    if header(&response, "x-repo-commit").is_none()
                        && origin(other) == origin(endpoint) =>
                {
                    url = other.into();
                }
                _ if matches!(status.as_u16(), 401 | 403 | 404 | 410) => {
                    return Err(Refusal::Absent(status.as_u16()));
                }
                _ if status.is_success() || status.is_redirection() => {
                    return remote(url, &response);
                }
                _ => return Err(Refusal::Failed(format!("HTTP {status}"))),
            }
        }
        Err(Refusal::Failed(format!("more than {MOST_REDIRECTS} redirects")))
    }

    /// The file's bytes from `start` on or, if the server cannot skip, from 0; and which it is.
    pub fn read(&self, url: &str, start: u64) -> Result<(impl Read + use<>, u64), String> {
        let mut request = self.agent.get(url);
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        let response = self.send(request, self.hub.download_timeout, MOST_REDIRECTS)?;
        match response.status() {
            StatusCode::OK => Ok((response.into_body().into_reader(), 0)),
            StatusCode::PARTIAL_CONTENT => Ok((response.into_body().into_reader(), start)),
            status => Err(format!("HTTP {status}")),
        }
    }

    fn send(
        &self,
        mut request: RequestBuilder<WithoutBody>,
        timeout: Duration,
        redirects: u32,
    ) -> Result<Response<Body>, String> {
        if let Some(token) = &self.hub.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request = request
            .header("Accept-Encoding", "identity")
            .config()
            .max_redirects(redirects)
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout));
        request.build().call().map_err(|cause| cause.to_string())
    }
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
        _ => Err(Refusal::Failed("the answer is not a hub's; a proxy may be in the way".into())),
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// An address without its path.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}
