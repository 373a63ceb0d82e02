//! The tracer, and the hooks through which tensors report to it.

use std::collections::BTreeMap;

use parking_lot::{Mutex, MutexGuard};

use super::{Mixing, Origin, Provenance, Source};
use crate::autograd::cut;
use crate::context::scope::{Observing, Scope, Tracing};
use crate::context::threads::is_forked;
use crate::context::{self, dry_run};
use crate::memory::array::element_count;
use crate::{Rows, Tensor};

/// Follows examples through the ops of the passes that it [runs](Self::run). By default they
/// compute in float32, so that their results can be compared too.
#[derive(Clone, Default)]
pub struct Tracer(Tracing);

#[derive(Default)]
struct Findings {
    /// A new host tensor with as many rows as one of these is assumed to hold the same examples.
    assumed_rows: Vec<Rows>,
    has_read_input: bool,
    /// How often values that are made from examples have gone to the host, by thread of the pass.
    reads: BTreeMap<u64, usize>,
    /// The factors that examples have been scaled by since then.
    host_factors: Vec<(f32, Origin)>,
    side_effect: Option<Mixing>,
    selected_by: Option<Origin>,
}

impl Tracer {
    /// For code that builds its own tensors from a batch's values. A tensor with as many rows as
    /// one of `fields` is assumed to hold the same examples.
    pub fn assuming_rows(fields: Vec<Rows>) -> Self {
        let tracer = Self::default();
        tracer.findings().assumed_rows = fields;
        tracer
    }

    /// A tracer for a real step, which keeps the precision. `None` in a dry run.
    pub fn of_step() -> Option<Self> {
        (!dry_run::is_running()).then(Self::keeping_precision)
    }

    /// A tracer whose passes compute in the precision that they ask for.
    pub fn keeping_precision() -> Self {
        Self(Tracing { keeps_precision: true, ..Tracing::default() })
    }

    /// Traces `work`, and the threads that enter its context.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _traced = Scope::change(|scope| {
            scope.tracer = Some(self.0.clone());
            // A pass in another precision than its own is no real step's.
            if !self.0.keeps_precision {
                scope.observing = Observing::Probed;
            }
        });
        work()
    }

    /// Whether the traced code has taken one of the batch's inputs as a tensor.
    pub fn has_read_input(&self) -> bool {
        self.findings().has_read_input
    }

    /// Finds a factor computed on the host that this trace used, and the `whole` batch did not.
    pub fn host_factor_not_in(&self, whole: &Self) -> Option<Mixing> {
        let (own, others) = (self.findings(), whole.findings());
        let is_used = |factor: f32| {
            let is_close = |(other, _): &(f32, _)| (factor - other).abs() <= 1e-4 * factor.abs();
            others.host_factors.iter().any(is_close)
        };
        let (_, origin) = own.host_factors.iter().find(|(factor, _)| !is_used(*factor))?;
        Some(origin.mixing("takes a factor that depends on the results of the whole batch"))
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.0.findings.get::<Mutex<_>>().lock()
    }

    pub(super) fn side_effect(&self) -> Option<Mixing> {
        self.findings().side_effect.clone()
    }

    pub(super) fn selection(&self) -> Option<Origin> {
        self.findings().selected_by.clone()
    }
}

fn note<T>(change: impl FnOnce(&mut Findings) -> T) -> Option<T> {
    Scope::read(|scope| scope.tracer.clone()).map(|state| change(&mut Tracer(state).findings()))
}

/// Whether the host may hold values of examples. Another thread could be reading some just now.
fn host_knows_examples() -> bool {
    note(|findings| !findings.reads.is_empty()).is_some_and(|has_read| has_read || is_forked())
}

/// Runs `work`, and says whether it took traced values of examples to the host.
pub(crate) fn reading_examples<T>(work: impl FnOnce() -> T) -> (T, bool) {
    let branch = context::with(|state| state.branch);
    let reads = || note(|findings| findings.reads.get(&branch).copied());
    let (before, result) = (reads(), work());
    (result, reads() != before)
}

pub(super) fn note_selection(origin: &Origin) {
    note(|findings| findings.selected_by = Some(origin.clone()));
}

fn note_side_effect(mixing: Mixing) {
    note(|findings| findings.side_effect = findings.side_effect.take().or(Some(mixing)));
}

/// Clearing gradients inside a pass would throw away those of the passes before it.
pub(crate) fn note_cleared_gradient() {
    cut::note_own_gradients();
    if Scope::is_traced() {
        let effect = "throws away the earlier passes' gradients";
        note_side_effect(Origin::here("clear_gradient").mixing(effect));
    }
}

impl Provenance {
    /// Notes a factor from the host. Scalars are exempt, because a mean may be scaled back to a sum.
    pub fn note_factor(&self, factor: f32) {
        let is_of_rows =
            matches!(self.source, Source::Examples(_)) && element_count(&self.shape) > 1;
        if is_of_rows && factor != 1.0 && factor.is_finite() && host_knows_examples() {
            note(|findings| findings.host_factors.push((factor, self.origin.clone())));
        }
    }

