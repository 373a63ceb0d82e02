//! The tape: each op leaves a closure that holds what its backward pass needs, and nothing else.
//!
//! Ops are numbered as they run, so falling numbers are a valid order for the backward pass. A
//! closure is dropped, with all that it saved, as soon as it has run. Ops on the other threads of a
//! pass are numbered again when the pass's own thread uses their result, so timing plays no part.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tealight_kernels::Sums;

use crate::MemoryKind::Scratch;
use crate::autograd::cut;
use crate::autograd::mixing::{Origin, Source};
use crate::autograd::recomputable::Recomputation;
use crate::context::scope::{Entered, Scope};
use crate::context::threads::Creator;
use crate::context::{self, dry_run};
use crate::memory::array::Array;
use crate::parameter::{ParameterExt, RowGroups};
use crate::{
    DType, Device, Error, LayerName, Parameter, Phase, Precision, Result, Rows, Span, Tensor,
};

static RECORDED: AtomicU64 = AtomicU64::new(0);

/// No op that is recorded from now on has a lower number.
pub(crate) fn next_number() -> u64 {
    RECORDED.load(Relaxed)
}

fn is_tf32() -> bool {
    Scope::read(|scope| scope.precision == Precision::Tf32)
}

/// Where a tensor's gradient goes.
#[derive(Clone)]
pub(crate) enum Edge {
    Output(Arc<Node>, usize),
    Parameter(Parameter),
    Tracked(Arc<Mutex<Option<Array>>>),
}

