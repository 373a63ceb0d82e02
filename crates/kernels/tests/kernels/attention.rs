use std::iter::{repeat, zip};

use tealight_kernels::DType::{self, *};
use tealight_kernels::{
    Attention, AttentionBackward, AttentionInputs, DropoutMask, Heads, Result, random_bits,
};

use crate::contracts::assert_refused;
use crate::support::*;

const THRESHOLD: u32 = u32::MAX / 5;
const SCALE: f32 = 1.25;

#[derive(Clone, Copy, Debug)]
struct Case<'a> {
    /// Each sequence's numbers of queries and of keys.
    lengths: &'a [[u32; 2]],
    heads: usize,
    width: usize,
    dtype: DType,
    is_causal: bool,
    drops: bool,
    has_least_scratch: bool,
    /// Added to the queries and taken from the keys, which pushes all scores far below zero.
    shift: f64,
}

const PLAIN: Case<'_> = Case {
    lengths: &[[5, 5], [1, 1], [19, 19]],
    heads: 3,
    width: 5,
    dtype: F32,
    is_causal: false,
    drops: false,
    has_least_scratch: false,
    shift: 0.0,
};

/// Sums of terms, and the sums of their sizes, which bound what rounding can do.
struct Sums {
    values: Vec<f64>,
    sizes: Vec<f64>,
}

impl Sums {
    fn add(&mut self, start: usize, factor: f64, size: f64, row: &[f64]) {
        for (at, element) in zip(start.., row) {
            self.values[at] += factor * element;
            self.sizes[at] += size * element.abs();
        }
    }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    zip(left, right).map(|(x, y)| x * y).sum()
}

/// The output, and the gradients of the queries, the keys and the values.
fn reference(heads: Heads<'_>, mask: Option<&[u32]>, inputs: &[Vec<f64>; 4]) -> [Sums; 4] {
    let [queries, keys, values, outer] = inputs;
    let [mut out, mut for_queries, mut for_keys, mut for_values] = [queries, queries, keys, keys]
        .map(|like| Sums { values: vec![0.0; like.len()], sizes: vec![0.0; like.len()] });
    let (width, scale) = (heads.width, (heads.width as f64).powf(-0.5));
    for (own, seen) in zip(heads.query_offsets.windows(2), heads.key_offsets.windows(2)) {
        for (row, head) in (own[0]..own[1]).flat_map(|row| zip(repeat(row), 0..heads.count)) {
            let start = |row: u32| (row as usize * heads.count + head) * width;
            let hidden = if heads.is_causal { own[1] - 1 - row } else { 0 };
            let visible = Vec::from_iter((seen[0]..seen[1].saturating_sub(hidden)).map(start));
            let (query, outer) = (&queries[start(row)..][..width], &outer[start(row)..][..width]);

            let share = |&at: &usize| (dot(query, &keys[at..]) * scale).exp();
            let total: f64 = visible.iter().map(share).sum();
            let probabilities = Vec::from_iter(visible.iter().map(|at| share(at) / total));
            let kept = |position: usize| {
                let Some(mask) = mask else { return 1.0 };
                let counter = (position * heads.count + head) as u32;
                let bits = random_bits(mask.as_chunks().0[row as usize], counter);
                if bits >= THRESHOLD { SCALE.into() } else { 0.0 }
            };
            let slope =
                |(position, &at): (usize, &usize)| kept(position) * dot(outer, &values[at..]);
            let slopes = Vec::from_iter(visible.iter().enumerate().map(slope));
            let level = dot(&probabilities, &slopes);

            for (position, &at) in visible.iter().enumerate() {
                let probability = probabilities[position];
                let weight = probability * kept(position);
                out.add(start(row), weight, weight, &values[at..][..width]);
                for_values.add(at, weight, weight, outer);
                let for_score = probability * (slopes[position] - level) * scale;
                let size = probability * (slopes[position].abs() + level.abs()) * scale;
                for_queries.add(start(row), for_score, size, &keys[at..][..width]);
                for_keys.add(at, for_score, size, query);
            }
        }
    }
    [out, for_queries, for_keys, for_values]
}

