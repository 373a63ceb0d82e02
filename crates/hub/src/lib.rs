//! Downloads from the Hugging Face hub, into the cache that `huggingface_hub` uses.
//!
//! The caller names the files, so this crate knows no model. The `hf-hub` crate is not used because
//! it brings an async runtime and the Xet client.

mod error;
mod files;
mod names;
#[cfg(feature = "download")]
mod remote;
mod repository;
mod shards;

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs};

pub use error::HubError;
pub use files::FileSet;
#[cfg(feature = "download")]
use remote::update;
use repository::Repository;
pub use shards::ShardIndex;
use tealight_core::Result;
use tealight_sys::warn;

const ENDPOINT: &str = "https://huggingface.co";
const TIMEOUT: Duration = Duration::from_secs(10);
/// Users set a huge timeout to mean none, which would overflow the clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// Where models are downloaded from, and where they are kept.
///
/// A name may end in a branch, a tag or a commit, as `owner/model@v2`. When the hub cannot be
/// reached, a model that is in the cache is used from there.
#[derive(Clone)]
#[must_use]
#[cfg_attr(not(feature = "download"), allow(dead_code, reason = "only downloads read the options"))]
pub struct Hub {
    cache: PathBuf,
    endpoint: String,
    token: Option<String>,
    is_offline: bool,
    shows_progress: bool,
    metadata_timeout: Duration,
    download_timeout: Duration,
    retry_pause: Duration,
}

/// The result of updating a repository in the cache.
enum Update {
    #[cfg_attr(not(feature = "download"), allow(dead_code, reason = "only downloads make it"))]
    Done(PathBuf),
    /// The hub could not be used, for this reason.
    Unreachable(String),
}

impl Hub {
    /// The public hub, with its cache in this folder. No `HF_*` variable is read.
    pub fn new(cache: impl Into<PathBuf>) -> Self {
        Self {
            cache: cache.into(),
            endpoint: ENDPOINT.into(),
            token: None,
            is_offline: false,
            shows_progress: true,
            metadata_timeout: TIMEOUT,
            download_timeout: TIMEOUT,
            retry_pause: Duration::from_secs(1),
        }
    }

    /// The hub and the cache that Python's tools use: `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`,
    /// `HF_TOKEN`, `HF_HUB_OFFLINE` and the others that `docs/reference/hub.md` lists.
    pub fn from_environment() -> Self {
        let text = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let user = || dirs::home_dir().unwrap_or_default();
        let path = |name| {
            let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
            Some(path.strip_prefix("~").map_or(path.clone(), |rest| user().join(rest)))
        };
        let is_on = |name| {
            text(name)
                .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
        };
        let timeout = |name| {
            let seconds = text(name).and_then(|value| value.parse().ok());
            let given = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            given.filter(|given| !given.is_zero()).unwrap_or(TIMEOUT).min(MAX_TIMEOUT)
        };

        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| user().join(".cache"));
        let home = path("HF_HOME").unwrap_or(caches.join("huggingface"));
        let cache =
            path("HF_HUB_CACHE").or(path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub"));
        let saved_token =
            || fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let token = (!is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
            .then(|| text("HF_TOKEN").or_else(saved_token));
        let hub = Self {
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
            ..Self::new(cache)
        };
        hub.endpoint(text("HF_ENDPOINT").as_deref().unwrap_or(ENDPOINT))
            .token(token.flatten().as_deref().unwrap_or_default())
            .offline(is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"))
            .progress(!is_on("HF_HUB_DISABLE_PROGRESS_BARS"))
    }

    /// The address of a mirror. Default: `https://huggingface.co`.
    pub fn endpoint(self, url: &str) -> Self {
        Self { endpoint: url.trim().trim_end_matches('/').into(), ..self }
    }

    /// An access token, for private and gated models. It is sent only to the endpoint and to the
    /// hub itself, never to a storage server. Default: none.
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.trim().to_owned()).filter(|token| !token.is_empty()), ..self }
    }

    /// Whether to use the cache alone. Default: `false`.
    pub fn offline(self, is_offline: bool) -> Self {
        Self { is_offline, ..self }
    }

    /// Whether downloads show their progress on standard error. Default: `true`.
    pub fn progress(self, shows_progress: bool) -> Self {
        Self { shows_progress, ..self }
    }

    /// How long to wait for data from a server before a request fails. Default: 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        let timeout = timeout.min(MAX_TIMEOUT);
        Self { metadata_timeout: timeout, download_timeout: timeout, ..self }
    }

    /// The wait after a rate limit, a server error or a lost connection. It doubles for each of up
    /// to four retries, and the server may ask for longer. Default: 1 second.
    pub fn retry_pause(self, retry_pause: Duration) -> Self {
        Self { retry_pause, ..self }
    }

    /// Brings one file of the repository `name` up to date, and returns its path in the cache.
    pub fn download(&self, name: &str, file: &str) -> Result<PathBuf> {
        Ok(self.snapshot(name, &FileSet::new(file))?.join(file))
    }

    /// Brings `files` of the repository `name` up to date, and returns their folder in the cache.
    /// The folder is named after their commit.
    pub fn snapshot(&self, name: &str, files: &FileSet) -> Result<PathBuf> {
        files.check_names()?;
        let repository = Repository::new(&self.cache, name)?;
        if let Some(folder) = repository.pinned_snapshot(files) {
            return Ok(folder);
        }
        let outcome = match self.is_offline {
            true => Update::Unreachable("downloads are turned off (HF_HUB_OFFLINE)".into()),
            false => update(self, &repository, files)?,
        };
        match (outcome, repository.cached_snapshot(files)) {
            (Update::Done(folder), _) => Ok(folder),
            (Update::Unreachable(reason), Some(folder)) => {
                if !self.is_offline {
                    warn(format_args!("using {name} from the cache, as {reason}"));
                }
                Ok(folder)
            }
            (Update::Unreachable(reason), None) => {
                Err(HubError::Unreachable { name: name.into(), cache: self.cache.clone(), reason }
                    .into())
            }
        }
    }
}

/// Leaves the token out.
impl fmt::Debug for Hub {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Hub");
        fields.field("cache", &self.cache).field("endpoint", &self.endpoint);
        fields.field("is_offline", &self.is_offline).finish_non_exhaustive()
    }
}

#[cfg(not(feature = "download"))]
fn update(_: &Hub, _: &Repository, _: &FileSet) -> Result<Update> {
    Ok(Update::Unreachable("this program was built without tealight's `hub` feature".into()))
}
