//! Attention: cuBLAS products on groups of heads in scratch space, and `device/attention.cu`.

mod group;

use self::group::{Group, groups};
use super::Gpu;
use super::launch::{Floats, Grid, Pointer, parameters, quads_in};
use super::module::EntryPoint;
use super::product::product;
use super::row_threads::{Mask, RowThreads};
use crate::{
    Attention, AttentionBackward, AttentionInputs, DType, Matrix, Product, Result, ScoreBias, View,
    ViewMut,
};

/// One matrix for each head of a group, in scratch space.
struct Matrices<'a> {
    data: ViewMut<'a>,
    count: usize,
    rows: usize,
    columns: usize,
}

impl<'a> Matrices<'a> {
    /// Takes the front of float32 scratch space.
    fn take(space: &mut ViewMut<'a>, dtype: DType, [count, rows, columns]: [usize; 3]) -> Self {
        let len = count * rows * columns;
        let words = space.take_front(len * dtype.bytes() / size_of::<f32>()).into_view();
        let (allocation, address, location) =
            (words.allocation(), words.address(), words.location());
        // SAFETY: the words are borrowed exclusively, and hold `len` elements, which is even.
        let data = unsafe { ViewMut::new(View::new(allocation, address, len, dtype, location)) };
        Self { data, count, rows, columns }
    }

    fn read(&self) -> Matrix<'_> {
        Matrix::new(self.data.view(), self.rows, self.columns)
    }

    fn set(&mut self, gpu: &Gpu, [left, right]: [Matrix<'_>; 2], accumulate: bool) -> Result<()> {
        let single = Product::new(left, right, self.data.reborrow());
        product(gpu, Product { batches: self.count, accumulate, ..single })
    }
}

/// Float32 scores, and a 16-bit copy for the softmax's result if the next product is in 16 bits.
struct Scores<'a> {
    wide: Matrices<'a>,
    narrow: Option<Matrices<'a>>,
}

impl<'a> Scores<'a> {
    fn take(space: &mut ViewMut<'a>, dtype: DType, shape: [usize; 3]) -> Self {
        let wide = Matrices::take(space, DType::F32, shape);
        Self { wide, narrow: (dtype != DType::F32).then(|| Matrices::take(space, dtype, shape)) }
    }

    fn result(&self) -> Matrix<'_> {
        self.narrow.as_ref().unwrap_or(&self.wide).read()
    }
}

/// Mirrors `Bias` in `device/attention.cu`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Bias {
    values: Pointer,
    strides: [usize; 3],
    is_by_position: bool,
}

impl From<ScoreBias<'_>> for Bias {
    fn from(bias: ScoreBias<'_>) -> Self {
        let ScoreBias { values, is_by_position, .. } = bias;
        Self { values: values.into(), strides: bias.strides(), is_by_position }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Queries,
    Keys,
}

/// The launches for one group.
struct Launcher<'a> {
    gpu: &'a Gpu,
    group: Group,
}

impl Launcher<'_> {
    fn pad(&self, side: Side, packed: View<'_>, out: &mut Matrices<'_>) -> Result<()> {
        self.move_heads(side, packed, out, true)
    }

    fn unpad(&self, side: Side, padded: &Matrices<'_>, out: &mut ViewMut<'_>) -> Result<()> {
        self.move_heads(side, out.view(), padded, false)
    }

    fn move_heads(
        &self,
        side: Side,
        packed: View<'_>,
        padded: &Matrices<'_>,
        is_padding: bool,
    ) -> Result<()> {
        let parameters = parameters! {
            group: Group = self.group,
            packed: Floats = packed,
            padded: Floats = padded.data.view(),
            are_keys: bool = side == Side::Keys,
            is_padding: bool,
        };
        let grid = Grid::over_quads(padded.count * padded.rows, padded.columns);
        // SAFETY: the matrices have the group's shape for this side, whose offsets were checked
        // against the packed view. The one that is written is borrowed exclusively by the caller.
        unsafe { self.gpu.launch(EntryPoint::move_heads, grid, &parameters) }
    }

    fn softmax(
        &self,
        inputs: &AttentionInputs<'_>,
        scores: &mut Scores<'_>,
        gradients: Option<&mut Scores<'_>>,
    ) -> Result<()> {
        let [matrices, queries, keys, _] = self.group.shape();
        let (threads, grid) = RowThreads::for_rows(matrices * queries, keys);
        let parameters = parameters! {
            group: Group = self.group,
            scores: Pointer = scores.wide.data.view(),
            gradients: Pointer = gradients.as_ref().map(|gradients| gradients.wide.data.view()),
            weights: Floats = scores.result().data,
            score_gradients: Floats = gradients.map_or(Floats::ABSENT, |gradients| gradients.result().data.into()),
            mask: Mask = inputs.dropout,
            bias: Bias = inputs.bias.map(Bias::from).unwrap_or_default(),
            score_scale: f32 = inputs.heads.scale,
            threads: RowThreads,
        };
        // SAFETY: the scores have the group's shape. By the check each query has a dropout key, and
        // the bias covers the scores.
        unsafe { self.gpu.launch(EntryPoint::attention_softmax, grid, &parameters) }
    }

    fn add_bias_gradient(
        &self,
        (bias, score_scale): (ScoreBias<'_>, f32),
        gradients: &Scores<'_>,
        out: &mut ViewMut<'_>,
    ) -> Result<()> {
        let [matrices, queries, keys, _] = self.group.shape();
        let parameters = parameters! {
            group: Group = self.group,
            score_gradients: Floats = gradients.result().data,
            out: Bias = ScoreBias { values: out.view(), ..bias },
            score_scale: f32,
        };
        let grid = Grid::over(matrices * queries * keys);
        // SAFETY: the gradients have the group's shape, and `out` that of the bias.
        unsafe { self.gpu.launch(EntryPoint::attention_bias_gradient, grid, &parameters) }
    }

    /// Attention for one query of each sequence, with no copy of the keys or values.
    fn attend_in_place(
        &self,
        inputs: &AttentionInputs<'_>,
        scores: &mut Scores<'_>,
        out: &mut ViewMut<'_>,
    ) -> Result<()> {
        let [matrices, _, keys, width] = self.group.shape();
        let pointer = Pointer::from(scores.wide.data.view());
        let launch = |kernel, (threads, grid), like_queries: View<'_>, like_keys: View<'_>| {
            let parameters = parameters! {
                group: Group = self.group,
                like_queries: Floats = like_queries,
                like_keys: Floats = like_keys,
                scores: Pointer = pointer,
                threads: RowThreads,
            };
            // SAFETY: the scores have the group's shape, and its rows were checked against the
            // views. The scores and `out` are borrowed exclusively.
            unsafe { self.gpu.launch(kernel, grid, &parameters) }
        };
        let for_each_key = RowThreads::for_rows(matrices * keys, width);
        launch(EntryPoint::cached_scores, for_each_key, inputs.queries, inputs.keys)?;
        self.softmax(inputs, scores, None)?;
        let for_each_quad = RowThreads::for_rows(matrices * quads_in(width), keys);
        launch(EntryPoint::cached_mixture, for_each_quad, out.view(), inputs.values)
    }
}

