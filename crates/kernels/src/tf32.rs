//! Whether the kernel that a thread is calling may round the operands of its products to TF32.
//!
//! It is a property of the [`Backend`](crate::Backend), and passes through here so that it also
//! reaches the products inside attention and convolution.

use std::cell::Cell;

thread_local!(static IS_ALLOWED: Cell<bool> = const { Cell::new(false) });

/// Allows TF32 until it is dropped.
pub(crate) struct Allowed(());

impl Allowed {
    pub fn begin() -> Self {
        IS_ALLOWED.set(true);
        Self(())
    }
}

impl Drop for Allowed {
    fn drop(&mut self) {
        IS_ALLOWED.set(false);
    }
}

#[cfg(feature = "cuda")]
pub(crate) fn is_allowed() -> bool {
    IS_ALLOWED.get()
}
