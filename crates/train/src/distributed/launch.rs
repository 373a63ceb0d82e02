//! What a launcher tells the processes that it starts.

use std::env;

/// For copies that are separate runs, as in a search over settings.
pub(super) const ALONE: &str = "TEALIGHT_ALONE";

/// Set by Open MPI, by MPICH and its derivatives, and by `srun`.
const COUNTS: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// How many processes were started together, if several were.
pub(super) fn started_count() -> Option<usize> {
    let count = COUNTS.iter().find_map(|name| env::var(name).ok()?.parse().ok())?;
    (count > 1 && env::var_os(ALONE).is_none()).then_some(count)
}
