//! Turns Ctrl-C and SIGTERM into a request to stop, for as long as a run listens.

use std::{
    io,
    sync::{
        Arc, LazyLock, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
/// A handler cannot be taken back, so while nobody listens it does what the system would.
static NOBODY_LISTENS: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));
/// `None` until the handlers are in place.
static LISTENERS: Mutex<Option<usize>> = Mutex::new(None);

/// The signal that a listener has yet to act on.
pub(crate) fn received() -> Option<i32> {
    Some(RECEIVED.load(SeqCst) as i32).filter(|&signal| signal != 0)
}

/// A repeated signal is no more urgent than the first: `timeout` and job schedulers send two.
pub(crate) struct Listener(());

impl Listener {
    pub fn new() -> io::Result<Self> {
        let mut listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
        if listeners.is_none() {
            for signal in [SIGINT, SIGTERM] {
                flag::register_conditional_default(signal, NOBODY_LISTENS.clone())?;
                flag::register_usize(signal, RECEIVED.clone(), signal as usize)?;
            }
        }
        *listeners.get_or_insert(0) += 1;
        NOBODY_LISTENS.store(false, SeqCst);
        Ok(Self(()))
    }

    pub fn received(&self) -> Option<i32> {
        received()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut listeners = LISTENERS.lock().unwrap_or_else(PoisonError::into_inner);
        *listeners = listeners.map(|count| count - 1);
        if *listeners == Some(0) {
            NOBODY_LISTENS.store(true, SeqCst);
            RECEIVED.store(0, SeqCst);
        }
    }
}
