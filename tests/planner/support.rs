use std::fs;

use tealight::prelude::*;
use tealight::train::TrainError;

pub const MIB: usize = 1 << 20;

/// The most resident memory that the process has had, as the kernel counts it.
pub fn peak_resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// The budget that a refusal suggests, or any other outcome as it is.
pub fn suggestion<T>(outcome: Result<T>) -> Result<Result<T, usize>> {
    match outcome.as_ref().map_err(Error::downcast_ref) {
        Err(Some(&TrainError::DoesNotFit { memory_bytes: Some(bytes), .. })) => Ok(Err(bytes)),
        _ => outcome.map(Ok),
    }
}

/// The smallest budget for this trainer.
pub fn smallest_budget<M: Module>(trainer: Trainer<'_, M>, data: &Dataset) -> Result<usize> {
    Ok(suggestion(trainer.memory("1MiB").plan(data))?.expect_err("no process fits in 1 MiB"))
}
