//! Which worker holds each parameter's optimizer state.

use std::cmp::Reverse;

use crate::Parameter;
use crate::parameter::ParameterExt;

pub(super) const MOST_BUCKET_ELEMENTS: usize = 1 << 21;

/// For each parameter, the one worker that holds its optimizer state and updates it, or `None` if
/// all do. Among threads, a pinned parameter exists once and is always the first worker's.
///
/// Shards follow from the shapes alone, so they do not change with the plan or with frozen layers.
pub fn shard_owners(
    parameters: &[Parameter],
    workers: usize,
    are_threads: bool,
    is_sharded: bool,
) -> Vec<Option<usize>> {
    let pinned = |parameter: &Parameter| (are_threads && parameter.is_pinned()).then_some(0);
    let mut shard_owners = Vec::from_iter(parameters.iter().map(pinned));
    if !is_sharded {
        return shard_owners;
    }
    // Neighbours go together, so that a bucket has one destination and is still well filled.
    let (least, mut groups) = (bucket_len(parameters) / 2, Vec::<(usize, Vec<usize>)>::new());
    for index in (0..parameters.len()).filter(|&index| shard_owners[index].is_none()) {
        let len = parameters[index].element_count();
        match groups.last_mut().filter(|(total, _)| *total < least) {
            Some((total, members)) => {
                *total = total.saturating_add(len);
                members.push(index);
            }
            None => groups.push((len, vec![index])),
        }
    }
    groups.sort_by_key(|(total, _)| Reverse(*total));
    let mut loads = vec![0usize; workers];
    for (total, members) in groups {
        let lightest = (0..workers).min_by_key(|&worker| loads[worker]).unwrap_or(0);
        loads[lightest] = loads[lightest].saturating_add(total);
        members.into_iter().for_each(|index| shard_owners[index] = Some(lightest));
    }
    shard_owners
}

/// The floats in a bucket: up to 8 MiB, which is enough for a bus's full speed, and few enough
/// that most of a model's gradient is on its way before the backward pass ends.
pub(super) fn bucket_len(parameters: &[Parameter]) -> usize {
    let total = parameters.iter().map(Parameter::element_count).fold(0, usize::saturating_add);
    (total / 8).clamp(1 << 10, MOST_BUCKET_ELEMENTS)
}
