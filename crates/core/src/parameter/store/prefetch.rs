//! Streamed weights are on their device one group at a time.
//!
//! When a pass reaches a group, the earlier groups are evicted and the next one is prefetched, so
//! that its transfer overlaps with this group's computation. "Next" follows the direction in which
//! the pass has just moved, which is right for both the forward and the backward pass.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::parameter::WeakParameter;
use crate::{Parameter, Result};

struct PrefetchOrder {
    groups: Vec<Vec<WeakParameter>>,
    position: Mutex<Position>,
}

#[derive(Default)]
struct Position {
    current: Option<usize>,
    /// The groups that may have weights or gradients on their device.
    resident: Vec<usize>,
}

/// A prefetch order, and the index of one group in it.
#[derive(Clone)]
pub(crate) struct PrefetchGroup(Arc<PrefetchOrder>, usize);

/// Sets which streamed parameters are fetched together, in the order of the forward pass.
pub fn set_prefetch_order(groups: &[Vec<Parameter>]) {
    let weak = groups.iter().map(|group| group.iter().map(Parameter::downgrade).collect());
    let order = Arc::new(PrefetchOrder { groups: weak.collect(), position: Mutex::default() });
    for (index, group) in groups.iter().enumerate() {
        for parameter in group {
            parameter.state().storage.prefetch_group = Some(PrefetchGroup(order.clone(), index));
        }
    }
}

impl PrefetchGroup {
    /// Makes this the current group. No parameter's state may be locked.
    pub fn activate(&self) -> Result<()> {
        let Self(order, here) = self;
        let members = |group: usize| {
            let members = order.groups.get(group).into_iter().flatten();
            members.filter_map(WeakParameter::upgrade)
        };
        let mut position = order.position.lock();
        let previous = position.current.replace(*here);
        if previous == Some(*here) {
            return Ok(());
        }
        for group in std::mem::replace(&mut position.resident, vec![*here]) {
            let mut is_in_flight = false;
            for parameter in members(group).filter(|_| group != *here) {
                is_in_flight |= parameter.evict()?;
            }
            position.resident.extend(is_in_flight.then_some(group));
        }
        let next = if previous < Some(*here) { here + 1 } else { here.wrapping_sub(1) };
        if !position.resident.contains(&next) {
            position.resident.push(next);
        }
        members(next).try_for_each(|parameter| parameter.prefetch())
    }

    /// Starts the next pass afresh, so that every step has the same transfers and the same peak.
    pub fn restart_order(&self) {
        *self.0.position.lock() = Position::default();
    }
}
