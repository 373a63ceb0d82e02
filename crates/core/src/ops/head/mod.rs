//! A softmax head's product, fused with the cross-entropy so that `[tokens, vocabulary]` is never built.
//!
//! The logits are computed in tiles, which the backward pass needs again. Tiles are kept up to the
//! size of the head's weights, and the others are recomputed. Streamed weights are loaded a slice of
//! rows at a time, so a head need not fit on its device. After a pass of few tokens the weights'
//! gradient is not built either: it is kept as `Factors`, of which the tiles are one.

mod backward;
mod whole;

use std::ops::Range;
use std::sync::OnceLock;

use super::cross_entropy::{Softmax, TileRange};
use super::product::{linear_provenance, linear_sizes};
use super::{Classified, IGNORED_LABEL, op_device, row_count, with_width};
use crate::DType::{self, F32};
use crate::MemoryKind::{self, Activations, Scratch};
use crate::autograd::cut;
use crate::autograd::tape::{Op, Saved};
use crate::context::dry_run;
use crate::context::scope::Scope;
use crate::memory::array::{Array, chunk_ranges};
use crate::{Device, Entered, Precision, Result, Tensor};

const NAME: &str = "logits";
const TILE_ROWS: usize = 512;
const _: () = assert!(TILE_ROWS >= tealight_kernels::FactoredUpdate::MAX_DEPTH);
/// A tile stays in the CPU's last-level cache between its product and its softmax.
const CPU_TILE_ELEMENTS: usize = 1 << 20;
/// On a GPU, fewer launches matter more than small tiles.
const GPU_TILE_ELEMENTS: usize = 1 << 24;
/// The most weights of a streamed head that are on its device at once. On a card this is two
/// slices: the one in use, and the one being prefetched.
const SLICE_ELEMENTS: usize = 1 << 20;
/// cuBLAS's fast kernels need rows of 16-bit numbers whose length is a multiple of this.
const ALIGNED_CLASSES: usize = 8;
/// A tile of fewer classes is not worth the calls that aligning it takes.
const FEWEST_ALIGNED_CLASSES: usize = 1024;

/// A head's weights, and the scope in which it was called.
#[derive(Clone)]
pub(crate) struct Head {
    weight: Tensor,
    bias: Option<Tensor>,
    /// The type in which the products of tiles take their inputs.
    inputs: DType,
    /// Whether it is float32 in a 16-bit pass on a card, so that a plan can say what that costs.
    could_mix: bool,
    skips_ignored: bool,
    scope: Scope,
}

/// A head applied to an input, and not yet computed.
pub(crate) struct Logits {
    pub head: Head,
    pub input: Tensor,
    shape: Vec<usize>,
    /// Records the weights' version, so that logits are never computed from later weights.
    saved_weight: Saved,
    computed: OnceLock<Tensor>,
}

impl Tensor {
    /// `self × weightᵀ + bias` in float32 under a 16-bit precision too, computed only if it is read.
    /// [`cross_entropy`](Self::cross_entropy) never builds the whole product: it works in tiles.
    pub fn logits(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        self.logits_from(F32, weight, bias)
    }

    /// [`logits`](Self::logits) that are multiplied in the pass's precision, which is several
    /// times faster on tensor cores. The sums, the logits, the softmax and the weights' gradient
    /// stay float32.
    pub fn mixed_logits(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        self.logits_from(Scope::current().precision.dtype(), weight, bias)
    }

    fn logits_from(&self, inputs: DType, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        linear_sizes(NAME, self, weight, bias)?;
        let device = op_device(&[weight, self]);
        let mut scope = Scope::current();
        let could_mix = inputs != scope.precision.dtype() && !device.is_cpu();
        if scope.precision.dtype() != F32 {
            scope.precision = Precision::F32;
        }
        let bias = bias.map(|bias| bias.operand(NAME, device, F32)).transpose()?;
        let weight = weight.operand(NAME, device, F32)?;
        Head { weight, bias, inputs, could_mix, skips_ignored: false, scope }.apply(self)
    }

    /// The same [`logits`](Self::logits), of which a cross-entropy computes only the rows whose label
    /// is not [`IGNORED_LABEL`]. Any other tensor is returned as it is.
    pub fn skipping_ignored_rows(&self) -> Result<Self> {
        let Some(logits) = self.as_logits() else { return Ok(self.clone()) };
        let skipping = Head { skips_ignored: true, ..logits.head.clone() }.apply(&logits.input)?;
        Ok(skipping.with_rows_unchecked(self.rows().cloned()))
    }
}

impl Head {
    pub fn apply(self, input: &Tensor) -> Result<Tensor> {
        let logits = Logits {
            shape: with_width(input.shape(), self.weight.shape()[0]),
            input: input.clone(),
            saved_weight: self.weight.save()?,
            head: self.clone(),
            computed: OnceLock::new(),
        };
        let rule = || linear_provenance(NAME, input, &self.weight, self.bias.as_ref());
        Ok(Tensor::of_logits(logits).with_rows_unchecked(input.rows().cloned()).traced(rule))
    }

