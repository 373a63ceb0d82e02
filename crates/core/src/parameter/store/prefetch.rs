//! Streamed weights are on their device one group at a time.
//!
//! When a pass reaches a group, the earlier groups are evicted and the next one is prefetched, so
//! that its transfer overlaps with this group's computation. "Next" follows the direction in which
//! the pass has just moved, which is right for both the forward and the backward pass.
//! Weights that go to a card in slices are left to the order's [`Lookahead`].

use std::sync::Arc;

use parking_lot::Mutex;

use super::lookahead::Lookahead;
use crate::context::dry_run;
use crate::memory::array::Array;
use crate::parameter::WeakParameter;
use crate::parameter::slices::Slice;
use crate::{Parameter, Result};

/// Streamed parameters that are fetched together.
pub struct StreamedLayer {
    /// In the order of the forward pass.
    pub parameters: Vec<Parameter>,
    /// Whether the layer runs several times in a row, so that one transfer should serve them all.
    pub stays_whole: bool,
}

struct PrefetchOrder {
    groups: Vec<Vec<WeakParameter>>,
    stays_whole: Vec<bool>,
    position: Mutex<Position>,
    lookahead: Mutex<Lookahead>,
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

/// Sets the streamed layers, in the order of the forward pass.
pub fn set_prefetch_order(layers: &[StreamedLayer]) {
    let weak = |layer: &StreamedLayer| layer.parameters.iter().map(Parameter::downgrade).collect();
    let order = Arc::new(PrefetchOrder {
        groups: layers.iter().map(weak).collect(),
        stays_whole: layers.iter().map(|layer| layer.stays_whole).collect(),
        position: Mutex::default(),
        lookahead: Mutex::default(),
    });
    for (index, layer) in layers.iter().enumerate() {
        for parameter in &layer.parameters {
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

    /// A slice on its card, as it is stored. No parameter's state may be locked.
    pub(in crate::parameter) fn fetch(&self, parameter: &Parameter, slice: Slice) -> Result<Array> {
        let mut lookahead = self.0.lookahead.lock();
        if !dry_run::is_running() {
            return lookahead.fetch(parameter, slice);
        }
        let all = self.0.groups.iter().flatten().filter_map(WeakParameter::upgrade);
        lookahead.count_fetch(parameter, &slice, all)
    }

    pub fn stays_whole(&self) -> bool {
        self.0.stays_whole[self.1]
    }

    /// Starts the next pass afresh, so that every step has the same transfers and the same peak.
    pub fn restart_order(&self) {
        *self.0.position.lock() = Position::default();
        self.0.lookahead.lock().restart();
    }
}
