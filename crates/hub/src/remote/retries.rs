//! Waiting between tries, when a fault may pass.

use std::{thread, time::Duration};

use tealight_sys::warn;

use crate::Hub;

const MOST_RETRIES: u32 = 4;
/// The hub counts requests over five minutes.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Why a request failed.
pub(super) struct Fault {
    pub cause: String,
    /// The least time to wait, if another try may work.
    pub wait: Option<Duration>,
}

impl Fault {
    pub fn passing(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), wait: Some(Duration::ZERO) }
    }

    pub fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), wait: None }
    }
}

/// Counts the faults in a row.
pub(super) struct Retries<'a> {
    hub: &'a Hub,
    made: u32,
}

impl<'a> Retries<'a> {
    pub fn new(hub: &'a Hub) -> Self {
        Self { hub, made: 0 }
    }

    /// Waits twice as long as before, or as long as the server asks. It is false if it gives up.
    pub fn wait_after(&mut self, fault: &Fault) -> bool {
        let Some(asked) = fault.wait.filter(|_| self.made < MOST_RETRIES) else { return false };
        let pause =
            self.hub.retry_pause.saturating_mul(1 << self.made).max(asked).min(LONGEST_PAUSE);
        if self.hub.shows_progress {
            warn(format_args!("{}: {}. Trying again in {pause:?}", self.hub.endpoint, fault.cause));
        }
        thread::sleep(pause);
        self.made += 1;
        true
    }
}
