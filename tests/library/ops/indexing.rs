//! Statistics, sorting and indexing: their rows of the table, and PyTorch's numbers.

use tealight::GradientCheck;
use tealight::candle_core::{self, Tensor as Exact};
use tealight::prelude::*;

use super::pytorch::compare;
use super::table::Input::*;
use super::table::{Row, Run, op};
use crate::support::{assert_refused, devices, random, sequences};

pub fn rows() -> Vec<Row> {
    statistics().into_iter().chain(sorting()).chain(indexing()).collect()
}

fn variance(x: &Exact, dimension: usize, correction: usize) -> candle_core::Result<Exact> {
    let squares = x.broadcast_sub(&x.mean_keepdim(dimension)?)?.sqr()?.sum(dimension)?;
    squares / (x.dim(dimension)? - correction) as f64
}

fn along_one(row: Row) -> Row {
    row.on(&[Floats(&[3, 5])])
        .on(&[Floats(&[2, 3, 2])])
        .refuses(&[Floats(&[3])], "dimension 1 of [3]")
}

fn statistics() -> Vec<Row> {
    let over_one = [
        op("min", |x| x[0].min(1), |x| x[0].min(1)).refuses(&[Floats(&[3, 0])], "min has nothing"),
        op("var", |x| x[0].var(1, 1), |x| variance(&x[0], 1, 1)),
        op("std", |x| x[0].std(1, 0), |x| variance(&x[0], 1, 0)?.sqrt()),
        op("norm", |x| x[0].norm(1), |x| x[0].sqr()?.sum(1)?.sqrt()),
        op("logsumexp", |x| x[0].logsumexp(1), |x| x[0].exp()?.sum(1)?.log()),
        op(
            "cumsum",
            |x| x[0].cumsum(1),
            |x| {
                let sums = (1..=x[0].dim(1)?).map(|count| x[0].narrow(1, 0, count)?.sum(1));
                Exact::stack(&sums.collect::<candle_core::Result<Vec<_>>>()?, 1)
            },
        ),
        op("sum_keepdim", |x| x[0].sum_keepdim(1), |x| x[0].sum_keepdim(1)),
    ];
    let over_all = [
        op("max_all", |x| x[0].max_all(), |x| x[0].max_all()),
        op("min_all", |x| x[0].min_all(), |x| x[0].min_all()),
        op("var_all", |x| x[0].var_all(0), |x| variance(&x[0].flatten_all()?, 0, 0)),
        op("std_all", |x| x[0].std_all(1), |x| variance(&x[0].flatten_all()?, 0, 1)?.sqrt()),
        op("norm_all", |x| x[0].norm_all(), |x| x[0].sqr()?.sum_all()?.sqrt()),
        op("logsumexp_all", |x| x[0].logsumexp_all(), |x| x[0].exp()?.sum_all()?.log()),
    ];
    let over_all = over_all.map(|row| row.on(&[Floats(&[3, 5])]).refuses(&[Ids(&[1])], "floats"));
    over_one.map(along_one).into_iter().chain(over_all).collect()
}

fn sorted(x: &Exact, rising: bool) -> candle_core::Result<Exact> {
    x.transpose(1, x.rank() - 1)?.contiguous()?.sort_last_dim(rising)?.0.transpose(1, x.rank() - 1)
}

/// An op that gives ids is checked by the values that they name.
fn sorting() -> Vec<Row> {
    let rows = [
        op("argmax", |x| x[0].gather(1, &x[0].argmax_keepdim(1)?), |x| x[0].max_keepdim(1))
            .refuses(&[Floats(&[3, 0])], "argmax has nothing"),
        op("argmin", |x| x[0].gather(1, &x[0].argmin_keepdim(1)?), |x| x[0].min_keepdim(1)),
        op("topk", |x| Ok(x[0].topk(2, 1)?.0), |x| sorted(&x[0], false)?.narrow(1, 0, 2))
            .refuses(&[Floats(&[3, 1])], "topk cannot take 2 from dimension 1 of [3, 1]"),
        op("sort", |x| Ok(x[0].sort(1, false)?.0), |x| sorted(&x[0], true)),
        op("argsort", |x| x[0].gather(1, &x[0].argsort(1, true)?), |x| sorted(&x[0], false)),
    ];
    rows.map(along_one).into()
}