    /// Whether the weight and bias are parameters, so that the head can leave a recomputed block.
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
        self.saved_weight.expect_unchanged()?;
        let _head = self.enter();
        let computed = cut::uncounted(|| match self.saved_weight.streamed() {
            Some(weight) if !self.head.scope.records && !weight.is_in_file() => {
                self.computed_in_slices()
            }
            _ => {
                let Head { weight, bias, inputs, .. } = &self.head;
                whole::logits(*inputs, &self.input, weight, bias.as_ref())
            }
        })?;
        Ok(self.computed.get_or_init(|| computed))
    }

    /// These rows, or all, computed apart from the tape and the tracer. The logits stay lazy.
    pub(super) fn preview(&self, rows: Option<Range<usize>>) -> Result<Array> {
        let mut head = self.head.clone();
        (head.scope.records, head.scope.tracer, head.scope.checks_for_nan) = (false, None, false);
        let _head = head.scope.clone().enter();
        let rows_of = |whole: &Tensor| rows.map_or(Ok(whole.clone()), |rows| whole.slice(0, rows));
        if let Some(computed) = self.computed.get() {
            return rows_of(computed)?.load();
        }
        self.saved_weight.expect_unchanged()?;
        head.apply(&rows_of(&self.input)?)?.load()
    }

    fn computed_in_slices(&self) -> Result<Tensor> {
        let (Head { weight, bias, .. }, last) = (&self.head, self.shape.len() - 1);
        let part = |classes: Range<usize>| {
            let bias = bias.as_ref().map(|bias| bias.slice(0, classes.clone())).transpose()?;
            let weight = Tensor::constant(self.saved_weight.load_rows(classes)?);
            whole::logits(self.head.inputs, &self.input, &weight, bias.as_ref())
        };
        let slices =
            chunk_ranges(weight.shape()[0], slice_height(self.device(), weight.shape()[1]));
        Tensor::concatenate(&Vec::from_iter(&slices.map(part).collect::<Result<Vec<_>>>()?), last)
    }

    /// If the head skips ignored rows: the logits of the others, whose labels stay in `labels`.
    pub(super) fn without_ignored_rows(&self, labels: &mut Vec<u32>) -> Result<Option<Tensor>> {
        if !self.head.skips_ignored {
            return Ok(None);
        }
        // A plan must hold for a batch of any labels, so a dry run takes all rows.
        let keeps_all = dry_run::is_running() || labels.iter().all(|&own| own == IGNORED_LABEL);
        let is_kept = |label: u32| keeps_all || label != IGNORED_LABEL;
        let rows = (0..).zip(&*labels).filter_map(|(row, &label)| is_kept(label).then_some(row));
        let (rows, shape) = (Vec::from_iter(rows), [labels.len(), self.head.weight.shape()[1]]);
        labels.retain(|&label| is_kept(label));
        self.saved_weight.expect_unchanged()?;
        cut::uncounted(|| {
            let rows = Tensor::ids(rows, [labels.len()])?;
            self.head.clone().apply(&self.input.reshape(shape)?.select_rows(&rows)?).map(Some)
        })
    }

    pub(super) fn classify(&self, mut softmax: Softmax) -> Result<Classified> {
        let Head { weight, bias, .. } = &self.head;
        // The input's gradient is summed over the tiles, so it is float32 in every precision.
        let input = self.input.operand(NAME, self.device(), F32)?;
        let op = Op::new("cross_entropy", [&input, weight].into_iter().chain(bias))?;
        let operands = self.operands(&input)?;
        let bias = operands.bias.as_ref().map(Saved::load).transpose()?;

        // This pass will add to the gradient. Multiplying now frees the factors' memory for tiles.
        if let Some(weight) = weight.as_parameter().filter(|_| op.wants(backward::WEIGHT)) {
            weight.multiply_factors()?;
        }
        let resident =
            if operands.weight.streamed().is_some() { 0 } else { weight.element_count() };
        let mut room = if op.is_recorded() { resident.max(CPU_TILE_ELEMENTS) } else { 0 };
        let (mut kept, could_mix) = (Vec::new(), self.head.could_mix);
        let add_tile = |range: &TileRange, weight: &Array| {
            let left = room.checked_sub(range.rows.len() * range.classes.len());
            let kind = left.map_or(Scratch, |_| Activations);
            let mut logits = compute(&operands.input, &range.rows, weight, kind)?;
            softmax.add_tile(range, &mut logits, bias.as_ref())?;
            room = left.unwrap_or(room);
            kept.push(left.map(|_| logits));
            Ok(())
        };
        dry_run::mixable_if(could_mix, || operands.for_each_tile(add_tile))?;
        softmax.finish(op, move |softmax, scale, gradients| {
            let backward = || backward::run(&operands, kept, &softmax, &scale, gradients);
            dry_run::mixable_if(could_mix, backward)
        })
    }

    /// Passes each tile to `read`, with the bias of all classes, which is not added yet.
    pub(super) fn read_tiles(
        &self,
        mut read: impl FnMut(&TileRange, &mut Array, Option<&Array>) -> Result<()>,
    ) -> Result<()> {
        let operands = self.operands(&self.input.to_device(self.device())?)?;
        let bias = operands.bias.as_ref().map(Saved::load).transpose()?;
        operands.for_each_tile(|range, weight| {
            read(range, &mut compute(&operands.input, &range.rows, weight, Scratch)?, bias.as_ref())
        })
    }

    fn operands(&self, input: &Tensor) -> Result<Operands> {
        self.saved_weight.expect_unchanged()?;
        let Head { weight, bias, inputs, .. } = &self.head;
        let input = input.load()?.cast(Activations, *inputs)?;
        Ok(Operands {
            input: input.reshaped(&[row_count(&self.shape), weight.shape()[1]]),
            weight: self.saved_weight.clone(),
            bias: bias.as_ref().map(Tensor::save).transpose()?,
            classes: weight.shape()[0],
        })
    }
}

