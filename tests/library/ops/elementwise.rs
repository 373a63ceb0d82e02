//! The table's rows for functions, operators, masks, rearrangements and the plainer losses.

use tealight::candle_core::{self, Tensor as Exact};
use tealight::prelude::*;

use super::pytorch;
use super::table::Input::*;
use super::table::{Row, Run, op};

pub fn rows() -> Vec<Row> {
    [functions(), pairs(), shapes(), losses()].into_iter().flatten().collect()
}

/// For the functions that candle lacks.
fn each(x: &Exact, function: fn(f64) -> f64) -> candle_core::Result<Exact> {
    let values = x.flatten_all()?.to_vec1()?.into_iter().map(function);
    Exact::from_iter(values, x.device())?.reshape(x.shape())
}

fn functions() -> Vec<Row> {
    let anywhere = [
        op("sin", |x| x[0].sin(), |x| x[0].sin()),
        op("cos", |x| x[0].cos(), |x| x[0].cos()),
        op("tan", |x| x[0].tan(), |x| each(&x[0], f64::tan)),
        op("square", |x| x[0].square(), |x| x[0].sqr()),
        op("sign", |x| x[0].sign(), |x| x[0].sign()),
        op("erf", |x| x[0].erf(), |x| x[0].erf()),
        op("expm1", |x| x[0].expm1(), |x| each(&x[0], f64::exp_m1)),
        op("log_sigmoid", |x| x[0].log_sigmoid(), |x| (x[0].neg()?.exp()? + 1.0)?.log()?.neg()),
        op("elu", |x| x[0].elu(0.5), |x| x[0].elu(0.5)),
        op("gelu_tanh", |x| x[0].gelu_tanh(), |x| x[0].gelu()),
        op("clamp_min", |x| x[0].clamp_min(0.0), |x| x[0].maximum(0.0)),
        op("clamp_max", |x| x[0].clamp_max(0.0), |x| x[0].minimum(0.0)),
        op("pow of a number", |x| x[0].pow(3), |x| x[0].powf(3.0)),
    ];
    let above_zero = [
        op("rsqrt", |x| x[0].rsqrt(), |x| x[0].sqrt()?.recip()),
        op("reciprocal", |x| x[0].reciprocal(), |x| x[0].recip()),
        op("log1p", |x| x[0].log1p(), |x| each(&x[0], f64::ln_1p)),
        op("log2", |x| x[0].log2(), |x| each(&x[0], f64::log2)),
    ];
    // Few values, so that none lies at a step.
    let with_steps = [
        op("floor", |x| x[0].floor(), |x| x[0].floor()),
        op("ceil", |x| x[0].ceil(), |x| x[0].ceil()),
        op("round", |x| x[0].round(), |x| x[0].round()),
        op("clamp", |x| x[0].clamp(-0.5, 0.5), |x| x[0].clamp(-0.5, 0.5)),
    ];
    let operators = [
        op(
            "operators with numbers",
            |x| ((1.0 - (&x[0] * 2.0)?)? / 3.0)? + 0.5,
            |x| x[0].affine(-2.0 / 3.0, 1.0 / 3.0 + 0.5),
        ),
        op("a number over a tensor", |x| 2.0 / (-(&x[0] - 4.0)?)?, |x| 2.0 / (4.0 - &x[0])?),
    ];
    let anywhere = anywhere.map(|row| row.on(&[Floats(&[3, 37])]));
    let above_zero = above_zero.map(|row| row.on(&[Positive(&[3, 37])]));
    let with_steps = with_steps.map(|row| row.on(&[Floats(&[7])]));
    let functions = anywhere.into_iter().chain(above_zero).chain(with_steps);
    let operators = operators.map(|row| row.on(&[Floats(&[3, 7])]));
    functions.map(|row| row.refuses(&[Ids(&[1])], "floats")).chain(operators).collect()
}

fn choose(mask: &Exact, one: &Exact, other: &Exact) -> candle_core::Result<Exact> {
    let mask = mask.gt(0.5)?.to_dtype(one.dtype())?;
    mask.broadcast_mul(one)?.broadcast_add(&(1.0 - mask)?.broadcast_mul(other)?)
}

