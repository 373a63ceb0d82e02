//! Every differentiable op, with its sample inputs, its reference and its refusals.
//!
//! A reference is candle's own arithmetic in float64, which shares no code with tealight's kernels.

use Input::*;
use tealight::candle_core::{self, Tensor as Exact};
use tealight::candle_nn::ops::{log_softmax, softmax};
use tealight::prelude::*;
use tealight::{CrossEntropyOptions, DType, IGNORED_LABEL, loss};

use super::{elementwise, images, indexing, transformer};

#[derive(Clone, Copy)]
pub enum Input {
    Floats(&'static [usize]),
    Positive(&'static [usize]),
    /// Lengths and a width.
    Sequences(&'static [usize], usize),
    Ids(&'static [u32]),
}

pub type Run = fn(&[Tensor]) -> Result<Tensor>;
type Reference = fn(&[Exact]) -> candle_core::Result<Exact>;

pub struct Row {
    pub name: &'static str,
    pub run: Run,
    pub reference: Reference,
    pub samples: Vec<Vec<Input>>,
    /// Invalid inputs, each with a part of the expected error message.
    pub refusals: Vec<(Vec<Input>, &'static str)>,
}

pub fn op(name: &'static str, run: Run, reference: Reference) -> Row {
    Row { name, run, reference, samples: Vec::new(), refusals: Vec::new() }
}

impl Row {
    pub fn on(mut self, inputs: &[Input]) -> Self {
        self.samples.push(inputs.into());
        self
    }

    pub fn refuses(mut self, inputs: &[Input], reason: &'static str) -> Self {
        self.refusals.push((inputs.into(), reason));
        self
    }
}

pub fn rows() -> Vec<Row> {
    [functions(), arithmetic(), products(), reductions(), shapes(), losses(), transformer::rows()]
        .into_iter()
        .chain([elementwise::rows(), indexing::rows(), images::rows()])
        .flatten()
        .collect()
}

fn sigmoid(x: &Exact) -> candle_core::Result<Exact> {
    (x.neg()?.exp()? + 1.0)?.recip()
}

fn softplus(x: &Exact) -> candle_core::Result<Exact> {
    (x.exp()? + 1.0)?.log()
}

fn functions() -> Vec<Row> {
    let anywhere = [
        op("affine", |x| x[0].affine(-1.5, 0.25), |x| x[0].affine(-1.5, 0.25)),
        op("scale", |x| x[0].scale(3.0), |x| &x[0] * 3.0),
        op("neg", |x| x[0].neg(), |x| x[0].neg()),
        op("relu", |x| x[0].relu(), |x| x[0].relu()),
        op("leaky_relu", |x| x[0].leaky_relu(0.25), |x| x[0].maximum(&(&x[0] * 0.25)?)),
        op("sigmoid", |x| x[0].sigmoid(), |x| sigmoid(&x[0])),
        op("tanh", |x| x[0].tanh(), |x| x[0].tanh()),
        op("gelu", |x| x[0].gelu(), |x| x[0].gelu_erf()),
        op("silu", |x| x[0].silu(), |x| x[0].silu()),
        op("softplus", |x| x[0].softplus(), |x| softplus(&x[0])),
        op("exp", |x| x[0].exp(), |x| x[0].exp()),
        op("abs", |x| x[0].abs(), |x| x[0].abs()),
        op("to_dtype", |x| x[0].to_dtype(DType::F32), |x| Ok(x[0].clone())),
    ];
    let above_zero = [
        op("log", |x| x[0].log(), |x| x[0].log()),
        op("sqrt", |x| x[0].sqrt(), |x| x[0].sqrt()),
        op("powf", |x| x[0].powf(-1.5), |x| x[0].powf(-1.5)),
    ];
    let anywhere = anywhere.map(|row| row.on(&[Floats(&[3, 37])]).on(&[Floats(&[])]));
    let above_zero = above_zero.map(|row| row.on(&[Positive(&[3, 37])]));
    anywhere.into_iter().chain(above_zero).map(|row| row.refuses(&[Ids(&[1])], "floats")).collect()
}

fn arithmetic() -> Vec<Row> {
    let broadcasting = |row: Row| {
        row.on(&[Floats(&[3, 19]), Positive(&[3, 19])])
            .on(&[Floats(&[2, 1, 5]), Positive(&[3, 1])])
            .on(&[Floats(&[7]), Positive(&[2, 3, 7])])
            .on(&[Floats(&[4, 3]), Positive(&[])])
            .refuses(&[Floats(&[2, 3]), Floats(&[2])], "cannot broadcast [2, 3] with [2]")
            .refuses(&[Floats(&[2]), Ids(&[1, 2])], "floats")
    };
    let rows = [
        op("add", |x| x[0].add(&x[1]), |x| x[0].broadcast_add(&x[1])),
        op("sub", |x| x[0].sub(&x[1]), |x| x[0].broadcast_sub(&x[1])),
        op("mul", |x| x[0].mul(&x[1]), |x| x[0].broadcast_mul(&x[1])),
        op("div", |x| x[0].div(&x[1]), |x| x[0].broadcast_div(&x[1])),
    ];
    rows.map(broadcasting).into()
}

fn linear(x: &[Exact]) -> candle_core::Result<Exact> {
    x[0].broadcast_matmul(&x[1].t()?)?.broadcast_add(&x[2])
}

fn products() -> Vec<Row> {
    let with_weights = |row: Row| {
        row.on(&[Floats(&[5, 3]), Floats(&[19, 3]), Floats(&[19])])
            .on(&[Floats(&[2, 3, 7]), Floats(&[1, 7]), Floats(&[1])])
            .refuses(&[Floats(&[5, 4]), Floats(&[2, 3]), Floats(&[2])], "3")
            .refuses(&[Floats(&[5, 3]), Floats(&[2, 3]), Floats(&[3])], "bias [outputs]")
    };
    let linears = [
        op("linear", |x| x[0].linear(&x[1], Some(&x[2]), None), linear),
        op(
            "linear with tanh",
            |x| x[0].linear(&x[1], Some(&x[2]), Some(Activation::Tanh)),
            |x| linear(x)?.tanh(),
        ),
        op(
            "linear with gelu",
            |x| x[0].linear(&x[1], Some(&x[2]), Some(Activation::Gelu)),
            |x| linear(x)?.gelu_erf(),
        ),
        op("logits", |x| x[0].logits(&x[1], Some(&x[2])), linear),
    ];
    let matmul = op("matmul", |x| x[0].matmul(&x[1]), |x| x[0].broadcast_matmul(&x[1]))
        .on(&[Floats(&[7, 33]), Floats(&[33, 5])])
        .on(&[Floats(&[2, 3, 1]), Floats(&[1, 17])])
        .on(&[Floats(&[2, 3, 4, 5]), Floats(&[2, 3, 5, 3])])
        .refuses(&[Floats(&[2, 3]), Floats(&[2, 3])], "[2, 3] and [2, 3]")
        .refuses(&[Floats(&[2, 2, 3]), Floats(&[3, 3, 2])], "[2, 2, 3] and [3, 3, 2]");
    linears.map(with_weights).into_iter().chain([matmul]).collect()
}

const LENGTHS: [usize; 4] = [3, 0, 1, 4];

fn pooled(x: &Exact, divisor: fn(usize) -> f64) -> candle_core::Result<Exact> {
    let part = |index: usize| match LENGTHS[index] {
        0 => x.get(0)?.zeros_like(),
        length => x.narrow(0, LENGTHS[..index].iter().sum(), length)?.sum(0)? / divisor(length),
    };
    Exact::stack(&(0..LENGTHS.len()).map(part).collect::<candle_core::Result<Vec<_>>>()?, 0)
}

fn each_sequence(
    x: &Exact,
    of: fn(Exact) -> candle_core::Result<Exact>,
) -> candle_core::Result<Exact> {
    let part = |index: usize| of(x.narrow(0, LENGTHS[..index].iter().sum(), LENGTHS[index])?);
    let parts = (0..LENGTHS.len()).map(part).collect::<candle_core::Result<Vec<_>>>()?;
    Exact::cat(&Vec::from_iter(parts.iter().filter(|part| part.elem_count() > 0)), 0)
}

fn largest_row(rows: Exact) -> candle_core::Result<Exact> {
    match rows.dims2()? {
        (0, width) => Exact::zeros((1, width), rows.dtype(), rows.device()),
        _ => rows.max_keepdim(0),
    }
}

fn shares(rows: Exact) -> candle_core::Result<Exact> {
    if rows.elem_count() == 0 { Ok(rows) } else { softmax(&rows, 0) }
}

fn reductions() -> Vec<Row> {
    let over_one = [
        op("sum", |x| x[0].sum(1), |x| x[0].sum(1)),
        op("mean", |x| x[0].mean(1), |x| x[0].mean(1)),
        op("max", |x| x[0].max(1), |x| x[0].max(1)),
        op("softmax", |x| x[0].softmax(1), |x| softmax(&x[0], 1)),
        op("log_softmax", |x| x[0].log_softmax(1), |x| log_softmax(&x[0], 1)),
    ]
    .map(|row| {
        row.on(&[Floats(&[3, 7])])
            .on(&[Floats(&[2, 3, 5])])
            .refuses(&[Floats(&[3])], "dimension 1 of [3]")
    });
    let over_all = [
        op("sum_all", |x| x[0].sum_all(), |x| x[0].sum_all()),
        op("mean_all", |x| x[0].mean_all(), |x| x[0].mean_all()),
    ]
    .map(|row| row.on(&[Positive(&[3, 5, 7])]).refuses(&[Ids(&[1])], "floats"));
    let over_sequences = [
        op("sum_sequences", |x| x[0].sum_sequences(), |x| pooled(&x[0], |_| 1.0)),
        op("max_sequences", |x| x[0].max_sequences(), |x| each_sequence(&x[0], largest_row)),
        op("softmax_sequences", |x| x[0].softmax_sequences(), |x| each_sequence(&x[0], shares)),
        op("mean_sequences", |x| x[0].mean_sequences(), |x| pooled(&x[0], |length| length as f64)),
    ]
    .map(|row| row.on(&[Sequences(&LENGTHS, 5)]).refuses(&[Floats(&[3, 5])], "with_rows"));
    let repeated = op(
        "repeat_over_sequences",
        |x| x[0].repeat_over_sequences(&x[1])?.add(&x[1]),
        |x| {
            x[0].index_select(&Exact::new(&[0u32, 0, 0, 2, 3, 3, 3, 3], x[0].device())?, 0)? + &x[1]
        },
    )
    .on(&[Floats(&[4, 5]), Sequences(&LENGTHS, 5)])
    .refuses(&[Floats(&[5, 5]), Sequences(&LENGTHS, 5)], "each of the 4 sequences")
    .refuses(&[Floats(&[3, 5]), Floats(&[3, 5])], "with_rows");
    over_one.into_iter().chain(over_all).chain(over_sequences).chain([repeated]).collect()
}

fn shapes() -> Vec<Row> {
    let picking = |row: Row| {
        row.on(&[Floats(&[6, 19]), Ids(&[5, 0, 5, 2, 5])])
            .refuses(&[Floats(&[6, 3]), Ids(&[6])], "found the id 6")
            .refuses(&[Floats(&[6, 3]), Floats(&[2])], "integer ids")
    };
    vec![
        op("reshape", |x| x[0].reshape([5, 6]), |x| x[0].reshape((5, 6)))
            .on(&[Floats(&[2, 3, 5])])
            .refuses(&[Floats(&[7])], "[5, 6] of [7]"),
        op("flatten", |x| x[0].flatten(), |x| x[0].flatten_from(1))
            .on(&[Floats(&[2, 3, 5])])
            .refuses(&[Floats(&[])], "dimension 0"),
        op("unsqueeze", |x| x[0].unsqueeze(2), |x| x[0].unsqueeze(2))
            .on(&[Floats(&[2, 3])])
            .refuses(&[Floats(&[7])], "dimension 2"),
        op("transpose", |x| x[0].transpose(0, 2), |x| x[0].transpose(0, 2))
            .on(&[Floats(&[2, 3, 5, 3])])
            .refuses(&[Floats(&[2, 3])], "dimension 2"),
        op("broadcast_to", |x| x[0].broadcast_to([2, 3, 5]), |x| x[0].broadcast_as((2, 3, 5)))
            .on(&[Floats(&[3, 1])])
            .on(&[Floats(&[2, 1, 5])])
            .refuses(&[Floats(&[3])], "cannot stretch"),
        op("slice", |x| x[0].slice(1, 2..5), |x| x[0].narrow(1, 2, 3))
            .on(&[Floats(&[3, 7, 2])])
            .on(&[Floats(&[1, 5])])
            .refuses(&[Floats(&[3, 4])], "2..5"),
        op("concatenate", |x| Tensor::concatenate(&Vec::from_iter(x), 1), |x| Exact::cat(x, 1))
            .on(&[Floats(&[3, 1, 2]), Floats(&[3, 4, 2]), Floats(&[3, 2, 2])])
            .refuses(&[Floats(&[3, 1]), Floats(&[2, 1])], "cannot join")
            .refuses(&[], "no tensors"),
        picking(op("look_up", |x| x[0].look_up(&x[1]), |x| x[0].index_select(&x[1], 0))),
        picking(op("select_rows", |x| x[0].select_rows(&x[1]), |x| x[0].index_select(&x[1], 0))),
    ]
}

const CLASS_WEIGHTS: [f32; 3] = [2.0, 4.0, 6.0];

fn cross_entropy(logits: &Exact, labels: &Exact, weights: &[f32]) -> candle_core::Result<Exact> {
    let rows = log_softmax(logits, 1)?.to_vec2::<f64>()?.into_iter().zip(labels.to_vec1::<u32>()?);
    let losses = rows.filter(|&(_, label)| label != IGNORED_LABEL).map(|(row, label)| {
        -row[label as usize] * f64::from(*weights.get(label as usize).unwrap_or(&1.0))
    });
    Exact::new(losses.sum::<f64>(), logits.device())
}

fn losses() -> Vec<Row> {
    vec![
        op("cross_entropy", |x| x[0].cross_entropy(&x[1]), |x| cross_entropy(&x[0], &x[1], &[]))
            .on(&[Floats(&[4, 37]), Ids(&[36, IGNORED_LABEL, 0, 7])])
            .refuses(&[Floats(&[2, 3]), Ids(&[0, 3])], "found the label 3")
            .refuses(&[Floats(&[2, 3]), Ids(&[0])], "one label for each row"),
        op(
            "cross_entropy of a head, with class weights",
            |x| {
                Ok(x[0]
                    .logits(&x[1], Some(&x[2]))?
                    .classify(&x[3], CrossEntropyOptions::new().class_weights(&CLASS_WEIGHTS[..]))?
                    .loss)
            },
            |x| cross_entropy(&linear(x)?, &x[3], &CLASS_WEIGHTS),
        )
        .on(&[Floats(&[5, 7]), Floats(&[3, 7]), Floats(&[3]), Ids(&[2, 0, IGNORED_LABEL, 1, 2])])
        .refuses(
            &[Floats(&[1, 7]), Floats(&[4, 7]), Floats(&[4]), Ids(&[2])],
            "3 class weights for 4",
        ),
        op(
            "squared_error",
            |x| loss::squared_error(&x[0], &x[1]),
            |x| (x[0].flatten_all()? - &x[1])?.sqr()?.sum_all(),
        )
        .on(&[Floats(&[7, 1]), Floats(&[7])])
        .refuses(&[Floats(&[7, 2]), Floats(&[7])], "one target for each output"),
        op(
            "binary_cross_entropy",
            |x| loss::binary_cross_entropy(&x[0], &x[1].sigmoid()?, Some(&x[2])),
            |x| {
                let (yes, wanted) = (sigmoid(&x[0])?, sigmoid(&x[1])?);
                let likelihood =
                    ((&wanted * yes.log()?)? + ((1.0 - wanted)? * (1.0 - yes)?.log()?)?)?;
                (likelihood * &x[2])?.sum_all()?.neg()
            },
        )
        .on(&[Floats(&[5, 3]), Floats(&[5, 3]), Positive(&[5, 3])])
        .refuses(
            &[Floats(&[5, 3]), Floats(&[3, 5]), Positive(&[5, 3])],
            "one target for each output",
        ),
    ]
}
