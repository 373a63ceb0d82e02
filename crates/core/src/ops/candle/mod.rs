//! A candle computation as one op, differentiated by candle.

mod audit;
mod function;
mod mixing;
mod sizes;

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::atomic::AtomicBool;

use candle_core::Var;
pub use function::CandleOp;
use parking_lot::Mutex;

use crate::DType::F32;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::tape::Op;
use crate::autograd::tensor::checked_rank;
use crate::context::dry_run;
use crate::memory::Storage;
use crate::memory::array::Array;
use crate::{Device, Error, LayerName, Result, Span, Tensor};

const NAME: &str = "the candle computation";
const OP: &str = "candle";
/// Bounds a cache for operands whose shapes keep changing.
const MOST_REMEMBERED: usize = 1024;

type Computation<'a> =
    &'a dyn Fn(&[candle_core::Tensor]) -> candle_core::Result<candle_core::Tensor>;

/// The shape of each operand.
type Shapes = Vec<Vec<usize>>;

/// One call of a candle computation. It gets float32 copies of its operands, and its results are
/// copied back, so that nothing that candle keeps or changes can reach tealight's memory.
pub struct CandleCall<'a> {
    /// The device on which candle computes.
    pub device: Device,
    /// Each operand, with its name for error messages.
    pub operands: Vec<(String, Tensor)>,
    /// How many of the first operands are inputs, whose first dimensions grow together. At least one.
    pub inputs: usize,
    /// How many of the last operands are running statistics, which candle may set.
    pub statistics: usize,
    /// Takes one candle tensor for each operand.
    pub computation: Computation<'a>,
    /// What earlier calls of this computation have found out.
    pub cache: &'a CandleCache,
}

/// What has been measured and checked of one computation, so that it is done only once.
#[derive(Default)]
pub struct CandleCache {
    /// By the shapes, with 0 for the inputs' rows. `None` if the computation does not work row by row.
    sizes: Mutex<HashMap<Shapes, Option<[sizes::Size; 3]>>>,
    /// By the shapes, with 0 for the number of examples, and by whether the pass trains.
    behaviours: Mutex<HashMap<(Shapes, bool), mixing::Behaviour>>,
    is_repeatable: AtomicBool,
    /// Each operand's position, and whether the input had several rows: the gradient of `conv1d` is
    /// right only for one. A frozen operand is audited when it is unfrozen.
    audited_operands: Mutex<HashSet<(usize, bool)>>,
    /// The shapes of the input's rows: candle's pooling is right only where the windows fit exactly.
    audited_shapes: Mutex<HashSet<Vec<usize>>>,
}

