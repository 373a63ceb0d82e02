use std::sync::Arc;

use tealight_kernels::{Element, MAX_RANK};

use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::cut;
use crate::autograd::mixing::{Origin, Source};
use crate::autograd::recomputable::Recomputable;
use crate::autograd::tape::{self, Edge, Saved};
use crate::context::threads::Creator;
use crate::context::{self};
use crate::memory::array::{Array, element_count};
use crate::ops::Logits;
use crate::parameter::move_statistics_after_backward;
use crate::{DType, Device, Error, LayerName, Parameter, Result, Rows};

/// Floats or ids with a shape, on one device. No op changes a tensor, and clones share their memory.
///
/// ```
/// # use tealight_core::Tensor;
/// let x = Tensor::new(vec![1.0, 2.0, 3.0], [3])?.tracked()?;
/// x.mul(&x)?.sum_all()?.backward()?;
/// assert_eq!(x.gradient().unwrap().to_vec()?, [2.0, 4.0, 6.0]);
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    contents: Contents,
    rows: Option<Rows>,
    recomputable: Option<Recomputable>,
    /// The examples that the values depend on, if they were traced.
    pub(super) source: Option<Arc<Source>>,
    /// The softmax or sigmoid whose result this is, perhaps rearranged.
    probabilities: Option<Origin>,
    pub(super) creator: Creator,
    /// Its place in a search for [cuts](cut). `None` outside one, and for values from the host.
    pub(super) mark: Option<usize>,
}

#[derive(Clone)]
enum Contents {
    Stored(Array, Option<Edge>),
    Parameter(Parameter),
    /// Not computed unless something other than the cross-entropy reads them.
    Logits(Arc<Logits>),
}

impl Tensor {
    /// Floats on the CPU, in row-major order.
    pub fn new(values: impl AsRef<[f32]>, shape: impl AsRef<[usize]>) -> Result<Self> {
        let values = values.as_ref();
        let only = || if let &[only] = values { Some(only) } else { None };
        Ok(Self::from_slice(values, shape.as_ref())?.made_on_host(only))
    }

    /// As [`new`](Self::new), for values that `write` sets in place, so that they exist only once.
    #[doc(hidden)]
    pub fn written(shape: &[usize], write: impl FnOnce(&mut [f32])) -> Result<Self> {
        let len = element_count(checked_rank("a tensor", shape)?);
        let values = Array::written(Activations, len, write)?.reshaped(shape);
        Ok(Self::constant(values).made_on_host(|| None))
    }

    /// Ids or labels. They stay on the CPU, where they can be checked without waiting for a GPU.
    pub fn ids(values: impl AsRef<[u32]>, shape: impl AsRef<[usize]>) -> Result<Self> {
        Ok(Self::from_slice(values.as_ref(), shape.as_ref())?.made_on_host(|| None))
    }

    /// One float32 value everywhere.
    pub fn full(value: f32, shape: impl AsRef<[usize]>, device: Device) -> Result<Self> {
        let shape = checked_rank("full", shape.as_ref())?;
        let values = Array::new(device, Activations, DType::F32, shape)?.filled(value)?;
        Self::constant(values).made_on_host(|| Some(value)).counted_as("full")
    }

    /// A copy of a candle tensor of f32, f16, bf16 or u32. No gradient flows into candle.
    pub fn from_candle(tensor: &candle_core::Tensor) -> Result<Self> {
        checked_rank("from_candle", tensor.dims())?;
        Ok(Self::constant(Array::from_candle(Activations, tensor)?))
    }

