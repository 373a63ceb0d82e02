//! The table's rows for attention, norms, rotary positions, gates and padding.

use tealight::AttentionOptions;
use tealight::candle_core::{self, D, Tensor as Exact};
use tealight::candle_nn::ops::softmax;
use tealight::prelude::*;

use super::table::Input::*;
use super::table::{Row, op};

const HEADS: usize = 2;
const EPSILON: f32 = 0.25;
const PADDING: [u32; 6] = [0, 0, 1, 1, 0, 1];

pub fn rows() -> Vec<Row> {
    [attentions(), joined_attentions(), norms(), channel_norms(), decoders(), paddings()]
        .into_iter()
        .flatten()
        .collect()
}

/// For `[examples, time, width]`.
fn attention(x: &[Exact], is_causal: bool) -> candle_core::Result<Exact> {
    let ((examples, queries, width), keys) = (x[0].dims3()?, x[1].dim(1)?);
    let heads =
        |x: &Exact| x.reshape((examples, (), HEADS, width / HEADS))?.transpose(1, 2)?.contiguous();
    let is_hidden = |at: usize| is_causal && at % keys + queries > at / keys + keys;
    let mask = (0..queries * keys).map(|at| if is_hidden(at) { f64::NEG_INFINITY } else { 0.0 });
    let mask = Exact::from_iter(mask, x[0].device())?.reshape((queries, keys))?;
    let scores = (heads(&x[0])?.matmul(&heads(&x[1])?.t()?)? / ((width / HEADS) as f64).sqrt())?;
    let mixed = softmax(&scores.broadcast_add(&mask)?, 3)?.matmul(&heads(&x[2])?)?;
    mixed.transpose(1, 2)?.reshape(x[0].shape())
}

fn attentions() -> Vec<Row> {
    let rows = [
        op(
            "attention",
            |x| x[0].attention(&x[1], &x[2], AttentionOptions::new(HEADS)),
            |x| attention(x, false),
        ),
        op(
            "causal attention",
            |x| x[0].attention(&x[1], &x[2], AttentionOptions::new(HEADS).causal()),
            |x| attention(x, true),
        ),
    ];
    let sampled = |row: Row| {
        row.on(&[Floats(&[2, 5, 6]); 3])
            .on(&[Floats(&[1, 3, 2]), Floats(&[1, 19, 2]), Floats(&[1, 19, 2])])
            .refuses(&[Floats(&[2, 5, 3]); 3], "3 features equally among 2 heads")
            .refuses(&[Floats(&[5, 6]); 3], "with_rows")
    };
    rows.map(sampled).into()
}

fn joined_attentions() -> Vec<Row> {
    vec![
        op(
            "self_attention",
            |x| x[0].self_attention(AttentionOptions::new(HEADS).causal()),
            |x| attention(&x[0].chunk(3, 2)?, true),
        )
        .on(&[Floats(&[2, 5, 18])])
        .refuses(&[Floats(&[2, 5, 8])], "8 features equally among 2 heads of queries and 2 each")
        .refuses(&[Floats(&[5, 6])], "with_rows"),
        op(
            "cross_attention",
            |x| x[0].cross_attention(&x[1], AttentionOptions::new(HEADS)),
            |x| attention(&[vec![x[0].clone()], x[1].chunk(2, 2)?].concat(), false),
        )
        .on(&[Floats(&[2, 3, 6]), Floats(&[2, 7, 12])])
        .refuses(&[Floats(&[2, 3, 6]), Floats(&[2, 7, 6])], "each with 2 heads of 3")
        .refuses(&[Floats(&[2, 3, 6]), Floats(&[1, 7, 12])], "2 examples and keys of 1"),
    ]
}

