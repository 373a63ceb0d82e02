//! A candle computation as one op, differentiated by candle.

mod audit;

use candle_core::Var;

use crate::{
    DType::F32,
    Device, Error,
    MemoryKind::{Activations, Scratch},
    Owner, Result, Tensor,
    array::Array,
    tape::Op,
    tensor::checked_rank,
};

const NAME: &str = "the candle computation";

type Computation<'a> =
    &'a dyn Fn(&[candle_core::Tensor]) -> candle_core::Result<candle_core::Tensor>;

/// One call of a candle computation. It gets float32 copies of its operands, so that nothing it
/// keeps or changes can reach tealight's memory.
pub struct CandleCall<'a> {
    /// Where it runs.
    pub device: Device,
    /// Each operand, with the name that an error would call it by.
    pub operands: Vec<(String, Tensor)>,
    /// How many of the last operands are running statistics, which candle may set.
    pub statistics: usize,
    /// Takes one candle tensor for each operand.
    pub computation: Computation<'a>,
}

impl CandleCall<'_> {
    /// Returns the result, and the statistics as the computation left them.
    pub fn run(&self) -> Result<(Tensor, Vec<Tensor>)> {
        let (op, operands) = self.prepare()?;
        let result = (self.computation)(&operands)?;
        checked_rank(NAME, result.dims())?;
        let output = Array::from_candle(&result)?;
        if output.device() != self.device {
            return Err(Error::shape(
                NAME,
                format!("runs on {}, but left its result on {}", self.device, output.device()),
            ));
        }
        let statistics = &operands[operands.len() - self.statistics..];
        let statistics = statistics.iter().map(Tensor::from_candle).collect::<Result<_>>()?;

        let names: Vec<String> = self.operands.iter().map(|(name, _)| name.clone()).collect();
        let output = op.finish(output, move |incoming, gradients| {
            let incoming = incoming.copy(Scratch, incoming.dtype())?.to_candle()?;
            // candle's backward starts from ones, so this makes it start from `incoming`.
            let found = result.mul(&incoming)?.sum_all()?.backward()?;
            let wanted: Vec<usize> =
                (0..operands.len()).filter(|&index| gradients.wants(index)).collect();
            let missing = wanted.iter().filter(|&&index| found.get(&operands[index]).is_none());
            expect_none_dropped(missing.map(|&index| &names[index]))?;
            for (index, gradient) in
                wanted.iter().filter_map(|&index| Some((index, found.get(&operands[index])?)))
            {
                gradients.add(index, Array::from_candle(gradient)?)?;
            }
            Ok(())
        })?;
        Ok((output, statistics))
    }

    fn prepare(&self) -> Result<(Op, Vec<candle_core::Tensor>)> {
        let learnt = self.operands.len() - self.statistics;
        let op = Op::new(NAME, self.operands[..learnt].iter().map(|(_, tensor)| tensor))?;
        let copy = |(index, (_, tensor)): (usize, &(String, Tensor))| {
            let values = tensor.load()?.to_device(Scratch, self.device)?;
            if !values.dtype().is_float() {
                let ids = Array::from_slice(self.device, Activations, &values.to_vec::<u32>()?)?;
                return ids.reshaped(values.shape()).to_candle();
            }
            let copy = values.copy(Activations, F32)?.to_candle()?;
            Ok(if op.wants(index) || index >= learnt {
                Var::from_tensor(&copy)?.into_inner()
            } else {
                copy
            })
        };
        let operands = self.operands.iter().enumerate().map(copy).collect::<Result<_>>()?;
        Ok((op, operands))
    }
}

fn expect_none_dropped<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    match Vec::from_iter(names.map(String::as_str)).join(", ") {
        names if names.is_empty() => Ok(()),
        names => Err(Error::DroppedGradient { layer: Owner::current(), names }),
    }
}