fn check(device: &Device, case: Case<'_>) -> Result<()> {
    let Case { heads: count, width, dtype, is_causal, shift, .. } = case;
    let [query_offsets, key_offsets] = &[0, 1].map(|side| {
        let end = |sequences| case.lengths[..sequences].iter().map(|pair| pair[side]).sum();
        Vec::<u32>::from_iter((0..=case.lengths.len()).map(end))
    });
    let heads = Heads { count, width, query_offsets, key_offsets, is_causal };
    let [query_rows, key_rows] =
        [query_offsets, key_offsets].map(|all| all[all.len() - 1] as usize);
    let around = |rows: usize, middle: f64| {
        let numbers = device.numbers(rows * count * width, 1.0);
        device.array(dtype, &Vec::from_iter(numbers.iter().map(|number| number + middle)))
    };
    let (queries, keys) = (around(query_rows, shift), around(key_rows, -shift));
    let (values, mut gradient) = (around(key_rows, 0.0), around(query_rows, 0.0));
    let mask = device.below(2 * query_rows, u32::MAX);
    let all = [&queries, &keys, &values, &gradient].map(Array::read);
    let expected = reference(heads, case.drops.then_some(&mask), &all);

    let mask = device.indices(&mask);
    let dropout = DropoutMask { keys: mask.view(), threshold: THRESHOLD, scale: SCALE };
    let [queries, keys, values] = [&queries, &keys, &values].map(Array::view);
    let inputs =
        AttentionInputs { heads, queries, keys, values, dropout: case.drops.then_some(dropout) };
    let (least, most) = heads.scratch_lens(device.backend.location()).into_inner();
    let mut scratch = device.blank(F32, if case.has_least_scratch { least } else { most });
    let [mut out, mut for_keys, mut for_values] =
        [queries, keys, keys].map(|like| device.blank(dtype, like.len()));
    device.backend.attention(Attention {
        inputs,
        scratch: scratch.view_mut(),
        out: out.view_mut(),
    })?;
    device.backend.attention_backward(AttentionBackward {
        inputs,
        scratch: scratch.view_mut(),
        gradient: gradient.view_mut(),
        key_gradient: for_keys.view_mut(),
        value_gradient: for_values.view_mut(),
    })?;
    scratch.read();

    // A score's absolute error is its probability's relative error. A card rounds once more.
    let scores = 1.0 + shift * shift * (width as f64).sqrt();
    let error = 2e-6 * scores + if device.is_cpu() { 0.0 } else { rounding(dtype) };
    let names = ["output", "queries' gradient", "keys' gradient", "values' gradient"];
    for (name, (found, sums)) in zip(names, zip([out, gradient, for_keys, for_values], expected)) {
        let terms = sums.sizes.into_iter().fold(0.0, f64::max);
        found.assert_within(&sums.values, error, terms, &(name, case));
    }
    Ok(())
}

#[test]
fn attention_and_its_gradients_follow_the_formula_in_every_type() -> Result<()> {
    on_every_device(|device| {
        for dtype in FLOATS {
            for (is_causal, drops) in [(false, false), (false, true), (true, false), (true, true)] {
                check(device, Case { dtype, is_causal, drops, ..PLAIN })?;
            }
            check(device, Case { dtype, heads: 1, width: 1, ..PLAIN })?;
            check(device, Case { dtype, heads: 2, width: 64, drops: true, ..PLAIN })?;
        }
        Ok(())
    })
}

#[test]
fn queries_without_keys_give_zeros_and_keys_without_queries_get_them() -> Result<()> {
    on_every_device(|device| {
        let mixed = &[[3, 0], [0, 4], [0, 0], [9, 2], [2, 21]];
        for lengths in [&mixed[..], &[[2, 0]], &[[0, 2]], &[]] {
            for (dtype, is_causal) in [(F32, false), (F32, true), (F16, true)] {
                check(device, Case { lengths, dtype, is_causal, drops: true, ..PLAIN })?;
            }
        }
        Ok(())
    })
}

#[test]
fn sequences_longer_than_a_tile_are_attended_in_any_scratch_space() -> Result<()> {
    on_every_device(|device| {
        let long =
            Case { lengths: &[[101, 130], [7, 7], [197, 33]], heads: 2, drops: true, ..PLAIN };
        for (dtype, is_causal) in [(F32, false), (F32, true), (BF16, true)] {
            for has_least_scratch in [false, true] {
                check(device, Case { dtype, is_causal, has_least_scratch, ..long })?;
            }
        }
        Ok(())
    })
}

#[test]
fn hundreds_of_short_sequences_keep_to_their_own_keys() -> Result<()> {
    on_every_device(|device| {
        let lengths = &Vec::from_iter((0..420).map(|number| [number % 4, number % 3]));
        check(device, Case { lengths, heads: 1, width: 40, drops: true, ..PLAIN })
    })
}

#[test]
fn scores_far_below_zero_still_make_probabilities() -> Result<()> {
    on_every_device(|device| {
        FLOATS.into_iter().try_for_each(|dtype| check(device, Case { dtype, shift: 8.0, ..PLAIN }))
    })
}

#[test]
fn offsets_that_do_not_describe_the_rows_are_refused() -> Result<()> {
    on_every_device(|device| {
        let (rows, mut out) = (device.random(F32, 6), device.blank(F32, 6));
        let mut scratch = device.blank(F32, 4096);
        for (query_offsets, reason) in
            [(&[0, 3][..], "sequences"), (&[0, 4, 3], "rise"), (&[0, 1, 4], "`queries`")]
        {
            let key_offsets = &[0, 1, 3];
            let heads = Heads { count: 1, width: 2, query_offsets, key_offsets, is_causal: false };
            let [queries, keys, values] = [rows.view(); 3];
            let inputs = AttentionInputs { heads, queries, keys, values, dropout: None };
            let args = Attention { inputs, scratch: scratch.view_mut(), out: out.view_mut() };
            assert_refused(device.backend.attention(args), reason);
        }
        Ok(())
    })
}
