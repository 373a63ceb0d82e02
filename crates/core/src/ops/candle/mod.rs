//! A candle computation as one op, differentiated by candle.

mod audit;
mod mixing;
mod sizes;

use std::collections::{HashMap, HashSet};

use candle_core::Var;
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

type Computation<'a> =
    &'a dyn Fn(&[candle_core::Tensor]) -> candle_core::Result<candle_core::Tensor>;

/// One call of a candle computation. It gets float32 copies of its operands, and its results are
/// copied back, so that nothing that candle keeps or changes can reach tealight's memory.
pub struct CandleCall<'a> {
    /// The device on which candle computes.
    pub device: Device,
    /// Each operand, with its name for error messages.
    pub operands: Vec<(String, Tensor)>,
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
    /// By the shape of the input's rows. `None` if the computation does not work row by row.
    sizes: Mutex<HashMap<Vec<usize>, Option<[sizes::Size; 2]>>>,
    /// By the input's shape, with 0 for the number of examples, and by whether the pass trains.
    behaviours: Mutex<HashMap<(Vec<usize>, bool), mixing::Behaviour>>,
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
            return self
                .dry_run(&size.output_shape, move || reserve_scratch().map(|_| drop(graph)));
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
        output_shape: &[usize],
        backward: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let copy = |(_, operand): &(String, Tensor)| {
            Array::new(self.device, Activations, F32, operand.load()?.shape())
        };
        let copies: Vec<Array> = self.operands.iter().map(copy).collect::<Result<_>>()?;
        let statistics = &copies[copies.len() - self.statistics..];
        let statistics = statistics.iter().cloned().map(Tensor::constant).collect();
        let output = Array::new(self.device, Activations, F32, checked_rank(NAME, output_shape)?)?;
        let output = self.op()?.finish(output, move |_, gradients| {
            backward()?;
            copies.into_iter().enumerate().try_for_each(|(index, copy)| gradients.add(index, copy))
        })?;
        Ok((output, statistics))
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

fn expect_none_dropped<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    match Vec::from_iter(names.map(String::as_str)).join(", ") {
        names if names.is_empty() => Ok(()),
        names => Err(Error::DroppedGradient { layer: LayerName::current(), names }),
    }
}
