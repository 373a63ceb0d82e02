//! Keeps other threads from computing with parameters while a trainer updates them.

use std::thread;

use super::Parameter;
use crate::context::threads::is_outside_any_pass;
use crate::{Error, ErrorKind, Result};

/// Marks parameters as being trained by this thread, until it is dropped.
pub struct TrainingLock(Vec<Parameter>);

impl TrainingLock {
    /// Locks the trainable ones of `parameters`. It fails if another thread is training one.
    pub fn new(parameters: &[Parameter]) -> Result<Self> {
        let (mut lock, own) = (Self(Vec::new()), thread::current().id());
        for parameter in parameters.iter().filter(|parameter| !parameter.is_frozen()) {
            let holder = *parameter.0.trainer.lock().get_or_insert_with(|| {
                lock.0.push(parameter.clone());
                own
            });
            if holder != own {
                return Err(ErrorKind::Model.error(format!(
                    "another thread is training `{}`. Give each trainer a model of its own",
                    parameter.name()
                )));
            }
        }
        Ok(lock)
    }
}

impl Drop for TrainingLock {
    fn drop(&mut self) {
        self.0.iter().for_each(|parameter| *parameter.0.trainer.lock() = None);
    }
}

impl Parameter {
    /// Refuses an op on a thread that a `forward` has started without its context. Such a thread may
    /// take and return plain numbers, so no tensor would reveal it.
    pub(crate) fn expect_not_trained_elsewhere(&self) -> Result<()> {
        let is_other = |holder| holder != thread::current().id();
        match is_outside_any_pass() && self.0.trainer.lock().is_some_and(is_other) {
            true => Err(Error::thread(
                "a thread outside any pass uses weights that another thread is training. If \
                 `forward` has started it, do its work in `context.run(|| ..)` of a `Context::current()`",
            )),
            false => Ok(()),
        }
    }
}