impl CandleCall<'_> {
    /// Returns the result, and the statistics as the computation left them.
    pub fn run(&self) -> Result<(Tensor, Vec<Tensor>)> {
        let (output, statistics) = self.compute()?;
        let shape = output.shape().to_vec();
        Ok((output.traced(|| self.provenance(&shape)), statistics))
    }

    fn compute(&self) -> Result<(Tensor, Vec<Tensor>)> {
        let _span = Span::forward(OP);
        let size = self.size()?;
        let graph = Storage::reserve(self.device, Activations, size.graph_bytes)?;
        // candle's backward makes a zero tensor and a sum for each gradient, and convolutions unfold.
        let operand_bytes = self.operands.iter().map(|(_, operand)| 4 * operand.element_count());
        let (device, scratch_bytes) =
            (self.device, 2 * size.graph_bytes + 3 * operand_bytes.sum::<usize>());
        let reserve_scratch = move || Storage::reserve(device, Scratch, scratch_bytes);
        let _scratch = reserve_scratch()?;
        if dry_run::is_running() {
            return self.dry_run(&size, move || reserve_scratch().map(|_| drop(graph)));
        }

        let (op, operands) = self.prepare()?;
        let result = (self.computation)(&operands)?;
        checked_rank(NAME, result.dims())?;
        let output = Array::from_candle(Activations, &result)?;
        if output.device() != self.device {
            let problem = format!("runs on {device}, but left its result on {}", output.device());
            return Err(Error::shape(NAME, problem));
        }
        let statistics = &operands[operands.len() - self.statistics..];
        let statistics = statistics.iter().map(Tensor::from_candle).collect::<Result<_>>()?;

        let names: Vec<String> = self.operands.iter().map(|(name, _)| name.clone()).collect();
        let output = op.finish(output, move |incoming, gradients| {
            let _held = (graph, reserve_scratch()?);
            let incoming = incoming.to_candle()?;
            // candle's backward starts from ones, so this makes it start from `incoming`.
            let found = result.mul(&incoming)?.sum_all()?.backward()?;
            let wanted: Vec<usize> =
                (0..operands.len()).filter(|&index| gradients.wants(index)).collect();
            let missing = wanted.iter().filter(|&&index| found.get(&operands[index]).is_none());
            expect_none_dropped(missing.map(|&index| &names[index]))?;
            for (index, gradient) in
                wanted.iter().filter_map(|&index| Some((index, found.get(&operands[index])?)))
            {
                gradients.add(index, Array::from_candle(Activations, gradient)?)?;
            }
            Ok(())
        })?;
        Ok((output, statistics))
    }

    /// Takes the memory that [`run`](Self::run) would, without calling candle.
    fn dry_run(
        &self,
        size: &sizes::Size,
        backward: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let copy = |(_, operand): &(String, Tensor)| {
            Array::new(self.device, Activations, F32, operand.load()?.shape())
        };
        let copies: Vec<Array> = self.operands.iter().map(copy).collect::<Result<_>>()?;
        let statistics = &copies[copies.len() - self.statistics..];
        let statistics = statistics.iter().cloned().map(Tensor::constant).collect();
        let shape = checked_rank(NAME, &size.output_shape)?;
        let output = Array::new(self.device, Activations, size.output_dtype, shape)?;
        let output = self.op()?.finish(output, move |_, gradients| {
            backward()?;
            copies.into_iter().enumerate().try_for_each(|(index, copy)| gradients.add(index, copy))
        })?;
        Ok((output, statistics))
    }

    /// The operands' shapes, with `size` in the dimension that `dimension_of` gives for each input.
    fn shapes_with(&self, dimension_of: impl Fn(usize) -> Option<usize>, size: usize) -> Shapes {
        let mut shapes = Vec::from_iter(self.operands.iter().map(|(_, own)| own.shape().to_vec()));
        for (index, shape) in shapes.iter_mut().enumerate().take(self.inputs) {
            dimension_of(index).into_iter().for_each(|dimension| shape[dimension] = size);
        }
        shapes
    }

    /// Whether ids may point at rows of an input. On a card, one that points past the end of fewer
    /// rows would not be an error but end the process's use of the card.
    fn may_index_inputs(&self) -> bool {
        let is_ids = |(_, own): &(String, Tensor)| !own.dtype().is_float();
        self.operands[1..].iter().any(is_ids) || (self.inputs > 1 && is_ids(&self.operands[0]))
    }

    fn op(&self) -> Result<Op> {
        let learnt = &self.operands[..self.operands.len() - self.statistics];
        Op::new(OP, learnt.iter().map(|(_, tensor)| tensor))
    }

    fn prepare(&self) -> Result<(Op, Vec<candle_core::Tensor>)> {
        let (op, learnt) = (self.op()?, self.operands.len() - self.statistics);
        let copy = |(index, (_, tensor)): (usize, &(String, Tensor))| {
            let values = tensor.load()?.to_device(Scratch, self.device)?;
            if !values.dtype().is_float() {
                return values.to_candle();
            }
            let copy = values.cast(Activations, F32)?.to_candle()?;
            let is_variable = op.wants(index) || index >= learnt;
            Ok(if is_variable { Var::from_tensor(&copy)?.into_inner() } else { copy })
        };
        let operands = self.operands.iter().enumerate().map(copy).collect::<Result<_>>()?;
        Ok((op, operands))
    }
}

fn remembered<K: Eq + Hash, V: Clone>(
    cache: &Mutex<HashMap<K, V>>,
    key: K,
    find: impl FnOnce() -> V,
) -> V {
    let mut cache = cache.lock();
    if cache.len() >= MOST_REMEMBERED {
        cache.clear();
    }
    cache.entry(key).or_insert_with(find).clone()
}

fn expect_none_dropped<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    match Vec::from_iter(names.map(String::as_str)).join(", ") {
        names if names.is_empty() => Ok(()),
        names => Err(Error::DroppedGradient { layer: LayerName::current(), names }),
    }
}
