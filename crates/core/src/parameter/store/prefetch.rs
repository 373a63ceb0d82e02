//! Streamed weights visit their device one stop at a time.
//!
//! When a pass reaches a stop, those before it leave and the next one is sent for, so that its
//! transfer overlaps this one's arithmetic. The next is the neighbour in the direction of travel,
//! which is right for the forward and for the backward pass.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Parameter, Result, parameter::WeakParameter};

struct PrefetchOrder {
    stops: Vec<Vec<WeakParameter>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    current: Option<usize>,
    /// The stops that may have something on their device.
    present: Vec<usize>,
}

/// A parameter's place on a tour.
#[derive(Clone)]
pub(crate) struct PrefetchGroup(Arc<PrefetchOrder>, usize);

/// Says which streamed parameters visit together, in the order of the forward pass.
pub fn set_prefetch_order(stops: &[Vec<Parameter>]) {
    let weak = |stop: &Vec<Parameter>| stop.iter().map(Parameter::downgrade).collect();
    let tour = Arc::new(PrefetchOrder {
        stops: stops.iter().map(weak).collect(),
        progress: Mutex::default(),
    });
    for (index, stop) in stops.iter().enumerate() {
        stop.iter().for_each(|parameter| {
            parameter.state().stop = Some(PrefetchGroup(tour.clone(), index))
        });
    }
}

impl PrefetchGroup {
    /// No parameter's state may be locked.
    pub fn arrive(&self) -> Result<()> {
        let Self(tour, here) = self;
        let mut progress = tour.progress.lock();
        let before = progress.current.replace(*here);
        if before == Some(*here) {
            return Ok(());
        }
        for stop in std::mem::replace(&mut progress.present, vec![*here]) {
            let mut is_still_leaving = false;
            for parameter in tour.members(stop).filter(|_| stop != *here) {
                is_still_leaving |= parameter.begin_leaving()?;
            }
            progress.present.extend(is_still_leaving.then_some(stop));
        }
        let next = if before < Some(*here) { here + 1 } else { here.wrapping_sub(1) };
        if !progress.present.contains(&next) {
            progress.present.push(next);
        }
        tour.members(next).try_for_each(|parameter| parameter.send_ahead())
    }

    /// Starts the next pass afresh, so that every step has the same transfers and the same peak.
    pub fn end_tour(&self) {
        *self.0.progress.lock() = Progress::default();
    }
}

impl PrefetchOrder {
    fn members(&self, stop: usize) -> impl Iterator<Item = Parameter> {
        self.stops.get(stop).into_iter().flatten().filter_map(WeakParameter::upgrade)
    }
}