fn layer_norm(input: &Exact, weight: &Exact, bias: &Exact) -> candle_core::Result<Exact> {
    let centred = input.broadcast_sub(&input.mean_keepdim(D::Minus1)?)?;
    let spread = (centred.sqr()?.mean_keepdim(D::Minus1)? + f64::from(EPSILON))?.sqrt()?;
    centred.broadcast_div(&spread)?.broadcast_mul(weight)?.broadcast_add(bias)
}

fn norms() -> Vec<Row> {
    vec![
        op(
            "layer_norm",
            |x| x[0].layer_norm(&x[1], &x[2], EPSILON),
            |x| layer_norm(&x[0], &x[1], &x[2]),
        )
        .on(&[Floats(&[2, 3, 37]), Floats(&[37]), Floats(&[37])])
        .on(&[Floats(&[5]); 3])
        .refuses(&[Floats(&[2, 3]), Floats(&[4]), Floats(&[4])], "4 features")
        .refuses(&[Floats(&[2, 3]), Floats(&[3]), Floats(&[2])], "[3] and [2]")
        .refuses(&[Ids(&[1]), Floats(&[1]), Floats(&[1])], "floats"),
        op(
            "add_layer_norm",
            |x| x[0].add_layer_norm(0.0, &x[1], &x[2], &x[3], EPSILON),
            |x| layer_norm(&(&x[0] + &x[1])?, &x[2], &x[3]),
        )
        .on(&[Floats(&[3, 37]), Floats(&[3, 37]), Floats(&[37]), Floats(&[37])])
        .on(&[Floats(&[2, 3, 5]), Floats(&[2, 3, 5]), Floats(&[5]), Floats(&[5])])
        .refuses(&[Floats(&[2, 3]), Floats(&[3]), Floats(&[3]), Floats(&[3])], "residual [3]"),
    ]
}

/// Normalises each row of `sets`, which `restore` turns into `[examples, channels, positions]`.
fn channel_norm(
    x: &[Exact],
    sets: Exact,
    restore: impl Fn(Exact) -> candle_core::Result<Exact>,
) -> candle_core::Result<Exact> {
    let ones = Exact::ones(1, sets.dtype(), sets.device())?;
    let standard = restore(layer_norm(&sets, &ones, &ones.zeros_like()?)?)?;
    let (weight, bias) = (x[1].unsqueeze(1)?, x[2].unsqueeze(1)?);
    standard.broadcast_mul(&weight)?.broadcast_add(&bias)?.reshape(x[0].shape())
}

fn channel_norms() -> Vec<Row> {
    let batch_norm = op(
        "batch_norm",
        |x| x[0].batch_norm(&x[1], &x[2], EPSILON),
        |x| {
            let (examples, sets) = (x[0].dim(0)?, x[0].transpose(0, 1)?.flatten_from(1)?);
            channel_norm(x, sets, |own| own.reshape((6, examples, ()))?.transpose(0, 1))
        },
    );
    let group_norm = op(
        "group_norm",
        |x| x[0].group_norm(2, &x[1], &x[2], EPSILON),
        |x| {
            let examples = x[0].dim(0)?;
            let sets = x[0].reshape((2 * examples, ()))?;
            channel_norm(x, sets, |own| own.reshape((examples, 6, ())))
        },
    );
    let sampled = |row: Row| {
        row.on(&[Floats(&[2, 6, 3, 5]), Floats(&[6]), Floats(&[6])])
            .on(&[Floats(&[5, 6]), Floats(&[6]), Floats(&[6])])
            .refuses(&[Floats(&[2, 3]), Floats(&[4]), Floats(&[4])], "[examples, 4, ..]")
            .refuses(&[Floats(&[2, 4]), Floats(&[4]), Floats(&[2])], "[4] and [2]")
    };
    [batch_norm, group_norm].map(sampled).into()
}

/// Over the last dimension of `[.., heads × width]`, where the weight is `[width]`.
fn rms_norm(x: &[Exact]) -> candle_core::Result<Exact> {
    let heads = x[0].reshape(((), x[1].elem_count()))?;
    let size = (heads.sqr()?.mean_keepdim(1)? + f64::from(EPSILON))?.sqrt()?;
    heads.broadcast_div(&size)?.broadcast_mul(&x[1])?.reshape(x[0].shape())
}