pub(super) fn attention(gpu: &Gpu, args: Attention<'_>) -> Result<()> {
    let Attention { inputs, mut scratch, mut out } = args;
    let dtype = inputs.queries.dtype();
    for group in groups(&inputs.heads, scratch.view().len()) {
        let ([count, rows, columns, width], space) = (group.shape(), &mut scratch.reborrow());
        if group.reads_in_place() {
            let mut scores = Scores::take(space, DType::F32, [count, rows, columns]);
            for group in group.tiles() {
                Launcher { gpu, group }.attend_in_place(&inputs, &mut scores, &mut out)?;
            }
            continue;
        }
        let [mut tile, mut keys, mut values] =
            [rows, columns, columns].map(|rows| Matrices::take(space, dtype, [count, rows, width]));
        let mut scores = Scores::take(space, dtype, [count, rows, columns]);
        let whole = Launcher { gpu, group };
        whole.pad(Side::Keys, inputs.keys, &mut keys)?;
        whole.pad(Side::Keys, inputs.values, &mut values)?;

        for part in group.tiles().map(|group| Launcher { gpu, group }) {
            part.pad(Side::Queries, inputs.queries, &mut tile)?;
            scores.wide.set(gpu, [tile.read(), keys.read().transpose()], false)?;
            part.softmax(&inputs, &mut scores, None)?;
            tile.set(gpu, [scores.result(), values.read()], false)?;
            part.unpad(Side::Queries, &tile, &mut out)?;
        }
    }
    Ok(())
}

pub(super) fn attention_backward(gpu: &Gpu, mut args: AttentionBackward<'_>) -> Result<()> {
    let (inputs, dtype) = (args.inputs, args.inputs.queries.dtype());
    for group in groups(&inputs.heads, args.scratch.view().len()) {
        let ([count, rows, columns, width], space) = (group.shape(), &mut args.scratch.reborrow());
        let [mut queries, mut upstream, mut keys, mut values] = [rows, rows, columns, columns]
            .map(|rows| Matrices::take(space, dtype, [count, rows, width]));
        let [mut key_sums, mut value_sums] =
            [(); 2].map(|()| Matrices::take(space, DType::F32, [count, columns, width]));
        let [mut scores, mut gradients] =
            [(); 2].map(|()| Scores::take(space, dtype, [count, rows, columns]));
        let whole = Launcher { gpu, group };
        whole.pad(Side::Keys, inputs.keys, &mut keys)?;
        whole.pad(Side::Keys, inputs.values, &mut values)?;

        for (number, part) in group.tiles().map(|group| Launcher { gpu, group }).enumerate() {
            part.pad(Side::Queries, inputs.queries, &mut queries)?;
            part.pad(Side::Queries, args.gradient.view(), &mut upstream)?;
            scores.wide.set(gpu, [queries.read(), keys.read().transpose()], false)?;
            gradients.wide.set(gpu, [upstream.read(), values.read().transpose()], false)?;
            part.softmax(&inputs, &mut scores, Some(&mut gradients))?;
            if let Some((bias, out)) = inputs.bias.zip(args.bias_gradient.as_mut()) {
                part.add_bias_gradient((bias, inputs.heads.scale), &gradients, out)?;
            }
            value_sums.set(gpu, [scores.result().transpose(), upstream.read()], number > 0)?;
            key_sums.set(gpu, [gradients.result().transpose(), queries.read()], number > 0)?;
            upstream.set(gpu, [gradients.result(), keys.read()], false)?;
            part.unpad(Side::Queries, &upstream, &mut args.gradient)?;
        }
        whole.unpad(Side::Keys, &key_sums, &mut args.key_gradient)?;
        whole.unpad(Side::Keys, &value_sums, &mut args.value_gradient)?;
    }
    Ok(())
}