fn indexing() -> Vec<Row> {
    const GRID: &[u32] = &[4, 0, 4, 1, 2, 2];
    const PAST_THE_END: &[u32] = &[4, 0, 5, 1, 2, 2];
    let add_along_one = |x: &[Exact]| x[0].index_add(&x[1], &x[2], 1);
    vec![
        op(
            "index_select of rows",
            |x| x[0].index_select(0, &x[1]),
            |x| x[0].index_select(&x[1], 0),
        )
        .on(&[Floats(&[5, 19]), Ids(GRID)])
        .on(&[Floats(&[5]), Ids(GRID)])
        .refuses(&[Floats(&[5, 3]), Floats(&[2])], "integer ids"),
        op("index_select", |x| x[0].index_select(2, &x[1]), |x| x[0].index_select(&x[1], 2))
            .on(&[Floats(&[2, 3, 5, 3]), Ids(GRID)])
            .refuses(&[Floats(&[2, 5]), Ids(GRID)], "dimension 2 of [2, 5]")
            .refuses(
                &[Floats(&[2, 3, 5]), Ids(PAST_THE_END)],
                "index_select found 5 among the indices [6], but dimension 2 of [2, 3, 5]",
            ),
        op("index_add", |x| x[0].index_add(1, &x[1], &x[2]), add_along_one)
            .on(&[Floats(&[2, 5, 3]), Ids(GRID), Floats(&[2, 6, 3])])
            .refuses(&[Floats(&[2, 5]), Ids(GRID), Floats(&[2, 5])], "takes a source [2, 6]")
            .refuses(&[Floats(&[2, 5]), Ids(PAST_THE_END), Floats(&[2, 6])], "index_add found 5"),
        op(
            "gather",
            |x| x[0].gather(1, &x[1].reshape([2, 3])?),
            |x| x[0].gather(&x[1].reshape((2, 3))?, 1),
        )
        .on(&[Floats(&[2, 5]), Ids(GRID)])
        .refuses(&[Floats(&[1, 5]), Ids(GRID)], "indices [2, 3] on [1, 5]")
        .refuses(&[Floats(&[2, 5, 1]), Ids(GRID)], "indices [2, 3] on [2, 5, 1]")
        .refuses(
            &[Floats(&[2, 5]), Ids(PAST_THE_END)],
            "gather found 5 among the indices [2, 3], but dimension 1 of [2, 5]",
        ),
        op(
            "scatter_add",
            |x| x[0].scatter_add(0, &x[1].reshape([3, 2])?, &x[2]),
            |x| x[0].scatter_add(&x[1].reshape((3, 2))?, &x[2], 0),
        )
        .on(&[Floats(&[5, 2]), Ids(GRID), Floats(&[3, 2])])
        .refuses(&[Floats(&[5, 2]), Ids(GRID), Floats(&[2, 2])], "[3, 2], but was given [2, 2]")
        .refuses(&[Floats(&[5, 2]), Ids(PAST_THE_END), Floats(&[3, 2])], "scatter_add found 5"),
    ]
}

#[test]
fn ties_nan_infinities_and_empty_tensors_give_pytorchs_numbers() {
    let ops: [(&str, Run); _] = [
        ("min", |x| x[0].min(1)),
        ("var", |x| x[0].var(1, 1)),
        ("std", |x| x[0].std(1, 0)),
        ("norm", |x| x[0].norm(1)),
        ("logsumexp", |x| x[0].logsumexp(1)),
        ("cumsum", |x| x[0].cumsum(1)),
        ("mean_keepdim", |x| x[0].mean_keepdim(1)),
        ("max_keepdim", |x| x[0].max_keepdim(1)),
        ("min_keepdim", |x| x[0].min_keepdim(0)),
        ("var_keepdim", |x| x[0].var_keepdim(0, 0)),
        ("std_keepdim", |x| x[0].std_keepdim(1, 1)),
        ("norm_keepdim", |x| x[0].norm_keepdim(0)),
        ("logsumexp_keepdim", |x| x[0].logsumexp_keepdim(0)),
        ("argmax_all", |x| x[0].argmax_all()),
        ("argmin_all", |x| x[0].argmin_all()),
        ("argmax", |x| x[0].argmax(1)),
        ("argmin", |x| x[0].argmin(1)),
        ("topk", |x| Ok(x[0].topk(2, 1)?.0)),
        ("topk's indices", |x| Ok(x[0].topk(2, 1)?.1)),
        ("sort", |x| Ok(x[0].sort(1, false)?.0)),
        ("argsort", |x| x[0].argsort(1, true)),
        ("nonzero", |x| x[0].nonzero()),
        ("index_select", |x| x[0].index_select(1, &x[1])),
        ("index_add", |x| x[0].index_add(1, &x[1], &x[2])),
        ("gather", |x| x[0].gather(1, &x[1])),
        ("scatter_add", |x| x[0].scatter_add(1, &x[1], &x[2])),
        ("scatter_add from a larger source", |x| x[0].scatter_add(1, &x[1], &x[2])),
    ];
    compare("indexing", ops);
}

