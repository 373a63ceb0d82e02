//! Workers exchange the outcome of a stage, so that either all of them continue or none does.

use std::cmp::Reverse;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tealight_core::internal::Transport;
use tealight_core::{Error, ErrorKind, Result};

use crate::TrainError;

/// An error as it is sent to the other workers.
#[derive(Serialize, Deserialize)]
enum Failure {
    OutOfMemory,
    DoesNotFit { memory_bytes: Option<usize>, gpu_memory_bytes: Option<usize>, explanation: String },
    Other(String),
}

#[derive(Debug, thiserror::Error)]
#[error("worker {0} ran out of memory")]
struct OtherWorkerOutOfMemory(usize);

impl Failure {
    fn of(error: &Error) -> Self {
        match error.downcast_ref() {
            _ if matches!(error, Error::OutOfMemory(_)) => Self::OutOfMemory,
            Some(&TrainError::DoesNotFit { memory_bytes, gpu_memory_bytes, ref explanation }) => {
                let explanation = explanation.clone();
                Self::DoesNotFit { memory_bytes, gpu_memory_bytes, explanation }
            }
            _ => Self::Other(error.to_string()),
        }
    }

    /// A step is repeated, or a run saved, only if nothing worse has happened to anyone. Of two
    /// refusals, the one that asks for more counts.
    fn severity(&self) -> (u8, usize) {
        match self {
            Self::OutOfMemory => (0, 0),
            Self::DoesNotFit { memory_bytes, gpu_memory_bytes, .. } => {
                (1, memory_bytes.iter().chain(gpu_memory_bytes).sum())
            }
            Self::Other(_) => (2, 0),
        }
    }

    fn received_from(self, worker: usize) -> Error {
        match self {
            Self::OutOfMemory => ErrorKind::OutOfMemory.error(OtherWorkerOutOfMemory(worker)),
            Self::DoesNotFit { memory_bytes, gpu_memory_bytes, explanation } => {
                let explanation = format!("worker {worker}: {explanation}");
                TrainError::DoesNotFit { memory_bytes, gpu_memory_bytes, explanation }.into()
            }
            Self::Other(cause) => TrainError::WorkerFailed { worker, cause }.into(),
        }
    }
}

/// The first of the most severe errors.
pub(crate) fn most_severe(errors: impl Iterator<Item = Error>) -> Option<Error> {
    errors.min_by_key(|error| Reverse(Failure::of(error).severity()))
}

/// Whether the error only means that another worker will plan again, and that all repeat the step.
pub(crate) fn asks_for_retry(error: &Error) -> bool {
    error.downcast_ref::<OtherWorkerOutOfMemory>().is_some()
}

/// Whether the error only reports another worker's failure, whose own error says more.
pub(crate) fn is_from_another_worker(error: &Error) -> bool {
    matches!(error, Error::WorkerLeft)
        || matches!(error.downcast_ref(), Some(TrainError::WorkerFailed { .. }))
}

/// Every worker's value, or an error in all of them if one has failed. `topic` says what they are
/// doing, so that workers which are at different stages get an error and do not hang.
pub(super) fn agree<T: Serialize + DeserializeOwned>(
    transport: &dyn Transport,
    topic: &str,
    own: Result<T>,
) -> Result<Vec<T>> {
    let mut message = format!("{topic}\n").into_bytes();
    serde_json::to_writer(&mut message, &own.as_ref().map_err(Failure::of))
        .map_err(|error| ErrorKind::Bug.error(error))?;
    let (mut values, mut failures) = (Vec::new(), Vec::new());
    for (worker, message) in transport.gather(message)?.iter().enumerate() {
        let message = String::from_utf8_lossy(message);
        let (theirs, body) = message.split_once('\n').unwrap_or_default();
        let outcome =
            serde_json::from_str::<Result<T, Failure>>(body).ok().filter(|_| theirs == topic);
        match outcome {
            Some(Ok(value)) => values.push(value),
            Some(Err(failure)) => failures.push((worker, failure)),
            None => {
                let (workers, doing) = ([transport.rank(), worker], [topic.into(), theirs.into()]);
                return Err(TrainError::WorkersOutOfStep { workers, doing }.into());
            }
        }
    }
    let Some((worker, worst)) =
        failures.into_iter().min_by_key(|(_, failure)| Reverse(failure.severity()))
    else {
        return Ok(values);
    };
    // All give one refusal in the same words, so that it is printed once.
    let is_refusal = matches!(worst, Failure::DoesNotFit { .. });
    let own =
        own.err().filter(|error| !is_refusal && Failure::of(error).severity() == worst.severity());
    Err(own.unwrap_or_else(|| worst.received_from(worker)))
}
