//! Exponential backoff for transient errors.

use std::{thread, time::Duration};

use tealight_sys::warn;

use crate::Hub;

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

/// Counts consecutive failures.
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