    /// A copy for candle, which no memory budget counts.
    ///
    /// No gradient can flow back from it, so a tensor that needs one is refused, except in
    /// [`Pass::inference`](crate::Pass::inference). Call [`detach`](Self::detach) first, or put the
    /// candle code into a `CandleLayer`.
    pub fn to_candle(&self) -> Result<candle_core::Tensor> {
        if tape::Op::new("to_candle", [self])?.is_recorded() {
            return Err(Error::NeedsGradient { layer: LayerName::current() });
        }
        self.note_read();
        self.load()?.to_candle()
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        match &self.contents {
            Contents::Stored(values, _) => values.shape(),
            Contents::Parameter(parameter) => parameter.shape(),
            Contents::Logits(logits) => logits.shape(),
        }
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        element_count(self.shape())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        match &self.contents {
            Contents::Stored(values, _) => values.dtype(),
            Contents::Parameter(_) | Contents::Logits(_) => DType::F32,
        }
    }

    /// Where the elements are.
    pub fn device(&self) -> Device {
        match &self.contents {
            Contents::Stored(values, _) => values.device(),
            Contents::Parameter(parameter) => parameter.device(),
            Contents::Logits(logits) => logits.device(),
        }
    }

    /// Which example each index of the first dimension belongs to, if that is known.
    pub fn rows(&self) -> Option<&Rows> {
        self.rows.as_ref()
    }

    /// Says which example each index of the first dimension belongs to.
    pub fn with_rows(self, rows: Rows) -> Result<Self> {
        if self.shape().first() != Some(&rows.row_count()) {
            let problem = format!("was given {} rows for {:?}", rows.row_count(), self.shape());
            return Err(Error::shape("with_rows", problem));
        }
        Ok(self.with_rows_unchecked(Some(rows)).traced_to_rows_if_unowned())
    }

    /// Takes the examples from `other`: all its rows, or one row for each of its examples.
    pub fn with_rows_of(self, other: &Self) -> Result<Self> {
        let rows = other.expect_rows("with_rows_of")?;
        let is_pooled = self.shape().first().is_some_and(|&count| count != rows.row_count());
        self.with_rows(if is_pooled { rows.pooled() } else { rows.clone() })
    }

    /// The floats in row-major order. On a GPU this waits for them.
    pub fn to_vec(&self) -> Result<Vec<f32>> {
        self.note_read();
        self.floats("to_vec")?.to_floats()
    }

    /// The ids in row-major order.
    pub fn to_ids(&self) -> Result<Vec<u32>> {
        self.note_given_to_user();
        self.read_ids("to_ids")
    }

    /// The only element.
    pub fn to_scalar(&self) -> Result<f32> {
        self.expect_scalar("to_scalar")?;
        Ok(self.to_vec()?[0])
    }

    /// The same values, through which no gradient flows.
    pub fn detach(&self) -> Result<Self> {
        let detached = Self::constant(self.load()?).with_metadata_of(self);
        Ok(Self { mark: self.mark.or(detached.mark), ..detached })
    }

    /// The same values as the start of a new computation, whose [`gradient`](Self::gradient) is kept.
    pub fn tracked(&self) -> Result<Self> {
        let edge = Edge::Tracked(Arc::default());
        Ok(Self::stored(self.floats("tracked")?, Some(edge)).with_metadata_of(self))
    }

    /// The gradient of a [`tracked`](Self::tracked) tensor. There are no second derivatives,
    /// so a loss can use it only after [`detach`](Self::detach).
    pub fn gradient(&self) -> Option<Self> {
        match &self.contents {
            Contents::Stored(_, Some(Edge::Tracked(slot))) => {
                let gradient = Self::of_gradient(slot.lock().clone()?);
                Some(gradient.traced(|| self.provenance("gradient")))
            }
            _ => None,
        }
    }

    /// Adds this scalar's gradient to that of every parameter and tracked tensor that it depends on.
    pub fn backward(&self) -> Result<()> {
        self.backward_scaled(1.0)
    }

    /// [`backward`](Self::backward) for `scale` times this scalar.
    pub fn backward_scaled(&self, scale: f32) -> Result<()> {
        self.note_differentiated();
        self.backward_with_hook(scale, &mut |_| Ok(()))?;
        move_statistics_after_backward()
    }