#[test]
fn a_sort_that_is_too_long_for_a_card_is_the_same() -> Result<()> {
    let values = random(&[70], 3);
    let mut expected = values.to_vec()?;
    expected.sort_by(f32::total_cmp);
    for device in devices() {
        let (found, _) = values.to_device(device)?.sort(0, false)?;
        assert_eq!((found.to_vec()?, found.device()), (expected.clone(), device));
    }
    Ok(())
}

#[test]
fn routing_to_experts_has_the_right_gradients_when_one_gets_no_rows() -> Result<()> {
    let mixture = |inputs: &[Tensor]| {
        let [x, scores, experts] = inputs else { unreachable!() };
        let (scores, chosen) = scores.topk(2, 1)?;
        let (gates, mut output) = (scores.softmax(1)?, x.zeros_like()?);
        for (id, expert) in (0u32..).zip(experts.unbind(0)?) {
            let [rows, slots] = chosen.eq(id)?.nonzero_tuple()?;
            let gate = gates.index_select(0, &rows)?.gather(1, &slots.unsqueeze(1)?)?;
            let answer = x.index_select(0, &rows)?.linear(&expert, None, None)?;
            output = output.index_add(0, &rows, &answer.mul(&gate)?)?;
        }
        Ok(output)
    };
    let scores = Tensor::new([0.9, 0.1, 0.5, -1.0, 0.2, 0.7, 0.4, -1.0], [2, 4])?;
    let inputs = [random(&[2, 3], 0), scores, random(&[4, 3, 3], 1)];
    devices().into_iter().try_for_each(|device| {
        let moved: Result<Vec<_>> = inputs.iter().map(|own| own.to_device(device)).collect();
        GradientCheck::new().samples(8).run(&moved?, mixture)
    })
}

#[test]
fn a_parameter_is_selected_from_like_any_tensor() -> Result<()> {
    let table = Parameter::new([4, 3], Initializer::Normal(0.0, 1.0));
    let index = Tensor::ids([2, 0, 2], [3])?;
    let select = |_: &[Tensor]| table.tensor().index_select(0, &index);
    assert_eq!(select(&[])?.to_vec()?[..3], table.tensor().to_vec()?[6..9]);
    assert_eq!(table.tensor().index_select(0, &Tensor::ids([], [0])?)?.shape(), [0, 3]);
    GradientCheck::new().parameters([table.clone()]).run(&[], select)
}

#[test]
fn what_a_mask_finds_knows_its_examples() -> Result<()> {
    let mask = Tensor::ids([1, 0, 0, 0, 0, 0, 1, 1], [4, 2])?;
    let [rows, columns] = mask.with_rows(Rows::sequences([1, 2, 1])?)?.nonzero_tuple()?;
    assert_eq!((rows.to_ids()?, columns.to_ids()?), (vec![0, 3, 3], vec![0, 0, 1]));
    assert_eq!(rows.rows(), Some(&Rows::sequences([1, 0, 2])?));
    assert_refused(rows.nonzero_tuple::<2>(), &["2 dimensions of [3]"]);
    Ok(())
}

#[test]
fn an_offset_id_stays_inside_its_own_example() -> Result<()> {
    let nodes = sequences(&[2, 0, 3], 4, 0);
    let edges = |ids: [u32; 4], lengths: &[usize]| {
        Tensor::ids(ids, [2, 2])?.with_rows(Rows::sequences(lengths.to_vec())?)?.offset_into(&nodes)
    };
    assert_eq!(edges([0, 1, 2, 0], &[1, 0, 1])?.to_ids()?, [0, 1, 4, 2]);
    let words = ["offset_into found 2 among the ids [2, 2]", "example 0", "[5, 4]"];
    assert_refused(edges([0, 2, 2, 0], &[1, 0, 1]), &words);
    assert_refused(edges([0; 4], &[1, 1]), &["examples 0..2", "0..3"]);
    Ok(())
}