impl Edge {
    /// The edge of a tensor that is a gradient. A backward pass through it is an error.
    pub fn of_gradient() -> Self {
        let backward = Box::new(|_, _: &mut Gradients<'_>| Err(Error::NoSecondDerivatives));
        Self::Output(Node::new("gradient", 1, Record { inputs: Vec::new(), backward }), 0)
    }
}

/// An edge, with the shape, type and device of the input's gradient.
struct Input {
    edge: Edge,
    shape: Vec<usize>,
    dtype: DType,
    device: Device,
}

impl Input {
    fn of(tensor: &Tensor) -> Result<Option<Self>> {
        let (shape, dtype, device) = (tensor.shape().to_vec(), tensor.dtype(), tensor.device());
        let edge = tensor.edge()?;
        if let Some(Edge::Output(node, _)) = &edge
            && node.branch.load(Relaxed) != 0
            && context::with(|state| state.branch == 0)
        {
            node.renumber_branches();
        }
        Ok(edge.map(|edge| Self { edge, shape, dtype, device }))
    }
}

/// Takes the gradient of each output that got one.
type Backward = Box<dyn FnOnce(Vec<Option<Array>>, &mut Gradients<'_>) -> Result<()> + Send>;

/// What an op has left for its backward pass.
struct Record {
    inputs: Vec<Option<Input>>,
    backward: Backward,
}

pub(crate) struct Node {
    number: AtomicU64,
    /// The call of `Context::run` that recorded it. Zero if none did, or once it is numbered again.
    branch: AtomicU64,
    name: &'static str,
    owner: LayerName,
    /// Whether the op ran in [`Precision::Tf32`], which no tensor's type shows.
    is_tf32: bool,
    output_count: usize,
    record: Mutex<Option<Record>>,
}

impl Node {
    fn new(name: &'static str, output_count: usize, record: Record) -> Arc<Self> {
        let (owner, branch) = context::with(|state| (state.scope.owner.clone(), state.branch));
        let (number, record) = (RECORDED.fetch_add(1, Relaxed).into(), Mutex::new(Some(record)));
        let is_tf32 = is_tf32();
        Arc::new(Self { number, branch: branch.into(), name, owner, is_tf32, output_count, record })
    }

    /// Makes the backward pass multiply float32 as the forward pass did.
    fn enter_precision(&self) -> Option<Entered> {
        let precision = if self.is_tf32 { Precision::Tf32 } else { Precision::F32 };
        (self.is_tf32 != is_tf32()).then(|| Scope::change(|scope| scope.precision = precision))
    }

    /// Numbers this node, and the other threads' nodes behind it, as if they had run just now.
    fn renumber_branches(self: &Arc<Self>) {
        // Depth first, so that inputs come before their users and only the graph decides the order.
        let (mut order, mut stack) = (Vec::new(), vec![(self.clone(), None)]);
        while let Some((node, visited_branch)) = stack.pop() {
            if let Some(branch) = visited_branch {
                order.push((branch, node));
            } else if let branch @ 1.. = node.branch.swap(0, Relaxed) {
                stack.push((node.clone(), Some(branch)));
                for input in node.record.lock().iter().flat_map(|own| own.inputs.iter().rev()) {
                    if let Some(Input { edge: Edge::Output(input, _), .. }) = input {
                        stack.push((input.clone(), None));
                    }
                }
            }
        }
        // One thread's own order is as repeatable, and gives the bits of the serial code.
        if order.windows(2).all(|pair| pair[0].0 == pair[1].0) {
            order.sort_by_key(|(_, node)| node.number.load(Relaxed));
        }
        for (_, node) in order {
            node.number.store(RECORDED.fetch_add(1, Relaxed), Relaxed);
        }
    }
}

/// Unlinks a chain of nodes in a loop, because a long one would overflow the stack.
impl Drop for Node {
    fn drop(&mut self) {
        let mut records = Vec::from_iter(self.record.get_mut().take());
        while let Some(record) = records.pop() {
            for input in record.inputs.into_iter().flatten() {
                let Edge::Output(node, _) = input.edge else { continue };
                records.extend(Arc::into_inner(node).and_then(|node| node.record.lock().take()));
            }
        }
    }
}

/// An op that is about to put its results on the tape.
pub(crate) struct Op {
    name: &'static str,
    inputs: Vec<Option<Input>>,
    is_recorded: bool,
    /// The traced source of the results, unless the op has a rule of its own.
    source: Option<Source>,
    rows: Option<Rows>,
    /// The combined creators of the inputs.
    creator: Creator,
}

impl Op {
    pub fn new<'a>(
        name: &'static str,
        inputs: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<Self> {
        let (records, is_traced) = Scope::read(|scope| (scope.records, scope.tracer.is_some()));
        let (mut sources, mut creator) = (Vec::new(), Creator::NoPass(0));
        let input = |tensor: &Tensor| {
            tensor.note_use();
            sources.extend(is_traced.then(|| tensor.provenance(name).source));
            creator.include(&tensor.creator, tensor.as_parameter().is_some());
            if records { Input::of(tensor) } else { Ok(None) }
        };
        let inputs: Vec<_> = inputs.into_iter().map(input).collect::<Result<_>>()?;
        let source = is_traced.then(|| Source::of_unknown_op(sources, &Origin::here(name)));
        let is_recorded = inputs.iter().any(Option::is_some);
        Ok(Self { name, is_recorded, inputs, source, rows: None, creator })
    }

    /// Gives these rows to each result whose first dimension is as long.
    pub fn with_rows(self, rows: Option<Rows>) -> Self {
        Self { rows, ..self }
    }

    /// For an op whose backward pass reaches parameters that are not among its inputs.
    pub fn always_recorded(self) -> Self {
        Self { is_recorded: Scope::read(|scope| scope.records), ..self }
    }

    pub fn is_recorded(&self) -> bool {
        self.is_recorded
    }

    /// Whether this input needs a gradient.
    pub fn wants(&self, input: usize) -> bool {
        self.inputs.get(input).is_some_and(Option::is_some)
    }

    pub fn finish(
        self,
        output: Array,
        backward: impl FnOnce(Array, &mut Gradients<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Tensor> {
        let mut outputs = self.finish_all(vec![output], |mut incoming, gradients| {
            incoming.remove(0).map_or(Ok(()), |incoming| backward(incoming, gradients))
        })?;
        Ok(outputs.remove(0))
    }

    pub fn finish_all(
        self,
        outputs: Vec<Array>,
        backward: impl FnOnce(Vec<Option<Array>>, &mut Gradients<'_>) -> Result<()> + Send + 'static,
    ) -> Result<Vec<Tensor>> {
        let checks_for_nan = Scope::read(|scope| scope.checks_for_nan) && !dry_run::is_skipping();
        for output in outputs.iter().filter(|output| checks_for_nan && output.dtype().is_float()) {
            // Minus infinity is how masks are written.
            if output.to_floats()?.iter().any(|value| value.is_nan() || *value == f32::INFINITY) {
                return Err(Error::NotFinite { layer: LayerName::current(), operation: self.name });
            }
        }
        let node = self.is_recorded.then(|| {
            let record = Record { inputs: self.inputs, backward: Box::new(backward) };
            Node::new(self.name, outputs.len(), record)
        });
        let tensor = |(index, output): (usize, Array)| {
            let node = node.clone().filter(|_| output.dtype().is_float());
            let rows =
                self.rows.clone().filter(|rows| output.shape().starts_with(&[rows.row_count()]));
            let mut tensor = Tensor::stored(output, node.map(|node| Edge::Output(node, index)))
                .with_rows_unchecked(rows);
            tensor.creator.include(&self.creator, false);
            self.source.iter().cloned().fold(tensor, Tensor::with_source)
        };
        cut::count_results(self.name, outputs.into_iter().enumerate().map(tensor).collect())
    }
}

/// The nodes that have a gradient and have not run yet, by number.
type PendingGradients = BTreeMap<u64, (Arc<Node>, Vec<Option<Array>>)>;

/// Passes a gradient back from each of `roots`, and calls `before_op` with the number of each op.
pub(crate) fn backward(
    roots: Vec<(Tensor, Array)>,
    before_op: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<()> {
    let mut pending = PendingGradients::new();
    for (root, gradient) in roots {
        Gradients::new(&[Input::of(&root)?], &mut pending).add(0, gradient)?;
    }
    while let Some((number, (node, incoming))) = pending.pop_last() {
        before_op(number)?;
        let record = node.record.lock().take();
        let Record { inputs, backward } =
            record.ok_or(Error::TapeUsed { layer: node.owner.clone() })?;
        let _owner = node.owner.enter();
        let _precision = node.enter_precision();
        let _span = Span::of(Phase::Backward, node.name);
        backward(incoming, &mut Gradients::new(&inputs, &mut pending))?;
    }
    Ok(())
}

/// Where an op's backward pass leaves the gradients of its inputs, which it names by position.
pub(crate) struct Gradients<'a> {
    inputs: &'a [Option<Input>],
    pending: &'a mut PendingGradients,
}

/// An input's gradient, taken out so that a kernel can add to it in place.
pub(crate) struct Opened {
    input: usize,
    pub array: Array,
    /// Whether the array holds a gradient already, and not unspecified values.
    pub accumulate: bool,
}

impl Opened {
    pub fn sums(&mut self) -> Sums<'_> {
        Sums { out: self.array.view_mut(), accumulate: self.accumulate }
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { array: self.array.reshaped(shape), ..self }
    }
}

impl<'a> Gradients<'a> {
    fn new(inputs: &'a [Option<Input>], pending: &'a mut PendingGradients) -> Self {
        for input in inputs.iter().flatten() {
            if let Edge::Parameter(parameter) = &input.edge {
                parameter.state().gradient.note_scaler();
                if dry_run::is_running() && !parameter.has_optimizer() {
                    dry_run::note_untrained();
                }
            }
        }
        Self { inputs, pending }
    }

    fn input(&self, input: usize) -> Option<&Input> {
        self.inputs.get(input)?.as_ref()
    }

    pub fn wants(&self, input: usize) -> bool {
        self.input(input).is_some()
    }

    /// Adds a gradient with as many elements as the input, of any float type and on any device.
    pub fn add(&mut self, input: usize, gradient: Array) -> Result<()> {
        let Some(Some(input)) = self.inputs.get(input) else { return Ok(()) };
        if let Edge::Parameter(parameter) = &input.edge {
            return parameter.add_gradient(gradient);
        }
        let gradient = gradient.to_device(Scratch, input.device)?;
        let total = match swap(self.pending, &input.edge, None) {
            None => gradient.cast(Scratch, input.dtype)?.reshaped(&input.shape),
            Some(earlier) => {
                let mut total = earlier.writable(Scratch)?;
                total.assign(&gradient, true)?;
                total
            }
        };
        swap(self.pending, &input.edge, Some(total));
        Ok(())
    }

    /// Adds each row of `source` to the gradient's row that its id names.
    pub fn add_rows(&mut self, input: usize, groups: &RowGroups, source: &Array) -> Result<()> {
        match self.input(input) {
            None => Ok(()),
            Some(Input { edge: Edge::Parameter(table), .. }) => {
                table.add_gradient_rows(groups, source)
            }
            Some(Input { shape, .. }) => {
                let mut table = source.new_empty(Scratch, DType::F32, shape)?.filled(0.0)?;
                groups.add_to(source, &mut table)?;
                self.add(input, table)
            }
        }
    }

    /// Takes out what an input's other uses have added to its gradient, for a kernel to add to its
    /// own result. A parameter keeps its gradient.
    pub fn take(&mut self, input: usize) -> Option<Array> {
        swap(self.pending, &self.inputs.get(input)?.as_ref()?.edge, None)
    }

    /// Takes out the gradient of an input that wants one. It has the input's shape and type.
    pub fn open(&mut self, index: usize) -> Result<Option<Opened>> {
        let Some(Some(input)) = self.inputs.get(index) else { return Ok(None) };
        let (array, accumulate) = match (&input.edge, swap(self.pending, &input.edge, None)) {
            (Edge::Parameter(parameter), _) => parameter.open_gradient()?,
            (_, Some(earlier)) => (earlier.writable(Scratch)?, true),
            (_, None) => (Array::new(input.device, Scratch, input.dtype, &input.shape)?, false),
        };
        Ok(Some(Opened { input: index, array, accumulate }))
    }

    pub fn close(&mut self, opened: Option<Opened>) -> Result<()> {
        opened.map_or(Ok(()), |opened| self.add(opened.input, opened.array))
    }

    /// Calls `write` to set or add to the gradient of an input, if the input needs one.
    pub fn write(
        &mut self,
        input: usize,
        write: impl FnOnce(&mut Array, bool) -> Result<()>,
    ) -> Result<()> {
        let mut opened = self.open(input)?;
        if let Some(Opened { array, accumulate, .. }) = &mut opened {
            write(array, *accumulate)?;
        }
        self.close(opened)
    }
}

/// Exchanges the pending gradient of an edge. A parameter stores its gradient itself.
fn swap(pending: &mut PendingGradients, edge: &Edge, gradient: Option<Array>) -> Option<Array> {
    match edge {
        Edge::Parameter(_) => None,
        Edge::Tracked(slot) => std::mem::replace(&mut slot.lock(), gradient),
        Edge::Output(node, output) => {
            let empty = || (node.clone(), vec![None; node.output_count]);
            let (_, outputs) = pending.entry(node.number.load(Relaxed)).or_insert_with(empty);
            std::mem::replace(&mut outputs[*output], gradient)
        }
    }
}

/// A tensor saved for the backward pass. For a parameter it is the handle and the version, so that
/// the values can be offloaded meanwhile.
#[derive(Clone)]
pub(crate) enum Saved {
    Values(Array),
    Recomputable(Arc<Recomputation>),
    Parameter(Parameter, u64),
}

impl Saved {
    pub fn parameter(parameter: &Parameter) -> Self {
        let mut state = parameter.state();
        state.usage.note_op();
        Self::Parameter(parameter.clone(), state.storage.version())
    }

    pub fn expect_unchanged(&self) -> Result<()> {
        match self {
            Self::Parameter(parameter, version) if parameter.version() != *version => {
                Err(Error::WeightsChanged { parameter: parameter.name() })
            }
            _ => Ok(()),
        }
    }

    pub fn load(&self) -> Result<Array> {
        self.expect_unchanged()?;
        match self {
            Self::Values(values) => Ok(values.clone()),
            Self::Recomputable(recomputation) => recomputation.load(),
            Self::Parameter(parameter, _) => parameter.load(),
        }
    }

    /// A range of the first dimension.
    pub fn load_rows(&self, rows: Range<usize>) -> Result<Array> {
        if let Self::Parameter(parameter, _) = self {
            return self.expect_unchanged().and_then(|()| parameter.load_rows(rows));
        }
        let whole = self.load()?;
        Ok(whole
            .window(rows.start * whole.row_len(), &[&[rows.len()], &whole.shape()[1..]].concat()))
    }

    /// [`load_rows`](Self::load_rows) as the right side of a product of `dtype`.
    pub fn load_for_product(&self, rows: Range<usize>, dtype: DType) -> Result<Array> {
        let Self::Parameter(parameter, _) = self else {
            return self.load_rows(rows)?.cast(Scratch, dtype);
        };
        self.expect_unchanged().and_then(|()| parameter.load_for_product(rows, dtype))
    }

    /// How many rows a product of `dtype` takes at a time, if these weights are in their file.
    pub fn slice_height(&self, dtype: DType) -> Option<usize> {
        if let Self::Parameter(parameter, _) = self { parameter.slice_height(dtype) } else { None }
    }

    /// The rows in each slice, if these weights come to a card in slices that are fetched ahead.
    pub fn streamed_height(&self) -> Option<usize> {
        self.streamed()?.streamed_height()
    }

    /// [`load_for_product`](Self::load_for_product) for the slices of
    /// [`streamed_height`](Self::streamed_height), in their order.
    pub fn load_slice(&self, rows: Range<usize>, dtype: DType) -> Result<Array> {
        match self.streamed().filter(|own| own.streamed_height().is_some()) {
            Some(own) => self.expect_unchanged().and_then(|()| own.load_slice(rows, dtype)),
            None => self.load_for_product(rows, dtype),
        }
    }

    /// The parameter, if its weights are offloaded from its device.
    pub fn streamed(&self) -> Option<&Parameter> {
        match self {
            Self::Parameter(parameter, _) if parameter.is_streamed() => Some(parameter),
            _ => None,
        }
    }

    pub fn load_as(&self, dtype: DType) -> Result<Array> {
        self.narrowed(dtype)?.map_or_else(|| self.load()?.cast(Scratch, dtype), Ok)
    }

    /// A parameter's 16-bit copy, if the step has one.
    pub fn narrowed(&self, dtype: DType) -> Result<Option<Array>> {
        let Self::Parameter(parameter, _) = self else { return Ok(None) };
        self.expect_unchanged().and_then(|()| parameter.narrowed(dtype))
    }
}