    pub(crate) fn backward_with_hook(
        &self,
        scale: f32,
        before_op: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        if context::with(|state| state.branch != 0) {
            return Err(Error::thread(
                "`backward` inside `Context::run` would add to gradients in an order that depends \
                 on the threads' timing. Return the loss from the thread, and call `backward` on \
                 the thread of the pass",
            ));
        }
        self.expect_scalar("backward")?;
        self.edge()?.ok_or(Error::NothingToDifferentiate)?;
        let seed = Array::new(self.device(), Scratch, self.dtype(), self.shape())?.filled(scale)?;
        tape::backward(vec![(self.clone(), seed)], before_op)
    }

    fn from_slice<T: Element>(values: &[T], shape: &[usize]) -> Result<Self> {
        if element_count(checked_rank("a tensor", shape)?) != values.len() {
            let problem = format!("of {shape:?} cannot be made of {} values", values.len());
            return Err(Error::shape("a tensor", problem));
        }
        Ok(Self::constant(Array::from_slice(Device::cpu(), Activations, values)?.reshaped(shape)))
    }

    pub(crate) fn constant(values: Array) -> Self {
        Self::stored(values, None)
    }

    pub(crate) fn stored(values: Array, edge: Option<Edge>) -> Self {
        let mark = (!values.has_host_values()).then(cut::new_mark).flatten();
        Self { mark, ..Self::of(Contents::Stored(values, edge)) }
    }

    /// This tensor with the values from the other side of a cut.
    pub(super) fn with_contents(self, values: Array, edge: Option<Edge>) -> Self {
        let contents = Contents::Stored(values, edge);
        Self { contents, recomputable: None, mark: Some(usize::MAX), ..self }
    }

    pub(super) fn is_stored(&self) -> bool {
        matches!(self.contents, Contents::Stored(..))
    }

    pub(crate) fn of_gradient(values: Array) -> Self {
        Self::stored(values, Some(Edge::of_gradient()))
    }

    pub(crate) fn of_parameter(parameter: Parameter) -> Self {
        Self::of(Contents::Parameter(parameter))
    }

    pub(crate) fn of_logits(logits: Logits) -> Self {
        Self::of(Contents::Logits(Arc::new(logits)))
    }

    fn of(contents: Contents) -> Self {
        let (rows, recomputable, source, probabilities, mark) = Default::default();
        Self {
            contents,
            rows,
            recomputable,
            source,
            probabilities,
            creator: Creator::current(),
            mark,
        }
    }

    /// Copies the rows and the tracing of `other`, which has the same elements.
    pub(crate) fn with_metadata_of(self, other: &Self) -> Self {
        self.with_rows_unchecked(other.rows.clone())
            .with_probabilities_of(other)
            .traced(|| other.provenance("detach"))
    }

    /// Marks a rearrangement of `other` as probabilities, if `other` holds probabilities.
    pub(crate) fn with_probabilities_of(self, other: &Self) -> Self {
        self.with_probabilities(other.probabilities.clone())
    }

    pub(crate) fn with_probabilities(self, probabilities: Option<Origin>) -> Self {
        Self { probabilities, ..self }
    }

    pub(crate) fn probabilities(&self) -> Option<&Origin> {
        self.probabilities.as_ref()
    }

    pub(crate) fn with_source(self, source: Source) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    pub(crate) fn with_rows_unchecked(self, rows: Option<Rows>) -> Self {
        Self { rows, ..self }
    }

    pub(crate) fn with_recomputable(self, recomputable: Option<Recomputable>) -> Self {
        // What crosses a cut cannot be recomputed from the skipped side.
        Self { recomputable: recomputable.filter(|_| self.mark.is_none()), ..self }
    }

    pub(crate) fn as_parameter(&self) -> Option<&Parameter> {
        match &self.contents {
            Contents::Parameter(parameter) => Some(parameter),
            _ => None,
        }
    }

    /// The size of the elements. Zero for a parameter and for lazy logits.
    pub(crate) fn stored_bytes(&self) -> usize {
        match &self.contents {
            Contents::Stored(values, ..) => values.view().byte_len(),
            _ => 0,
        }
    }

