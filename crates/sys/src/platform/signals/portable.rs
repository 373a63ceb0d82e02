//! Signal actions through standard C's `signal`, which is all that Windows has.

use std::ffi::c_int;
use std::mem;

/// A static, because two casts of one function may give different addresses.
static OURS: extern "C" fn(c_int) = handle;

/// What the process does on a signal: an action that the system has reported, or tealight's.
#[derive(Clone, Copy)]
pub struct Action(libc::sighandler_t);

impl Action {
    /// C can read an action only by replacing it.
    pub fn current(signal: c_int) -> Self {
        let action = Self(libc::SIG_IGN).set(signal);
        action.set(signal);
        action
    }

    /// Returns the action that it has replaced.
    pub fn set(self, signal: c_int) -> Self {
        // SAFETY: the handler is the program's own, or `handle`, which takes no lock.
        Self(unsafe { libc::signal(signal, self.0) })
    }

    pub fn handler(self) -> libc::sighandler_t {
        self.0
    }

    pub fn is_ours(self) -> bool {
        self.0 == OURS as usize
    }

    pub fn with_our_handler(self) -> Self {
        Self(OURS as usize)
    }
}

extern "C" fn handle(signal: c_int) {
    // Windows goes back to the default action before it calls a handler.
    if Action::current(signal).0 == libc::SIG_DFL {
        Action(OURS as usize).set(signal);
    }
    // SAFETY: the address is that of a handler.
    super::on_signal(signal, |Action(next)| unsafe {
        mem::transmute::<usize, extern "C" fn(c_int)>(next)(signal);
    });
}
