//! Turns Ctrl-C and SIGTERM into a request to stop, for as long as someone listens.
//!
//! The handler calls the one that it replaced, and the last listener puts that one back. So the
//! program's own handlers keep working, and none of tealight's outlives a run.

#[cfg_attr(unix, path = "posix.rs")]
#[cfg_attr(not(unix), path = "portable.rs")]
mod action;

use std::ffi::c_int;
use std::iter::successors;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize};
use std::{mem, ptr};

use action::Action;
use parking_lot::Mutex;

static HOOKS: [Hook; 2] = [Hook::new(libc::SIGINT), Hook::new(libc::SIGTERM)];
static ACTIVE_LISTENERS: AtomicUsize = AtomicUsize::new(0);
/// How many signals have arrived while someone listened, and the number of the latest.
static SIGNAL_COUNT: AtomicUsize = AtomicUsize::new(0);
static LATEST_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// While one is active, Ctrl-C and SIGTERM are recorded and do not end the process. Nor does a
/// repeated signal: `timeout` and job schedulers send two.
#[derive(Debug)]
pub struct SignalListener {
    count_at_start: usize,
    is_active: bool,
}

impl SignalListener {
    /// An active listener.
    pub fn start() -> Self {
        let mut listener = Self { count_at_start: SIGNAL_COUNT.load(SeqCst), is_active: false };
        listener.set_active(true);
        listener
    }

    /// Whether this process is listening, and has received a signal.
    pub fn any_received() -> bool {
        ACTIVE_LISTENERS.load(SeqCst) > 0 && SIGNAL_COUNT.load(SeqCst) > 0
    }

    /// The number of the latest signal since this listener started.
    pub fn received(&self) -> Option<i32> {
        (SIGNAL_COUNT.load(SeqCst) != self.count_at_start).then(|| LATEST_SIGNAL.load(SeqCst))
    }

    /// Pauses or resumes listening.
    pub fn set_active(&mut self, is_active: bool) {
        static CHANGING_HOOKS: Mutex<()> = Mutex::new(());
        let _lock = CHANGING_HOOKS.lock();
        let was_active = mem::replace(&mut self.is_active, is_active);
        if is_active && !was_active {
            ACTIVE_LISTENERS.fetch_add(1, SeqCst);
            HOOKS.iter().for_each(Hook::install);
        } else if was_active && !is_active && ACTIVE_LISTENERS.fetch_sub(1, SeqCst) == 1 {
            HOOKS.iter().for_each(Hook::uninstall);
        }
    }
}

impl Drop for SignalListener {
    fn drop(&mut self) {
        self.set_active(false);
    }
}

/// The state of one signal. It is all atomics, because a handler may not take a lock.
struct Hook {
    signal: c_int,
    /// The actions that tealight's handler has replaced, newest first. There are several if the
    /// program installed a handler during a run. That handler may call tealight's, which must then
    /// call the next older action, or the two would call each other for ever.
    replaced: AtomicPtr<Replaced>,
    /// How many calls of the handler are running.
    depth: AtomicUsize,
}

struct Replaced {
    action: Action,
    older: *mut Replaced,
}

impl Hook {
    const fn new(signal: c_int) -> Self {
        Self { signal, replaced: AtomicPtr::new(ptr::null_mut()), depth: AtomicUsize::new(0) }
    }

    fn install(&self) {
        let action = Action::current(self.signal);
        if !action.is_ours() {
            let replaced = Box::new(Replaced { action, older: self.replaced.load(SeqCst) });
            self.replaced.store(Box::into_raw(replaced), SeqCst);
            action.with_our_handler().set(self.signal);
        }
    }

    /// A handler that the program has installed in the meantime stays.
    fn uninstall(&self) {
        let newest = self.replaced.load(SeqCst);
        // SAFETY: entries come from `Box::into_raw`, and only this function frees them, under a lock.
        let Some(&Replaced { action, older }) = (unsafe { newest.as_ref() }) else { return };
        if Action::current(self.signal).is_ours() {
            action.set(self.signal);
            self.replaced.store(older, SeqCst);
            if self.depth.load(SeqCst) == 0 {
                // SAFETY: no handler is running, and a later one cannot find this entry.
                drop(unsafe { Box::from_raw(newest) });
            }
        }
    }
}

/// The body of the handler. `forward` calls the handler that an action names.
fn on_signal(signal: c_int, forward: impl FnOnce(Action)) {
    let hook = &HOOKS[usize::from(signal == libc::SIGTERM)];
    let is_listening = ACTIVE_LISTENERS.load(SeqCst) > 0;
    if is_listening {
        LATEST_SIGNAL.store(signal, SeqCst);
        SIGNAL_COUNT.fetch_add(1, SeqCst);
    }
    let depth = hook.depth.fetch_add(1, SeqCst);
    // SAFETY: no entry is freed while `depth` is above zero.
    let entry = |pointer: *mut Replaced| unsafe { pointer.as_ref() };
    let mut entries = successors(entry(hook.replaced.load(SeqCst)), |newer| entry(newer.older));
    if let Some(&Replaced { action, .. }) = entries.nth(depth) {
        match action.handler() {
            // The program has saved this handler during a run, and put it back after the run.
            libc::SIG_DFL if !is_listening && Action::current(signal).is_ours() => {
                action.set(signal);
                // SAFETY: a handler may call this.
                unsafe { libc::raise(signal) };
            }
            libc::SIG_DFL | libc::SIG_IGN => {}
            _ => forward(action),
        }
    }
    hook.depth.fetch_sub(1, SeqCst);
}
