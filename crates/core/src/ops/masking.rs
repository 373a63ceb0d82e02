//! Choosing elements by a mask. What is not chosen has no effect, even if it is NaN.

use tealight_kernels::Operator;

use super::arithmetic::expect_broadcast;
use super::begin_op;
use super::ids::broadcast_reader;
use super::operand::{Operand, Value};
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::tape::Op;
use crate::memory::array::Array;
use crate::{DType, Error, Result, Span, Tensor};

/// Float32 counts exactly up to here.
const MAX_TRIANGLE_SIDE: usize = 1 << 24;

/// What keeps an element of each branch, and its gradient.
const BRANCHES: [Operator; 2] = [Operator::Where, Operator::Unless];

impl Tensor {
    /// PyTorch's `where`: `on_true` where this mask is not zero, and `on_false` elsewhere. Each is
    /// a tensor or a number, and all three broadcast. The result holds ids if both do.
    ///
    /// ```
    /// # use tealight_core::Tensor;
    /// let x = Tensor::new([-1.0, 4.0], [2])?;
    /// assert_eq!(x.ge(0.0)?.where_cond(x.sqrt()?, 0.0)?.to_vec()?, [0.0, 2.0]);
    /// # Ok::<(), tealight_core::Error>(())
    /// ```
    pub fn where_cond(
        &self,
        on_true: impl Into<Operand>,
        on_false: impl Into<Operand>,
    ) -> Result<Self> {
        let branches = [on_true.into().0?, on_false.into().0?];
        self.choose("where_cond", &Value::promoted(branches, self.device())?)
    }

    /// `value` where `mask` is not zero, and this tensor elsewhere. The two broadcast.
    pub fn masked_fill(&self, mask: &Self, value: impl Into<Operand>) -> Result<Self> {
        expect_broadcast("masked_fill", &[self, mask])?;
        let [kept, value] = self.paired_with(value.into())?;
        mask.choose("masked_fill", &[value, kept])
    }

    /// Zeroes what is above a diagonal of the last two dimensions. The main diagonal is 0, and
    /// those above it are positive.
    pub fn tril(&self, diagonal: isize) -> Result<Self> {
        self.triangle("tril", diagonal, true)
    }

    /// Zeroes what is below a diagonal, which is counted as in [`tril`](Self::tril).
    pub fn triu(&self, diagonal: isize) -> Result<Self> {
        self.triangle("triu", diagonal, false)
    }

    fn triangle(&self, name: &'static str, diagonal: isize, is_lower: bool) -> Result<Self> {
        let shape = self.shape();
        let &[.., height @ 0..MAX_TRIANGLE_SIDE, width @ 0..MAX_TRIANGLE_SIDE] = shape else {
            let problem =
                format!("takes [.., rows, columns] with sides below 2²⁴, but was given {shape:?}");
            return Err(Error::shape(name, problem));
        };
        let counting = |shape: &[usize], first: isize| {
            Array::on_host(shape, |index| Ok(first.saturating_add_unsigned(index) as f32))?
                .to_device(Scratch, self.device())
        };
        let (edge, columns) = (counting(&[height, 1], diagonal)?, counting(&[width], 0)?);
        let [low, high] = if is_lower { [columns, edge] } else { [edge, columns] };
        let mask = Self::constant(low.combine(Activations, Operator::LessOrEqual, &high)?);
        let output = mask.choose(name, &self.paired_with(0.into())?)?;
        // An element's place counts, so examples must not lie along either side.
        let (last, own) = (shape.len() - 1, || self.provenance(name));
        Ok(output.traced(|| own().reduced(last).reduced(last - 1).broadcast(shape)))
    }

    fn choose(&self, name: &'static str, [on_true, on_false]: &[Self; 2]) -> Result<Self> {
        let (shape, rows) = expect_broadcast(name, &[self, on_true, on_false])?;
        let mask = if self.dtype().is_float() { self.detach()? } else { self.ne(0)? };
        let output = match on_true.dtype().is_float() {
            true => choose_floats(name, [on_true, on_false, &mask])?,
            false => choose_ids(name, [on_true, on_false, &mask], &shape)?,
        };
        Ok(output.with_rows_unchecked(rows).traced(|| {
            let branches = on_true.provenance(name).merged(on_false.provenance(name));
            branches.merged(self.provenance(name))
        }))
    }
}

fn choose_floats(name: &'static str, operands: [&Tensor; 3]) -> Result<Tensor> {
    let (_span, op, [on_true, on_false, mask]) = begin_op(name, operands)?;
    let dtype = if on_true.dtype() == on_false.dtype() { on_true.dtype() } else { DType::F32 };
    let (mask, shapes) = (mask.load()?, [on_true.shape().to_vec(), on_false.shape().to_vec()]);
    let one = on_true.load()?.combine_as(Scratch, dtype, BRANCHES[0], &mask)?;
    let other = on_false.load()?.combine_as(Scratch, dtype, BRANCHES[1], &mask)?;
    op.finish(one.combine(Activations, Operator::Add, &other)?, move |incoming, gradients| {
        for (side, operator) in BRANCHES.into_iter().enumerate() {
            if gradients.wants(side) {
                let kept = incoming.combine_as(Scratch, incoming.dtype(), operator, &mask)?;
                gradients.add(side, kept.sum_to(&shapes[side])?)?;
            }
        }
        Ok(())
    })
}

fn choose_ids(name: &'static str, operands: [&Tensor; 3], shape: &[usize]) -> Result<Tensor> {
    let (_span, [on_true, on_false, mask]) = (Span::forward(name), operands);
    let one = broadcast_reader(on_true.read_ids(name)?, on_true.shape(), shape);
    let other = broadcast_reader(on_false.read_ids(name)?, on_false.shape(), shape);
    let mask = broadcast_reader(mask.load()?.to_floats()?, mask.shape(), shape);
    let output = Array::on_host(shape, |at| Ok(if mask(at) != 0.0 { one(at) } else { other(at) }))?;
    Op::new(name, operands)?.finish(output, |_, _| Ok(()))
}
