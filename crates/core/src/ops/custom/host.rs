//! An op whose two passes are loops over floats on the host.

use std::fmt;
use std::iter::zip;
use std::ops::{Deref, Range};
use std::sync::Arc;

use super::expect_inputs;
use crate::DType::F32;
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::mixing::Provenance;
use crate::autograd::tape::{Gradients, Op, Saved};
use crate::autograd::tensor::checked_rank;
use crate::context::dry_run;
use crate::context::scope::ScopeSnapshot;
use crate::memory::array::{Array, element_count};
use crate::ops::op_device;
use crate::{Device, Error, Result, Rows, Span, Tensor};

type OutputShape = dyn Fn(&[&[usize]]) -> Result<Vec<usize>> + Send + Sync;
type Forward = dyn Fn(&[HostFloats<'_>], &mut [f32]) -> Result<()> + Send + Sync;
type Backward = dyn Fn(&[HostFloats<'_>], &[f32], &mut [&mut [f32]]) -> Result<()> + Send + Sync;

/// An op of floats whose passes are loops of your own, in float32 on the host. Inputs on a GPU are
/// copied, and the output goes back there. A dry run calls neither loop.
///
/// ```
/// # use tealight_core::{GradientCheck, HostOp, Tensor};
/// let cube = HostOp::new(
///     "cube",
///     |shapes| Ok(shapes[0].to_vec()),
///     |x, out| {
///         (0..out.len()).for_each(|at| out[at] = x[0][at].powi(3));
///         Ok(())
///     },
///     |x, gradient, out| {
///         (0..gradient.len()).for_each(|at| out[0][at] = 3.0 * x[0][at].powi(2) * gradient[at]);
///         Ok(())
///     },
/// );
/// GradientCheck::new().run(&[Tensor::new([0.5, -1.0], [2])?], |x| cube.apply(&[&x[0]]))?;
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct HostOp {
    name: &'static str,
    output_shape: Arc<OutputShape>,
    forward: Arc<Forward>,
    backward: Arc<Backward>,
    is_per_example: bool,
}

/// An input of a [`HostOp`]. It derefs to its floats, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct HostFloats<'a> {
    values: &'a [f32],
    shape: &'a [usize],
}

/// One call of a loop: the shape and the elements of each input, and the elements of the output.
struct Call {
    shapes: Vec<Vec<usize>>,
    inputs: Vec<Range<usize>>,
    output: Range<usize>,
}

impl HostOp {
    /// `output_shape` takes the inputs' shapes, and should refuse those that the loops cannot take.
    /// `forward` takes the inputs and fills the output. `backward` takes the inputs and the output's
    /// gradient, and fills each input's gradient. All that they fill starts as zeros.
    pub fn new(
        name: &'static str,
        output_shape: impl Fn(&[&[usize]]) -> Result<Vec<usize>> + Send + Sync + 'static,
        forward: impl Fn(&[HostFloats<'_>], &mut [f32]) -> Result<()> + Send + Sync + 'static,
        backward: impl Fn(&[HostFloats<'_>], &[f32], &mut [&mut [f32]]) -> Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self {
            name,
            output_shape: Arc::new(output_shape),
            forward: Arc::new(forward),
            backward: Arc::new(backward),
            is_per_example: false,
        }
    }

    /// Calls all three functions once for each example, with only that example's rows, and joins the
    /// outputs along their first dimension. An input without [`Rows`], such as a weight, is passed
    /// whole. Batches may then be split. Default: one call, which counts as mixing the examples.
    pub fn per_example(self) -> Self {
        Self { is_per_example: true, ..self }
    }

    /// Runs the op. The output is float32.
    pub fn apply(&self, inputs: &[&Tensor]) -> Result<Tensor> {
        expect_inputs(self.name, inputs)?;
        inputs.iter().try_for_each(|input| input.expect_floats(self.name))?;
        let _span = Span::forward(self.name);
        let (calls, shape, rows) = match self.is_per_example {
            true => self.calls_by_example(inputs)?,
            false => self.single_call(inputs)?,
        };
        let op = Op::new(self.name, inputs.iter().copied())?.with_rows(rows.clone());
        let mut output = zeros(Activations, checked_rank(self.name, &shape)?)?;
        let arrays: Vec<_> =
            inputs.iter().map(|own| on_host(own.load()?)).collect::<Result<_>>()?;
        for call in calls.iter().filter(|_| !dry_run::is_running()) {
            (self.forward)(&call.read(&arrays), &mut floats_mut(&mut output)[call.output.clone()])?;
        }
        drop(arrays);

        let saved: Vec<_> = inputs.iter().map(|input| input.save()).collect::<Result<_>>()?;
        let is_shared = |input: &&Tensor| self.is_per_example && input.rows().is_none();
        let (shared, own) = (Vec::from_iter(inputs.iter().map(is_shared)), self.clone());
        let (output, start) =
            (output.to_device(Activations, op_device(inputs))?, ScopeSnapshot::now());
        let output = op.finish(output, move |incoming, gradients| {
            start.replay(|| own.differentiate(&calls, &saved, &shared, incoming, gradients))
        })?;
        Ok(match rows.filter(|_| self.is_per_example) {
            Some(rows) => output.traced(|| self.of_examples(inputs).over_rows(&rows, &shape)),
            None => output,
        })
    }

    /// `shared` marks the inputs that every call gets whole.
    fn differentiate(
        &self,
        calls: &[Call],
        saved: &[Saved],
        shared: &[bool],
        incoming: Array,
        gradients: &mut Gradients<'_>,
    ) -> Result<()> {
        let arrays: Vec<_> = saved.iter().map(|own| on_host(own.load()?)).collect::<Result<_>>()?;
        let (incoming, like) = (on_host(incoming)?, |own: &Array| zeros(Scratch, own.shape()));
        let mut filled: Vec<_> = arrays.iter().map(like).collect::<Result<_>>()?;
        let sums = zip(&arrays, shared).map(|(own, shared)| shared.then(|| like(own)).transpose());
        let mut sums: Vec<_> = sums.collect::<Result<_>>()?;
        for call in calls.iter().filter(|_| !dry_run::is_running()) {
            let parts = zip(&mut filled, &call.inputs);
            let mut parts = Vec::from_iter(parts.map(|(own, at)| &mut floats_mut(own)[at.clone()]));
            let gradient = &floats(&incoming)[call.output.clone()];
            (self.backward)(&call.read(&arrays), gradient, &mut parts)?;
            for (own, sum) in zip(&mut filled, &mut sums) {
                let Some(sum) = sum else { continue };
                sum.assign(own, true)?;
                own.fill(0.0)?;
            }
        }
        let mut found = zip(filled, sums).map(|(own, sum)| sum.unwrap_or(own)).enumerate();
        found.try_for_each(|(index, gradient)| gradients.add(index, gradient))
    }

    /// The calls, the output's shape, and the rows that it gets if its first dimension is as long.
    fn single_call(&self, inputs: &[&Tensor]) -> Result<(Vec<Call>, Vec<usize>, Option<Rows>)> {
        let (call, shape) = self.call(inputs, None, 0)?;
        Ok((vec![call], shape, inputs.iter().find_map(|input| input.rows()).cloned()))
    }

    fn calls_by_example(
        &self,
        inputs: &[&Tensor],
    ) -> Result<(Vec<Call>, Vec<usize>, Option<Rows>)> {
        let mut all_rows = inputs.iter().filter_map(|input| input.rows());
        let rows = all_rows.next().ok_or_else(|| Error::missing_rows(self.name))?;
        if let Some(other) = all_rows.find(|other| other.example_count() != rows.example_count()) {
            let counts = [rows, other].map(Rows::example_count);
            let problem = format!("was given inputs with {counts:?} examples; they must agree");
            return Err(Error::shape(self.name, problem));
        }
        if rows.example_count() == 0 {
            return Ok((Vec::new(), self.call(inputs, None, 0)?.1, Some(rows.clone())));
        }
        let (mut calls, mut shapes) = (Vec::<Call>::new(), Vec::<Vec<usize>>::new());
        for example in 0..rows.example_count() {
            let start = calls.last().map_or(0, |call| call.output.end);
            let (call, shape) = self.call(inputs, Some(example), start)?;
            let first = shapes.first().unwrap_or(&shape);
            if shape.is_empty() || shape[1..] != first[1..] {
                let problem = format!(
                    "cannot join its examples' outputs {first:?} and {shape:?} along their first dimension"
                );
                return Err(Error::shape(self.name, problem));
            }
            calls.push(call);
            shapes.push(shape);
        }
        let lengths = shapes.iter().map(|shape| shape[0]);
        let rows = if lengths.clone().eq(rows.lengths()) {
            rows.clone()
        } else if lengths.clone().all(|length| length == 1) {
            rows.pooled()
        } else {
            Rows::sequences(lengths)?.starting_at(rows.first_example())
        };
        Ok((calls, [&[rows.row_count()], &shapes[0][1..]].concat(), Some(rows)))
    }

    /// The call for one example or for all, whose output begins at `start`, and that output's shape.
    fn call(
        &self,
        inputs: &[&Tensor],
        example: Option<usize>,
        start: usize,
    ) -> Result<(Call, Vec<usize>)> {
        let part = |input: &&Tensor| match input.rows().zip(example) {
            None => (input.shape().to_vec(), 0..input.element_count()),
            Some((rows, example)) => {
                let (own, row_shape) = (rows.rows_of(example), &input.shape()[1..]);
                let width = element_count(row_shape);
                ([&[own.len()], row_shape].concat(), own.start * width..own.end * width)
            }
        };
        let (shapes, inputs): (Vec<Vec<usize>>, _) = inputs.iter().map(part).unzip();
        let shape = (self.output_shape)(&Vec::from_iter(shapes.iter().map(Vec::as_slice)))?;
        let output = start..start.saturating_add(element_count(&shape));
        Ok((Call { shapes, inputs, output }, shape))
    }

    /// What each example's call reads: `[examples]`.
    fn of_examples(&self, inputs: &[&Tensor]) -> Provenance {
        let read = |input: &&Tensor| match input.rows() {
            Some(rows) => input.provenance(self.name).by_sequence(rows),
            None => input.provenance(self.name).reshaped(&[input.element_count()]).reduced(0),
        };
        inputs.iter().map(read).reduce(Provenance::merged).expect("there is an input")
    }
}

impl Call {
    fn read<'a>(&'a self, arrays: &'a [Array]) -> Vec<HostFloats<'a>> {
        let parts = zip(arrays, &self.inputs).map(|(array, range)| &floats(array)[range.clone()]);
        zip(parts, &self.shapes).map(|(values, shape)| HostFloats { values, shape }).collect()
    }
}

impl HostFloats<'_> {
    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        self.shape
    }
}

impl Deref for HostFloats<'_> {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        self.values
    }
}

impl fmt::Debug for HostOp {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "HostOp({})", self.name)
    }
}

fn zeros(kind: MemoryKind, shape: &[usize]) -> Result<Array> {
    Array::new(Device::cpu(), kind, F32, shape)?.filled(0.0)
}

fn on_host(array: Array) -> Result<Array> {
    array.to_device(Scratch, Device::cpu())?.cast(Scratch, F32)
}

fn floats(array: &Array) -> &[f32] {
    array.view().on_host().expect("float32 on the host, outside a dry run")
}

fn floats_mut(array: &mut Array) -> &mut [f32] {
    array.view_mut().on_host().expect("float32 on the host, outside a dry run")
}
