//! Asks the system for a decoder's memory beforehand, since a decoder that is refused it aborts
//! the process.

use std::hint::black_box;
use std::sync::{Condvar, Mutex, PoisonError};

use crate::error::{PictureError, Result};

/// Less than this is no more than any other step of a program takes.
const SMALLEST_BYTES: usize = 8 << 20;

/// What the decoders that are running may still allocate.
static RESERVED_BYTES: Mutex<usize> = Mutex::new(0);
static RELEASED: Condvar = Condvar::new();

/// Memory that the system had room for, beside that of all other reservations.
pub(crate) struct Reservation(usize);

impl Reservation {
    /// Waits while other decoders are in the way, so that only a picture that does not fit alone
    /// is refused.
    pub fn new(bytes: usize) -> Result<Option<Self>> {
        if bytes < SMALLEST_BYTES {
            return Ok(None);
        }
        let mut reserved = RESERVED_BYTES.lock().unwrap_or_else(PoisonError::into_inner);
        while !is_available(reserved.saturating_add(bytes)) {
            if *reserved == 0 {
                return Err(PictureError::OutOfMemory { bytes });
            }
            reserved = RELEASED.wait(reserved).unwrap_or_else(PoisonError::into_inner);
        }
        *reserved += bytes;
        Ok(Some(Self(bytes)))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *RESERVED_BYTES.lock().unwrap_or_else(PoisonError::into_inner) -= self.0;
        RELEASED.notify_all();
    }
}

/// The pages are never touched, so they do not become resident.
fn is_available(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let is_granted = trial.try_reserve_exact(bytes).is_ok();
    // An allocation that nothing uses may be optimised away.
    black_box(&mut trial);
    is_granted
}