    /// Notes values that outlast the pass, such as running statistics: a split would change them.
    pub fn note_statistic(&self) {
        if self.source.is_of_examples() || host_knows_examples() {
            note_side_effect(self.origin.mixing("keeps statistics of a batch's examples"));
        }
    }

    /// Notes that a batch norm takes the statistics of all these values.
    pub fn note_batch_statistics(&self) {
        if self.source.is_of_examples() {
            cut::note_effect();
            note_side_effect(self.origin.taking_statistics());
        }
    }

    /// Notes that running statistics are taken of these values, if they mix examples.
    pub fn note_statistic_if_mixed(&self) {
        if let Source::Mixed(mixing) = &self.source {
            cut::note_effect();
            note_side_effect(mixing.clone());
        }
    }
}

/// Marks a batch's field as the source of its examples.
#[must_use]
pub fn as_batch_field(field: Tensor, is_input: bool) -> Tensor {
    note(|findings| findings.has_read_input |= is_input);
    field.traced_to_rows()
}

impl Tensor {
    /// This tensor as an operand of `operation`.
    pub(crate) fn provenance(&self, operation: &'static str) -> Provenance {
        let origin = Origin::here(operation);
        let source = match (self.source.as_deref(), self.as_parameter()) {
            (Some(source), _) => source.clone(),
            (None, Some(_)) => Source::weights(&origin),
            (None, None) => Source::Constant(None),
        };
        Provenance::new(source, self.shape(), origin)
    }

    /// Sets the source of an op's result by the op's `rule`, if examples are being traced.
    pub(crate) fn traced(self, rule: impl FnOnce() -> Provenance) -> Self {
        if Scope::is_traced() { self.with_source(rule().source) } else { self }
    }

    pub(crate) fn traced_to_rows(self) -> Self {
        let Some(rows) = self.rows().filter(|_| Scope::is_traced()) else { return self };
        let source = Provenance::of_rows(rows, self.shape(), Origin::here("with_rows")).source;
        self.with_source(source)
    }

    /// Assigns a tensor that depends on no example to its rows, if these are the pass's examples.
    pub(crate) fn traced_to_rows_if_unowned(self) -> Self {
        let is_claimed = Scope::is_traced()
            && self.rows().is_some_and(Rows::is_whole_pass)
            && !self.provenance("with_rows").source.is_of_examples();
        if is_claimed { self.traced_to_rows() } else { self }
    }

    /// Sets the source of a new host tensor. `value` gives its elements if they are all equal.
    pub(crate) fn made_on_host(self, value: impl FnOnce() -> Option<f32>) -> Self {
        let is_like = |rows: &&Rows| self.shape().first() == Some(&rows.row_count());
        let source = match note(|findings| findings.assumed_rows.iter().find(is_like).cloned()) {
            None => return self,
            Some(Some(rows)) => {
                Provenance::of_rows(&rows, self.shape(), Origin::here("new")).source
            }
            Some(None) => Source::Constant(value().map(f64::from)),
        };
        self.with_source(source)
    }

    /// As [`Provenance::note_statistic`].
    pub(crate) fn note_statistic_by(&self, operation: &'static str) {
        cut::note_effect();
        if Scope::is_traced() {
            self.provenance(operation).note_statistic();
        }
    }

    pub(crate) fn is_mixed(&self) -> bool {
        matches!(self.source.as_deref(), Some(Source::Mixed(_)))
    }

    pub(crate) fn note_read(&self) {
        self.note_given_to_user();
        if self.source.as_deref().is_some_and(Source::is_of_examples) {
            let branch = context::with(|state| state.branch);
            note(|findings| *findings.reads.entry(branch).or_default() += 1);
        }
    }

    /// A gradient taken inside a pass is independent for each example only if the loss is a sum.
    pub(crate) fn note_differentiated(&self) {
        cut::note_own_gradients();
        if let Some(Source::Mixed(mixing)) = self.source.as_deref() {
            note_side_effect(mixing.clone());
        }
    }
}

/// Whether two results of the same examples differ by more than rounding.
pub fn results_differ(one: &Tensor, other: &Tensor) -> crate::Result<bool> {
    /// Relative to the largest value.
    const TOLERANCE: f32 = 1e-3;
    if one.shape() != other.shape() || one.element_count() == 0 {
        return Ok(one.shape() != other.shape());
    }
    if !one.dtype().is_float() {
        return Ok(one.to_ids()? != other.to_ids()?);
    }
    let flat =
        |own: &Tensor| own.detach()?.with_rows_unchecked(None).reshape([own.element_count()]);
    let largest = |values: Tensor| values.abs()?.max(0)?.to_scalar();
    Ok(largest(flat(one)?.sub(&flat(other)?)?)? > TOLERANCE * largest(flat(one)?)?)
}