fn pairs() -> Vec<Row> {
    let broadcasting = [
        op("maximum", |x| x[0].maximum(&x[1]), |x| x[0].broadcast_maximum(&x[1])),
        op("minimum", |x| x[0].minimum(&x[1]), |x| x[0].broadcast_minimum(&x[1])),
        op("pow", |x| x[0].pow(&x[1]), |x| x[1].broadcast_mul(&x[0].log()?)?.exp()),
    ]
    .map(|row| {
        row.on(&[Positive(&[2, 1, 3]), Floats(&[5, 1])])
            .on(&[Positive(&[7]), Positive(&[7])])
            .refuses(&[Floats(&[2, 3]), Floats(&[2])], "cannot broadcast [2, 3] with [2]")
    });
    let where_cond = op(
        "where_cond",
        |x| x[0].gt(0.5)?.where_cond(&x[1], &x[2]),
        |x| choose(&x[0], &x[1], &x[2]),
    )
    .on(&[Floats(&[3, 5]), Floats(&[2, 1, 5]), Floats(&[3, 1])])
    .refuses(&[Floats(&[1]), Floats(&[2]), Floats(&[3])], "cannot broadcast [2] with [3]");
    let masked_fill = op(
        "masked_fill with a finite number",
        |x| x[0].masked_fill(&x[1].gt(0.5)?, 0.25),
        |x| choose(&x[1], &x[0].ones_like()?.affine(0.25, 0.0)?, &x[0]),
    )
    .on(&[Floats(&[2, 3, 5]), Floats(&[3, 5])])
    .refuses(&[Floats(&[2, 3]), Floats(&[2])], "cannot broadcast [2, 3] with [2]");
    broadcasting.into_iter().chain([where_cond, masked_fill]).collect()
}

fn backwards(parts: Vec<Tensor>) -> Result<Tensor> {
    Tensor::concatenate(&Vec::from_iter(parts.iter().rev()), 1)
}

/// Indices of dimension 1.
fn picked(x: &Exact, places: &[u32]) -> candle_core::Result<Exact> {
    x.index_select(&Exact::new(places, x.device())?, 1)
}

fn masked(x: &Exact, mask: [[f64; 2]; 3]) -> candle_core::Result<Exact> {
    x.broadcast_mul(&Exact::new(&mask, x.device())?)
}

fn shapes() -> Vec<Row> {
    let along_one = [
        op("narrow", |x| x[0].narrow(1, 1, 2), |x| x[0].narrow(1, 1, 2))
            .refuses(&[Floats(&[3, 2])], "1..3 of dimension 1 of [3, 2]"),
        op("squeeze", |x| x[0].narrow(1, 1, 1)?.squeeze(1)?.squeeze(1), |x| x[0].get_on_dim(1, 1)),
        op("flip", |x| x[0].flip(1), |x| picked(&x[0], &[2, 1, 0])),
        op(
            "repeat_interleave",
            |x| x[0].repeat_interleave(2, 1),
            |x| picked(&x[0], &[0, 0, 1, 1, 2, 2]),
        ),
        op("pad", |x| x[0].pad(1, 2, 1, 7.0), |x| (&x[0] - 7.0)?.pad_with_zeros(1, 2, 1)? + 7.0),
        op("split", |x| backwards(x[0].split(2, 1)?), |x| picked(&x[0], &[2, 0, 1])),
        op(
            "split_with_sizes",
            |x| backwards(x[0].split_with_sizes([1, 0, 2], 1)?),
            |x| picked(&x[0], &[1, 2, 0]),
        )
        .refuses(&[Floats(&[2, 4])], "[2, 4] into [1, 0, 2]"),
        op("chunk", |x| backwards(x[0].chunk(2, 1)?), |x| picked(&x[0], &[2, 0, 1])),
        op("unbind", |x| Ok(x[0].unbind(1)?.remove(2)), |x| x[0].get_on_dim(1, 2)),
    ]
    .map(|row| row.refuses(&[Floats(&[3])], "dimension 1 of [3]"));
    let others = [
        op("permute", |x| x[0].permute([2, 0, 1]), |x| x[0].permute((2, 0, 1)))
            .refuses(&[Floats(&[2, 3])], "[2, 3] once, but was given [2, 0, 1]"),
        op("repeat", |x| x[0].repeat([2, 1, 1, 2]), |x| x[0].repeat((2, 1, 1, 2)))
            .refuses(&[Floats(&[1; 5])], "[1, 1, 1, 1, 1], but was given [2, 1, 1, 2]"),
        op(
            "stack",
            |x| Tensor::stack(&[&x[0], &x[x.len() - 1].flip(1)?], 2),
            |x| Exact::stack(&[&x[0], &picked(&x[0], &[2, 1, 0])?], 2),
        )
        .refuses(&[Floats(&[2, 3]), Floats(&[2, 4])], "[2, 3] and [2, 4]"),
        op("tril", |x| x[0].tril(-1), |x| masked(&x[0], [[0., 0.], [1., 0.], [1., 1.]]))
            .refuses(&[Floats(&[3])], "but was given [3]"),
        op("triu", |x| x[0].triu(1), |x| masked(&x[0], [[0., 1.], [0., 0.], [0., 0.]])),
    ];
    along_one.into_iter().chain(others).map(|row| row.on(&[Floats(&[5, 3, 2])])).collect()
}

fn unit_rows(x: &Exact) -> candle_core::Result<Exact> {
    x.broadcast_div(&x.sqr()?.sum_keepdim(1)?.sqrt()?)
}

fn cosines(x: &[Exact]) -> candle_core::Result<Exact> {
    unit_rows(&x[0])?.broadcast_mul(&unit_rows(&x[1])?)?.sum(1)
}

fn huber(error: f64) -> f64 {
    if error < 0.5 { error * error / 2.0 } else { (error - 0.25) / 2.0 }
}

