//! A softmax head's product, fused with the cross-entropy so that `[tokens, vocabulary]` is never built.
//!
//! The logits are computed in tiles. The backward pass needs each tile again: as many as take no
//! more room than the head's own weights are kept, and the others are recomputed.

use std::sync::OnceLock;

use tealight_kernels::{Matrix, Product};

use super::{
    Classified,
    cross_entropy::{Area, Softmax},
    meeting_place,
    product::linear_sizes,
    row_count, with_width,
};
use crate::{
    DType::F32,
    Device, Entered,
    MemoryKind::{self, Activations, Scratch},
    Precision, Result, Tensor,
    array::Array,
    scope::Scope,
    tape::{Gradients, Op, Saved},
};

const NAME: &str = "logits";
const TILE_ROWS: usize = 512;
/// A tile stays in the CPU's last cache between its product and its softmax.
const CPU_TILE_ELEMENTS: usize = 1 << 20;
/// A GPU wants few launches more than it wants small tiles.
const GPU_TILE_ELEMENTS: usize = 1 << 23;

/// A head's weights, and the scope in which it was called.
#[derive(Clone)]
pub(crate) struct Head {
    weight: Tensor,
    bias: Option<Tensor>,
    scope: Scope,
}

/// A head applied to an input, and not yet computed.
pub(crate) struct Logits {
    pub head: Head,
    pub input: Tensor,
    shape: Vec<usize>,
    weight_then: Saved,
    computed: OnceLock<Tensor>,
}

impl Tensor {
    /// `self × weightᵀ + bias` in float32 under every precision, computed only if it is read.
    /// [`cross_entropy`](Self::cross_entropy) does not read it: it works through it in tiles.
    pub fn logits(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        linear_sizes(NAME, self, weight, bias)?;
        let device = meeting_place(&[weight, self]);
        let mut scope = Scope::current();
        scope.precision = Precision::F32;
        let bias = bias.map(|bias| bias.operand(NAME, device, F32)).transpose()?;
        Head { weight: weight.operand(NAME, device, F32)?, bias, scope }.apply(self)
    }
}

impl Head {
    pub fn apply(self, input: &Tensor) -> Result<Tensor> {
        let logits = Logits {
            shape: with_width(input.shape(), self.weight.shape()[0]),
            input: input.clone(),
            weight_then: self.weight.save()?,
            head: self,
            computed: OnceLock::new(),
        };
        Ok(Tensor::of_logits(logits).keeping(input.rows().cloned()))
    }

    /// Whether the head can be applied outside the computation that it came from.
    pub fn is_made_of_parameters(&self) -> bool {
        self.bias.iter().chain([&self.weight]).all(|tensor| tensor.as_parameter().is_some())
    }

    /// The same head, recording gradients if the running code does.
    pub fn recording_as_now(mut self) -> Self {
        self.scope.records = Scope::current().records;
        self
    }
}

impl Logits {
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn device(&self) -> Device {
        self.head.weight.device()
    }

    pub(super) fn enter(&self) -> Entered {
        self.head.scope.clone().enter()
    }

    pub fn computed(&self) -> Result<&Tensor> {
        if let Some(computed) = self.computed.get() {
            return Ok(computed);
        }
        self.weight_then.expect_unchanged()?;
        let _head = self.enter();
        let computed = self.input.linear(&self.head.weight, self.head.bias.as_ref(), None)?;
        Ok(self.computed.get_or_init(|| computed))
    }