    pub(crate) fn as_logits(&self) -> Option<&Logits> {
        match &self.contents {
            Contents::Logits(logits) => Some(logits),
            _ => None,
        }
    }

    /// The elements, to be held only while an op runs.
    pub(crate) fn load(&self) -> Result<Array> {
        self.note_use();
        self.creator.expect_usable()?;
        match &self.contents {
            Contents::Stored(values, _) => Ok(values.clone()),
            Contents::Parameter(parameter) => parameter.load(),
            Contents::Logits(logits) => logits.computed()?.load(),
        }
    }

    /// Whether saving it keeps only what the tape holds already.
    pub(crate) fn is_recomputable(&self) -> bool {
        self.recomputable.is_some()
    }

    pub(crate) fn save(&self) -> Result<Saved> {
        self.creator.expect_usable()?;
        match (self.as_parameter(), &self.recomputable) {
            (Some(parameter), _) => Ok(Saved::parameter(parameter)),
            (None, Some(own)) => Ok(Saved::Recomputable(own.recomputation.clone())),
            (None, None) => self.load().map(Saved::Values),
        }
    }

    pub(crate) fn edge(&self) -> Result<Option<Edge>> {
        self.note_use();
        self.creator.expect_usable()?;
        match &self.contents {
            Contents::Stored(_, edge) => Ok(edge.clone()),
            Contents::Parameter(parameter) if parameter.is_frozen() => Ok(None),
            Contents::Parameter(parameter) => {
                parameter.expect_not_trained_elsewhere()?;
                parameter.state().usage.note_op();
                Ok(Some(Edge::Parameter(parameter.clone())))
            }
            Contents::Logits(logits) => logits.computed()?.edge(),
        }
    }

    pub(crate) fn floats(&self, operation: &'static str) -> Result<Array> {
        self.expect_floats(operation)?;
        self.load()
    }

    pub(crate) fn read_ids(&self, operation: &'static str) -> Result<Vec<u32>> {
        self.expect_type(operation, false)?;
        self.load()?.to_vec()
    }

    /// The ids, which must be below `limit` or be `exempt`.
    pub(crate) fn read_ids_below(
        &self,
        (operation, what): (&'static str, &'static str),
        limit: usize,
        exempt: Option<u32>,
    ) -> Result<Vec<u32>> {
        let ids = self.read_ids(operation)?;
        match ids.iter().copied().filter(|&id| Some(id) != exempt).max() {
            Some(id) if id as usize >= limit => {
                Err(Error::IdOutOfRange { layer: LayerName::current(), what, id, limit })
            }
            _ => Ok(ids),
        }
    }

    pub(crate) fn expect_floats(&self, operation: &'static str) -> Result<()> {
        self.expect_type(operation, true)
    }

    fn expect_type(&self, operation: &'static str, takes_floats: bool) -> Result<()> {
        self.creator.expect_usable()?;
        let found = self.dtype();
        let expected =
            if takes_floats { "floats (an Embedding makes them of ids)" } else { "integer ids" };
        let refusal = || Error::Type { layer: LayerName::current(), operation, found, expected };
        (found.is_float() == takes_floats).then_some(()).ok_or_else(refusal)
    }

    pub(crate) fn expect_rows(&self, operation: &'static str) -> Result<&Rows> {
        self.rows().ok_or_else(|| Error::missing_rows(operation))
    }

    fn expect_scalar(&self, operation: &'static str) -> Result<()> {
        self.expect_floats(operation)?;
        if self.element_count() != 1 {
            let problem =
                format!("takes one number, but was given {:?}. Sum it first", self.shape());
            return Err(Error::shape(operation, problem));
        }
        Ok(())
    }
}

pub(crate) fn checked_rank<'a>(operation: &'static str, shape: &'a [usize]) -> Result<&'a [usize]> {
    if shape.len() > MAX_RANK {
        let problem = format!("cannot make {shape:?}: the limit is {MAX_RANK} dimensions");
        return Err(Error::shape(operation, problem));
    }
    Ok(shape)
}
