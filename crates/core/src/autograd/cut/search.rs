//! Finding the cuts of a pass, from a traced dry run.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{BLOCK, Cut, Role, Step};
use crate::autograd::mixing::Source;
use crate::context::threads::is_forked;
use crate::context::{self, AnyCell, dry_run};
use crate::{LayerName, Result, Tensor};

/// A later cut fails only for a reason that ops do not show, which seldom spares an earlier one.
const MOST_CUTS: usize = 16;

pub(super) struct Trace(Arc<AnyCell>);

#[derive(Default)]
struct Events {
    all: Vec<Event>,
    /// The innermost running block.
    block: Option<usize>,
    uncounted_depth: usize,
    reads: usize,
    /// The number of events before the first side effect.
    before_effect: Option<usize>,
}

struct Event {
    kind: Kind,
    layer: LayerName,
    block: Option<usize>,
    /// Whether values went to the host or threads ran just before. Only a whole block may do that
    /// before a cut.
    is_barrier: bool,
    /// The number of events at the tensor's last use, and how its parts can be joined, if they can.
    last_use: Option<(usize, Option<Role>)>,
}

#[derive(Clone, Copy)]
enum Kind {
    Result {
        name: &'static str,
        ends_op: bool,
    },
    /// With the number of events at its end.
    Block {
        end: usize,
    },
    Uncounted,
}

impl Cut {
    /// The cuts of `pass`, the latest last. `pass` returns all that its caller reads. It must be
    /// traced, and in a dry run.
    pub fn search(pass: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Vec<Self>> {
        let trace = Trace(Arc::default());
        trace.events().reads = dry_run::reads();
        {
            let _searching = context::replace(|state| &mut state.cut_search, Some(trace.0.clone()));
            pass()?.iter().try_for_each(|result| result.load().map(drop))?;
        }
        let events = trace.events();
        let latest = events.before_effect.unwrap_or(events.all.len());
        let is_ruled_out = events.crossed_by_mixed_tensors();
        let places = (1..=latest).rev().filter(|&place| !is_ruled_out[place]);
        let mut cuts = Vec::from_iter(places.filter_map(|at| events.cut_at(at)).take(MOST_CUTS));
        cuts.reverse();
        Ok(cuts)
    }
}

impl Events {
    /// For each place, whether a tensor that cannot be joined is made before it and used after it.
    fn crossed_by_mixed_tensors(&self) -> Vec<bool> {
        let mut reach = 0;
        let after_each = self.all.iter().enumerate().map(|(index, event)| {
            if let Some((used_at, None)) = event.last_use {
                reach = reach.max(used_at);
            }
            reach > index
        });
        [true].into_iter().chain(after_each).collect()
    }

    /// The cut after the first `place` events, if there can be one.
    fn cut_at(&self, place: usize) -> Option<Cut> {
        let Kind::Result { ends_op: true, .. } = self.all[place - 1].kind else { return None };
        let is_open = |event: &Event| matches!(event.kind, Kind::Block { end } if end >= place);
        let mut steps = Vec::new();
        for event in &self.all[..place] {
            let is_step = event.block.is_none_or(|block| is_open(&self.all[block]));
            let crossing = event.last_use.filter(|&(used_at, _)| used_at >= place);
            let (name, role) = match (event.kind, crossing) {
                _ if is_step && event.is_barrier => return None,
                (Kind::Result { name, .. }, Some((_, role))) if is_step => (name, role?),
                (_, Some(_)) => return None,
                _ if !is_step => continue,
                (Kind::Uncounted, None) => continue,
                (Kind::Block { .. }, None) if is_open(event) => (BLOCK, Role::Open),
                (Kind::Block { .. }, None) => (BLOCK, Role::Passing),
                (Kind::Result { name, .. }, None) => (name, Role::Passing),
            };
            steps.push(Step { name, layer: event.layer.clone(), role });
        }
        steps.iter().any(|step| step.role == Role::PerExample).then_some(Cut { steps })
    }
}

impl Trace {
    #[inline]
    pub fn current() -> Option<Self> {
        context::with(|state| state.cut_search.clone()).map(Self)
    }

    fn events(&self) -> MutexGuard<'_, Events> {
        self.0.get::<Mutex<_>>().lock()
    }

    fn add(&self, kind: Kind, is_barrier: bool) -> usize {
        let (layer, reads, mut events) = (LayerName::current(), dry_run::reads(), self.events());
        let has_read = std::mem::replace(&mut events.reads, reads) != reads;
        let kind = if events.uncounted_depth > 0 { Kind::Uncounted } else { kind };
        let (block, is_barrier) = (events.block, is_barrier || has_read || is_forked());
        events.all.push(Event { kind, layer, block, is_barrier, last_use: None });
        events.all.len() - 1
    }

    pub fn add_uncounted(&self) -> usize {
        self.add(Kind::Uncounted, false)
    }

    pub fn add_result(&self, name: &'static str, mut result: Tensor, ends_op: bool) -> Tensor {
        result.note_use();
        let is_barrier = name == BLOCK && result.is_mixed();
        let mark = self.add(Kind::Result { name, ends_op }, is_barrier);
        result.mark = result.is_stored().then_some(mark);
        result
    }

    pub fn uncounted<T>(&self, work: impl FnOnce() -> T) -> T {
        self.events().uncounted_depth += 1;
        let result = work();
        self.events().uncounted_depth -= 1;
        result
    }

    pub fn block<T>(&self, call: impl FnOnce() -> T) -> T {
        if is_forked() {
            return call();
        }
        let block = self.add(Kind::Block { end: 0 }, false);
        let outer = self.events().block.replace(block);
        let outputs = call();
        // It takes the block's last reads.
        let last = self.add_uncounted();
        let mut events = self.events();
        (events.all[block].kind, events.block) = (Kind::Block { end: last + 1 }, outer);
        outputs
    }

    pub fn note_use(&self, tensor: &Tensor) {
        let role = match tensor.source.as_deref() {
            Some(Source::Examples(owners)) => {
                owners.is_in_order(tensor.element_count()).then_some(Role::PerExample)
            }
            Some(source) if source.is_of_examples() => None,
            _ => Some(Role::Shared),
        };
        let mut events = self.events();
        let now = events.all.len();
        if let Some(event) = tensor.mark.and_then(|mark| events.all.get_mut(mark)) {
            let is_as_before = event.last_use.is_none_or(|(_, before)| before == role);
            event.last_use = Some((now, role.filter(|_| is_as_before)));
        }
    }

    pub fn note_effect(&self) {
        let mut events = self.events();
        events.before_effect = events.before_effect.or(Some(events.all.len()));
    }

    pub fn rule_out_cuts(&self) {
        self.events().before_effect = Some(0);
    }
}