    pub(super) fn classify(&self, mut softmax: Softmax) -> Result<Classified> {
        self.weight_then.expect_unchanged()?;
        let Head { weight, bias, .. } = &self.head;
        let input = self.input.operand(NAME, self.device(), F32)?;
        let op = Op::new("cross_entropy", [&input, weight].into_iter().chain(bias))?;
        let saved = Operands {
            input: input.load()?.reshaped(&[row_count(&self.shape), weight.shape()[1]]),
            weight: weight.save()?,
            bias: bias.as_ref().map(Tensor::save).transpose()?,
        };
        let Operands { input, weight, bias } = &saved.load()?;

        let mut room = if op.is_recorded() { weight.len().max(CPU_TILE_ELEMENTS) } else { 0 };
        let mut tiles = Vec::new();
        for area in areas(self.device(), input.shape()[0], weight.shape()[0]) {
            let left = room.checked_sub(area.rows.len() * area.classes.len());
            let mut logits = compute(&area, input, weight, left.map_or(Scratch, |_| Activations))?;
            softmax.add_tile(&area, &mut logits, bias.as_ref())?;
            room = left.unwrap_or(room);
            tiles.push((area, left.map(|_| logits)));
        }
        softmax.finish(op, move |softmax, scale, gradients| {
            backward(&saved.load()?, tiles, &softmax, &scale, gradients)
        })
    }
}

struct Operands<Weights> {
    input: Array,
    weight: Weights,
    bias: Option<Weights>,
}

impl Operands<Saved> {
    fn load(&self) -> Result<Operands<Array>> {
        let bias = self.bias.as_ref().map(Saved::load).transpose()?;
        Ok(Operands { input: self.input.clone(), weight: self.weight.load()?, bias })
    }
}

/// Equal tiles that cover the logits, all classes of some rows before the next rows.
fn areas(device: Device, rows: usize, classes: usize) -> impl Iterator<Item = Area> {
    let elements = if device.is_cpu() { CPU_TILE_ELEMENTS } else { GPU_TILE_ELEMENTS };
    let even = |size: usize, most: usize| size.div_ceil(size.div_ceil(most).max(1)).max(1);
    let height = even(rows, TILE_ROWS.max(elements / classes));
    let width = even(classes, elements / height).next_multiple_of(64);
    let cuts =
        |size: usize, step| (0..size).step_by(step).map(move |start| start..size.min(start + step));
    cuts(rows, height).flat_map(move |rows| {
        cuts(classes, width).map(move |classes| Area { rows: rows.clone(), classes })
    })
}

fn compute(area: &Area, input: &Array, weight: &Array, kind: MemoryKind) -> Result<Array> {
    let mut logits = input.sibling(kind, F32, &[area.rows.len(), area.classes.len()])?;
    let weight = weight.row_matrix(area.classes.clone()).transpose();
    logits.set_product(input.row_matrix(area.rows.clone()), weight, false)?;
    Ok(logits)
}

fn backward(
    Operands { input, weight, bias }: &Operands<Array>,
    tiles: Vec<(Area, Option<Array>)>,
    softmax: &Softmax,
    scale: &Array,
    gradients: &mut Gradients<'_>,
) -> Result<()> {
    if tiles.is_empty() {
        return Ok(());
    }
    let multiply = |left: Matrix<'_>, right: Matrix<'_>, out: &mut Array, rows, accumulate| {
        input
            .backend()
            .product(Product { accumulate, ..Product::new(left, right, out.rows_mut(rows)) })
    };
    let mut for_input = gradients.open(0)?.map(|opened| opened.reshaped(input.shape()));
    let (mut for_weight, mut for_bias) = (gradients.open(1)?, gradients.open(2)?);
    for (area, kept) in tiles {
        let mut tile = kept.map_or_else(|| compute(&area, input, weight, Scratch), Ok)?;
        softmax.differentiate(&area, &mut tile, bias.as_ref(), scale)?;
        let Area { rows, classes } = area;
        if let Some(out) = &mut for_input {
            let (weight, add) =
                (weight.row_matrix(classes.clone()), out.accumulate || classes.start > 0);
            multiply(tile.matrix(), weight, &mut out.array, rows.clone(), add)?;
        }
        if let Some(out) = &mut for_weight {
            let (input, add) = (input.row_matrix(rows.clone()), out.accumulate || rows.start > 0);
            multiply(tile.matrix().transpose(), input, &mut out.array, classes.clone(), add)?;
        }
        if let Some(out) = &mut for_bias {
            tile.sum_rows_into(out.array.rows_mut(classes), out.accumulate || rows.start > 0)?;
        }
    }
    [for_input, for_weight, for_bias].into_iter().try_for_each(|opened| gradients.close(opened))
}