struct Operands {
    input: Array,
    weight: Saved,
    bias: Option<Saved>,
    classes: usize,
}

impl Operands {
    /// Passes each tile's range to `each`, with the weights of its classes, to multiply the input by. All
    /// tiles of the same classes come together, so each weight is loaded once.
    fn for_each_tile(&self, mut each: impl FnMut(&TileRange, &Array) -> Result<()>) -> Result<()> {
        let [height, width] = self.tile_shape();
        let (rows, inputs, dtype) =
            (self.input.shape()[0], self.input.row_len(), self.input.dtype());
        let streamed_height = self.streamed_height();
        let all = if rows == 0 { 0 } else { self.classes };
        for loaded in chunk_ranges(all, streamed_height.unwrap_or(width)) {
            let weights = match streamed_height {
                Some(_) => self.weight.load_slice(loaded.clone(), dtype)?,
                None => self.weight.load_for_product(loaded.clone(), dtype)?,
            };
            for part in chunk_ranges(loaded.len(), width).flat_map(|part| self.aligned(part)) {
                let weight = weights.window(part.start * inputs, &[part.len(), inputs]);
                let classes = loaded.start + part.start..loaded.start + part.end;
                chunk_ranges(rows, height).try_for_each(|rows| {
                    each(&TileRange { rows, classes: classes.clone() }, &weight)
                })?;
            }
        }
        Ok(())
    }

    /// The height of the slices that are fetched ahead, which cannot depend on a batch as tiles do.
    /// A trained head keeps to smaller slices, since their gradients are on the card too.
    fn streamed_height(&self) -> Option<usize> {
        self.weight.streamed().filter(|weight| weight.is_in_file())?.streamed_height()
    }

    /// A tile's classes, of which the last few get a tile of their own if they would slow down the rest.
    fn aligned(&self, classes: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let has_tensor_cores = !self.input.device().is_cpu() && self.input.dtype() != F32;
        let is_cut = has_tensor_cores && classes.len() >= FEWEST_ALIGNED_CLASSES;
        let cut = classes.end - if is_cut { classes.len() % ALIGNED_CLASSES } else { 0 };
        [classes.start..cut, cut..classes.end].into_iter().filter(|part| !part.is_empty())
    }

    /// The rows and classes of equal tiles that cover the logits.
    fn tile_shape(&self) -> [usize; 2] {
        let (rows, inputs, classes) = (self.input.shape()[0], self.input.row_len(), self.classes);
        let is_streamed = self.weight.streamed().is_some();
        let is_small = self.input.device().is_cpu() || is_streamed;
        let elements = if is_small { CPU_TILE_ELEMENTS } else { GPU_TILE_ELEMENTS };
        let even =
            |size: usize, most: usize| size.div_ceil(size.div_ceil(most.max(1)).max(1)).max(1);
        let height = even(rows, TILE_ROWS.max(elements / classes));
        let widest = match self.weight.slice_height(self.input.dtype()) {
            Some(height) => height,
            None if is_streamed => slice_height(self.input.device(), inputs),
            None => usize::MAX,
        };
        let classes = self.streamed_height().unwrap_or(classes);
        [height, even(classes, widest.min(elements / height)).next_multiple_of(64)]
    }
}

fn slice_height(device: Device, inputs: usize) -> usize {
    (SLICE_ELEMENTS / if device.is_cpu() { 1 } else { 2 } / inputs).max(1)
}

/// One tile: the logits of `rows`, for the classes in `weight`.
fn compute(input: &Array, rows: &Range<usize>, weight: &Array, kind: MemoryKind) -> Result<Array> {
    let mut logits = input.new_empty(kind, F32, &[rows.len(), weight.shape()[0]])?;
    logits.set_product(input.row_matrix(rows.clone()), weight.matrix().transpose(), false)?;
    Ok(logits)
}
