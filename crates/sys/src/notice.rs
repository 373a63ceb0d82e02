//! What the library tells the user besides its results and errors, and where that goes.

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;

use parking_lot::Mutex;

static DESTINATION: Mutex<Notices> = Mutex::new(Notices::Stderr);

/// How much a notice matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum NoticeLevel {
    /// What is happening, such as a download or the choice of a plan.
    Info,
    /// Something went wrong or may be a mistake, and the work goes on.
    Warning,
    /// Why the process is about to exit, as when another MPI worker has died.
    Error,
}

/// Where notices go. See [`send_notices_to`].
#[derive(Clone)]
#[non_exhaustive]
pub enum Notices {
    /// To standard error, as `tealight: warning: ...`. This is the default.
    Stderr,
    /// To the `log` crate, with the target `tealight`.
    Log,
    /// To a function. See [`Notices::sink`].
    Sink(Sink),
}

type Sink = Arc<dyn Fn(NoticeLevel, &str) + Send + Sync>;

impl Notices {
    /// To `sink`, which is given each notice's level and text. Any thread may call it.
    pub fn sink(sink: impl Fn(NoticeLevel, &str) + Send + Sync + 'static) -> Self {
        Self::Sink(Arc::new(sink))
    }
}

/// Chooses where the notices of the whole process go from now on. With any destination but
/// standard error, progress bars are not drawn, and a run's progress is sent as notices.
pub fn send_notices_to(destination: Notices) {
    let _old_sink_drops_unlocked = std::mem::replace(&mut *DESTINATION.lock(), destination);
}

/// Whether notices go to standard error. If they do not, no progress bar may be drawn there.
pub fn notices_go_to_stderr() -> bool {
    matches!(*DESTINATION.lock(), Notices::Stderr)
}

/// Sends a notice at the level [`Info`](NoticeLevel::Info).
pub fn notice(message: impl Display) {
    notice_at(NoticeLevel::Info, message);
}

/// Sends a notice at the level [`Warning`](NoticeLevel::Warning).
pub fn warn(message: impl Display) {
    notice_at(NoticeLevel::Warning, message);
}

/// Sends a notice. Unlike `eprintln!`, it does not panic if standard error is closed.
pub fn notice_at(level: NoticeLevel, message: impl Display) {
    let (log_level, label) = match level {
        NoticeLevel::Info => (log::Level::Info, ""),
        NoticeLevel::Warning => (log::Level::Warn, "warning: "),
        NoticeLevel::Error => (log::Level::Error, "error: "),
    };
    // Cloned, so that a sink runs without the lock and may call the library.
    let destination = DESTINATION.lock().clone();
    match destination {
        Notices::Stderr => {
            // One write, or the lines of several processes would mix.
            let _ = std::io::stderr().write_all(format!("tealight: {label}{message}\n").as_bytes());
        }
        Notices::Log => log::log!(target: "tealight", log_level, "{message}"),
        Notices::Sink(sink) => sink(level, &message.to_string()),
    }
}