fn losses() -> Vec<Row> {
    let of_errors = [
        op("l1", |x| loss::l1(&x[0], &x[1]), |x| (&x[0] - &x[1])?.abs()?.sum_all()),
        op(
            "huber",
            |x| loss::huber(&x[0], &x[1], 0.5),
            |x| each(&(&x[0] - &x[1])?.abs()?, huber)?.sum_all(),
        ),
        op(
            "kl_div",
            |x| loss::kl_div(&x[0], &x[1]),
            |x| (&x[1] * (x[1].log()? - &x[0])?)?.sum_all(),
        ),
    ]
    .map(|row| {
        row.on(&[Floats(&[3, 5]), Positive(&[3, 5])])
            .refuses(&[Floats(&[3, 5]), Floats(&[5])], "outputs [3, 5] and targets [5]")
    });
    let of_angles = [
        op("normalize", |x| x[0].normalize(1), |x| unit_rows(&x[0]))
            .on(&[Floats(&[3, 5, 2])])
            .refuses(&[Floats(&[3])], "dimension 1 of [3]"),
        op("cosine_similarity", |x| x[0].cosine_similarity(&x[1], 1), cosines)
            .on(&[Floats(&[3, 5]), Floats(&[1, 5])])
            .refuses(&[Floats(&[3, 5]), Floats(&[3])], "[3, 5] with [3]"),
        op(
            "cosine_embedding",
            |x| loss::cosine_embedding(&x[0], &x[1], &x[2].sign()?, 0.25),
            |x| {
                let (alike, apart) = ((1.0 - cosines(x)?)?, (cosines(x)? - 0.25)?.relu()?);
                x[2].gt(0.0)?.where_cond(&alike, &apart)?.sum_all()
            },
        )
        .on(&[Floats(&[7, 3]), Floats(&[7, 3]), Floats(&[7])])
        .refuses(&[Floats(&[2, 3]), Floats(&[2, 3]), Floats(&[3])], "[2] and targets [3]"),
    ];
    of_errors.into_iter().chain(of_angles).collect()
}

/// The ops that have no gradient, or whose results are not finite.
const OTHERS: &[(&str, Run)] = &[
    ("clamp with crossed bounds", |x| x[0].clamp(1.0, -1.0)),
    ("masked_fill", |x| x[0].masked_fill(&x[1], f32::NEG_INFINITY)),
    ("isnan", |x| x[0].isnan()),
    ("isinf", |x| x[0].isinf()),
    ("isfinite", |x| x[0].isfinite()),
    ("gt a number", |x| x[0].gt(0.3)),
    ("eq", |x| x[0].eq(&x[1])),
    ("ne", |x| x[0].ne(&x[1])),
    ("lt", |x| x[0].lt(&x[1])),
    ("le", |x| x[0].le(&x[1])),
    ("gt", |x| x[0].gt(&x[1])),
    ("ge", |x| x[0].ge(&x[1])),
    ("logical_not", |x| x[0].logical_not()),
    ("logical_and", |x| x[0].logical_and(&x[1])),
    ("logical_or", |x| x[0].logical_or(&x[1])),
    ("logical_xor", |x| x[0].logical_xor(&x[1])),
    ("operators on ids", |x| ((&x[0] + &x[1])? * 2 - &x[1])? + 1),
    ("ids over a number", |x| &x[0] / 4.0),
    ("where_cond of ids", |x| x[1].where_cond(&x[0], 9)),
    ("masked_fill of ids", |x| x[0].masked_fill(&x[1].eq(0)?, tealight::IGNORED_LABEL)),
    ("maximum of ids", |x| x[0].maximum(&x[1])),
    ("transpose", |x| x[0].transpose(0, 1)),
    ("zeros_like", |x| x[0].zeros_like()),
    ("ones_like", |x| x[0].ones_like()),
    ("full_like", |x| x[0].full_like(3.0)),
    ("float", |x| x[0].float()),
    ("long", |x| x[0].long()),
    ("one_hot", |x| x[0].one_hot(4)),
    ("arange", |_| Tensor::arange(2..7)),
    ("arange_step", |_| Tensor::arange_step(1.0, -0.6, -0.25, Device::cpu())),
    ("linspace", |_| Tensor::linspace(1e-4, 0.02, 7, Device::cpu())),
    ("linspace of one", |_| Tensor::linspace(3.0, 5.0, 1, Device::cpu())),
    ("eye", |_| Tensor::eye(3, Device::cpu())),
    ("zeros", |_| Tensor::zeros([2, 0], Device::cpu())),
    ("ones", |_| Tensor::ones([2, 3], Device::cpu())),
];

#[test]
fn ties_nan_infinities_and_empty_tensors_give_what_pytorch_gives() {
    let rows = rows().into_iter().map(|row| (row.name, row.run));
    let rows = rows.filter(|(name, _)| *name != "masked_fill with a finite number");
    pytorch::compare("elementwise", rows.chain(OTHERS.iter().copied()));
}
