//! Signal actions through `sigaction`.

use std::ffi::{c_int, c_void};
use std::{mem, ptr};

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// A static, because two casts of one function may give different addresses.
static OURS: Handler = handle;

/// What the process does on a signal: an action that the system has reported, or tealight's.
#[derive(Clone, Copy)]
pub struct Action(libc::sigaction);

impl Action {
    pub fn current(signal: c_int) -> Self {
        // SAFETY: all zeros are a valid `sigaction`, and the call only overwrites it.
        unsafe {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            Self(action)
        }
    }

    pub fn set(self, signal: c_int) {
        // SAFETY: the handler is the program's own, or `handle`, which is async-signal-safe.
        unsafe { libc::sigaction(signal, &raw const self.0, ptr::null_mut()) };
    }

    pub fn handler(self) -> libc::sighandler_t {
        self.0.sa_sigaction
    }

    pub fn is_ours(self) -> bool {
        self.handler() == OURS as usize
    }

    /// Keeps the mask and the stack that the replaced handler expects.
    pub fn with_our_handler(mut self) -> Self {
        self.0.sa_sigaction = OURS as usize;
        self.0.sa_flags = self.0.sa_flags & libc::SA_ONSTACK | libc::SA_SIGINFO | libc::SA_RESTART;
        self
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the address is that of a handler, whose signature the flag tells.
    super::on_signal(signal, |Action(next)| unsafe {
        match next.sa_flags & libc::SA_SIGINFO {
            0 => mem::transmute::<usize, extern "C" fn(c_int)>(next.sa_sigaction)(signal),
            _ => mem::transmute::<usize, Handler>(next.sa_sigaction)(signal, info, context),
        }
    });
}