/// For `[examples, time, heads × 4]` and a base of 100.
fn rotary(input: &Exact) -> candle_core::Result<Exact> {
    let ((examples, time, _), device) = (input.dims3()?, input.device());
    let angles = (0..time).flat_map(|position| [1.0, 0.1].map(|speed| position as f64 * speed));
    let angles = Exact::from_iter(angles, device)?.reshape((time, 1, 2))?;
    let heads = input.reshape((examples, time, (), 4))?;
    let (x, y, sine, cosine) =
        (heads.narrow(3, 0, 2)?, heads.narrow(3, 2, 2)?, angles.sin()?, angles.cos()?);
    let first = (x.broadcast_mul(&cosine)? - y.broadcast_mul(&sine)?)?;
    let second = (y.broadcast_mul(&cosine)? + x.broadcast_mul(&sine)?)?;
    Exact::cat(&[first, second], 3)?.reshape(input.shape())
}

fn decoders() -> Vec<Row> {
    let gates = [
        op("SwiGLU", |x| x[0].gated(Activation::Silu, &x[1]), |x| x[0].silu()? * &x[1]),
        op("GeGLU", |x| x[0].gated(Activation::Gelu, &x[1]), |x| x[0].gelu_erf()? * &x[1]),
        op("tanh GeGLU", |x| x[0].gated(Activation::GeluTanh, &x[1]), |x| x[0].gelu()? * &x[1]),
    ];
    let sampled = |row: Row| {
        row.on(&[Floats(&[3, 19]); 2]).refuses(&[Floats(&[2, 3]), Floats(&[3])], "[2, 3] and [3]")
    };
    let others = [
        op("rms_norm", |x| x[0].rms_norm(&x[1], EPSILON), rms_norm)
            .on(&[Floats(&[2, 3, 37]), Floats(&[37])])
            .refuses(&[Floats(&[2, 8]), Floats(&[4])], "4 features")
            .refuses(&[Ids(&[1]), Floats(&[1])], "floats"),
        op("rms_norm_heads", |x| x[0].rms_norm_heads(&x[1], EPSILON), rms_norm)
            .on(&[Floats(&[2, 15]), Floats(&[5])])
            .refuses(&[Floats(&[2, 7]), Floats(&[4])], "[4] for [2, 7]"),
        op("rotary", |x| x[0].rotary(&RotaryOptions::new(4).base(100.0)), |x| rotary(&x[0]))
            .on(&[Floats(&[2, 5, 12])])
            .refuses(&[Floats(&[5, 4])], "with_rows"),
    ];
    gates.map(sampled).into_iter().chain(others).collect()
}

fn paddings() -> Vec<Row> {
    fn picked(rows: &Exact, indices: &[u32]) -> candle_core::Result<Exact> {
        rows.index_select(&Exact::new(indices, rows.device())?, 0)
    }
    vec![
        op(
            "without_padding",
            |x| x[0].without_padding(&Tensor::ids(PADDING, [2, 3])?),
            |x| picked(&x[0].flatten_to(1)?, &[0, 1, 4]),
        )
        .on(&[Floats(&[2, 3, 5])])
        .refuses(&[Floats(&[3, 2, 5])], "[2, 3, width]"),
        op(
            "with_padding",
            |x| x[0].with_padding(&Tensor::ids(PADDING, [2, 3])?),
            |x| picked(&x[0].pad_with_zeros(0, 0, 1)?, &[0, 1, 3, 3, 2, 3])?.reshape((2, 3, ())),
        )
        .on(&[Sequences(&[2, 1], 5)])
        .refuses(&[Sequences(&[1, 2], 5)], "the mask that packed it"),
    ]
}
