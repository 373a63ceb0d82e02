use std::iter::{repeat, zip};

use tealight_kernels::DType::{self, *};
use tealight_kernels::{
    Attention, AttentionBackward, AttentionInputs, DropoutMask, Heads, Result, ScoreBias,
};

use crate::contracts::assert_refused;
use crate::process::alone;
use crate::support::*;

pub const THRESHOLD: u32 = u32::MAX / 5;
pub const SCALE: f32 = 1.25;

#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    /// Each sequence's numbers of queries and of keys.
    pub lengths: &'a [[u32; 2]],
    pub heads: usize,
    pub per_key_head: usize,
    pub window: u32,
    pub scale: Option<f32>,
    /// Whether a bias varies with the sequence, the head and the query.
    pub bias: Option<[bool; 3]>,
    /// Whether the sequences' keys lie in reverse order, with NaN between them.
    pub is_cached: bool,
    pub width: usize,
    pub dtype: DType,
    pub is_causal: bool,
    pub drops: bool,
    pub has_least_scratch: bool,
    /// Added to the queries and taken from the keys, which pushes all scores far below zero.
    pub shift: f64,
}

pub const PLAIN: Case<'_> = Case {
    lengths: &[[5, 5], [1, 1], [19, 19]],
    heads: 3,
    per_key_head: 1,
    window: u32::MAX,
    scale: None,
    bias: None,
    is_cached: false,
    width: 5,
    dtype: F32,
    is_causal: false,
    drops: false,
    has_least_scratch: false,
    shift: 0.0,
};

/// Sums of terms, and the sums of their sizes, which bound what rounding can do.
pub struct Sums {
    pub values: Vec<f64>,
    pub sizes: Vec<f64>,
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

/// The output, and the gradients of the queries, the keys, the values and the bias.
pub fn reference(
    case: Case<'_>,
    mask: &[u32],
    bias_shape: [usize; 4],
    inputs: &[Vec<f64>; 5],
) -> [Sums; 5] {
    let [queries, keys, values, outer, bias] = inputs;
    let [mut out, mut for_queries, mut for_keys, mut for_values, mut for_bias] =
        [queries, queries, keys, keys, bias]
            .map(|like| Sums { values: vec![0.0; like.len()], sizes: vec![0.0; like.len()] });
    let Case { heads, width, per_key_head, .. } = case;
    let scale = case.scale.map_or((width as f64).powf(-0.5), f64::from);
    let [query_offsets, key_offsets] = offsets(case);
    for (sequence, &[query_count, key_count]) in case.lengths.iter().enumerate() {
        for (index, head) in (0..query_count).flat_map(|index| zip(repeat(index), 0..heads)) {
            let row = (query_offsets[sequence] + index) as usize;
            let own = i64::from(key_count + index) - i64::from(query_count);
            let is_near = |key: i64| {
                (key - own).abs() < case.window.into() && (key <= own || !case.is_causal)
            };
            let visible =
                Vec::from_iter((0..key_count as usize).filter(|&key| is_near(key as i64)));
            let start = (row * heads + head) * width;
            let key_start = |key: usize| {
                ((key_offsets[sequence] as usize + key) * heads + head) / per_key_head * width
            };
            let bias_at = |key: usize| {
                let place = [
                    sequence,
                    head,
                    if case.is_cached { own as usize } else { index as usize },
                    key,
                ];
                case.bias.map(|_| {
                    zip(place, bias_shape).fold(0, |at, (place, size)| at * size + place % size)
                })
            };
            let (query, outer) = (&queries[start..][..width], &outer[start..][..width]);

            let share = |&key: &usize| {
                (dot(query, &keys[key_start(key)..]) * scale
                    + bias_at(key).map_or(0.0, |at| bias[at]))
                .exp()
            };
            let total = visible.iter().map(share).sum::<f64>().max(f64::MIN_POSITIVE);
            let probabilities = Vec::from_iter(visible.iter().map(|key| share(key) / total));
            let kept = |key: usize| match case.drops {
                false => 1.0,
                true if mask_bits(mask, row, key * heads + head) < THRESHOLD => 0.0,
                true => SCALE.into(),
            };
            let slope = |&key: &usize| kept(key) * dot(outer, &values[key_start(key)..]);
            let slopes = Vec::from_iter(visible.iter().map(slope));
            let level = dot(&probabilities, &slopes);

            for (&key, (probability, slope)) in zip(&visible, zip(probabilities, slopes)) {
                let (at, weight) = (key_start(key), probability * kept(key));
                out.add(start, weight, weight, &values[at..][..width]);
                for_values.add(at, weight, weight, outer);
                let (for_score, size) =
                    (probability * (slope - level), probability * (slope.abs() + level.abs()));
                for_queries.add(start, for_score * scale, size * scale, &keys[at..][..width]);
                for_keys.add(at, for_score * scale, size * scale, query);
                bias_at(key).into_iter().for_each(|at| for_bias.add(at, for_score, size, &[1.0]));
            }
        }
    }
    [out, for_queries, for_keys, for_values, for_bias]
}

pub fn offsets(case: Case<'_>) -> [Vec<u32>; 2] {
    [0, 1].map(|side| {
        let end = |sequences| case.lengths[..sequences].iter().map(|pair| pair[side]).sum();
        Vec::from_iter((0..=case.lengths.len()).map(end))
    })
}

/// Packed rows as a cache holds them, with each sequence's first row.
fn as_cache(packed: &[f64], offsets: &[u32], width: usize) -> (Vec<f64>, Vec<u32>) {
    let (mut cache, mut starts) = (Vec::new(), Vec::new());
    for rows in offsets.windows(2).rev() {
        starts.insert(0, (cache.len() / width) as u32);
        cache.extend(&packed[rows[0] as usize * width..rows[1] as usize * width]);
        cache.resize(cache.len() + 2 * width, f64::NAN);
    }
    (cache, starts)
}

fn check(device: &Device, case: Case<'_>) -> Result<()> {
    let Case { heads: count, width, dtype, is_causal, window, shift, is_cached, .. } = case;
    let ([query_offsets, key_offsets], key_count) = (&offsets(case), count / case.per_key_head);
    let [query_rows, key_rows] =
        [query_offsets, key_offsets].map(|all| all[all.len() - 1] as usize);
    let around = |heads: usize, middle: f64| {
        let numbers = device.numbers(heads * width, 1.0);
        device.array(dtype, &Vec::from_iter(numbers.iter().map(|number| number + middle)))
    };
    let (queries, mut keys) =
        (around(query_rows * count, shift), around(key_rows * key_count, -shift));
    let (mut values, mut gradient) =
        (around(key_rows * key_count, 0.0), around(query_rows * count, 0.0));
    let mask = device.below(2 * query_rows, u32::MAX);

    let longest = case.lengths.iter().flatten().max().map_or(0, |&longest| longest as usize);
    let size = |at: usize, size| case.bias.map_or(0, |varies| if varies[at] { size } else { 1 });
    let shape = [size(0, case.lengths.len()), size(1, count), size(2, longest), longest + 1];
    // Some keys are hidden, and so are all keys of a few queries.
    let hide = |number| if number < -1.4 { f64::NEG_INFINITY } else { number };
    let bias = Vec::from_iter(device.numbers(shape.iter().product(), 2.0).into_iter().map(hide));
    let (mut for_bias, earlier) = device.output(F32, bias.len(), true);
    let bias = device.array(F32, &bias);
    let all = [&queries, &keys, &values, &gradient, &bias].map(Array::read);
    let mut expected = reference(case, &mask, shape, &all);
    expected[4].add(0, 1.0, 1.0, &earlier);

    let [(cached_keys, starts), (cached_values, _)] =
        [&all[1], &all[2]].map(|packed| as_cache(packed, key_offsets, key_count * width));
    if is_cached {
        (keys, values) = (device.array(dtype, &cached_keys), device.array(dtype, &cached_values));
    }
    let plain = Heads::new(count, width, [query_offsets, key_offsets]);
    let (key_starts, scale) = (is_cached.then_some(&starts[..]), case.scale.unwrap_or(plain.scale));
    let heads = Heads { key_count, key_starts, is_causal, window, scale, ..plain };
    let mask = device.indices(&mask);
    let dropout =
        DropoutMask { places: mask.view(), stream: STREAM, threshold: THRESHOLD, scale: SCALE };
    let [queries, keys, values] = [&queries, &keys, &values].map(Array::view);
    let bias =
        case.bias.map(|_| ScoreBias { values: bias.view(), shape, is_by_position: is_cached });
    let inputs = AttentionInputs {
        heads,
        queries,
        keys,
        values,
        dropout: case.drops.then_some(dropout),
        bias,
    };
    let least = *heads.scratch_lens(device.backend.location()).start();
    let most = device.backend.attention_scratch_len(&heads, !is_cached);
    let mut scratch = device.blank(F32, if case.has_least_scratch { least } else { most });
    let [mut out, mut for_keys, mut for_values] =
        [queries, keys, keys].map(|like| device.blank(dtype, like.len()));
    device.backend.attention(Attention {
        inputs,
        scratch: scratch.view_mut(),
        out: out.view_mut(),
    })?;
    let backward = device.backend.attention_backward(AttentionBackward {
        inputs,
        scratch: scratch.view_mut(),
        gradient: gradient.view_mut(),
        key_gradient: for_keys.view_mut(),
        value_gradient: for_values.view_mut(),
        bias_gradient: bias.map(|_| for_bias.view_mut()),
    });
    match is_cached {
        true => assert_refused(backward, "a cache has no backward pass"),
        false => backward?,
    }
    scratch.assert_margins();

    // A score's absolute error is its probability's relative error. A card rounds once more.
    let scores = 1.0 + shift * shift * (width as f64).sqrt();
    let error = 2e-6 * scores + if device.is_cpu() { 0.0 } else { rounding(dtype) };
    let names =
        ["output", "queries' gradient", "keys' gradient", "values' gradient", "bias's gradient"];
    let results = zip(names, zip([out, gradient, for_keys, for_values, for_bias], expected));
    for (name, (found, sums)) in results.take(if is_cached { 1 } else { names.len() }) {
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
fn heads_that_share_keys_add_up_their_gradients() -> Result<()> {
    on_every_device(|device| {
        let grouped = Case { heads: 6, scale: Some(0.7), is_causal: true, drops: true, ..PLAIN };
        for (dtype, per_key_head) in [(F32, 2), (F32, 6), (F16, 3), (BF16, 3)] {
            for has_least_scratch in [false, true] {
                check(device, Case { dtype, per_key_head, has_least_scratch, ..grouped })?;
            }
        }
        check(device, Case { lengths: &[[50, 50]], per_key_head: 3, ..grouped })
    })
}

/// With one thread the key heads are whole tasks, and with three their tiles are shared out.
#[test]
fn one_long_sequence_has_the_same_gradients_on_any_threads() -> Result<()> {
    on_every_device(|device| {
        let long = Case { heads: 2, per_key_head: 2, width: 8, is_causal: true, ..PLAIN };
        check(device, Case { lengths: &[[200, 200]], drops: true, ..long })?;
        let lengths = &[[3, 3], [0, 5], [130, 170], [2, 0]];
        check(device, Case { lengths, dtype: BF16, window: 40, ..long })
    })
}

#[test]
fn on_the_cpu_many_keys_take_no_memory_but_the_callers() -> Result<()> {
    alone(&[(CPU_ONLY, "1")], || {
        on_every_device(|device| {
            let long = Case { lengths: &[[20, 2400]], heads: 2, width: 4, ..PLAIN };
            [1, 2]
                .into_iter()
                .try_for_each(|per_key_head| check(device, Case { per_key_head, ..long }))?;
            assert_eq!(device.backend.workspace_bytes(), 0);
            Ok(())
        })
    })
}

#[test]
fn a_window_hides_distant_keys_in_every_tile() -> Result<()> {
    on_every_device(|device| {
        let lengths = &[[101, 170], [7, 7], [0, 2], [40, 3]];
        for (is_causal, window) in [(true, 1), (true, 30), (false, 5)] {
            let bias = (window == 30).then_some([false, true, true]);
            let case = Case { lengths, heads: 2, per_key_head: 2, drops: true, bias, ..PLAIN };
            check(device, Case { is_causal, window, ..case })?;
        }
        Ok(())
    })
}

#[test]
fn a_bias_gets_its_gradient_however_it_is_broadcast() -> Result<()> {
    on_every_device(|device| {
        let lengths = &[[5, 5], [1, 1], [2, 0], [41, 37], [30, 40]];
        for number in 0..8 {
            let bias = Some([1, 2, 4].map(|bit| number & bit != 0));
            let case =
                Case { lengths, heads: 4, per_key_head: 2, bias, drops: number > 5, ..PLAIN };
            let (dtype, is_causal) = (FLOATS[number % 3], number % 3 == 0);
            check(device, Case { dtype, is_causal, has_least_scratch: number == 0, ..case })?;
        }
        Ok(())
    })
}

#[test]
fn a_cache_is_read_between_its_gaps() -> Result<()> {
    on_every_device(|device| {
        let cached = Case {
            heads: 4,
            per_key_head: 2,
            width: 21,
            is_causal: true,
            is_cached: true,
            ..PLAIN
        };
        for lengths in [&[[1, 37], [0, 4], [1, 1], [0, 0]][..], &[[1, 20]], &[[3, 9], [1, 18]]] {
            for (dtype, has_least_scratch) in [(F32, false), (F16, true), (BF16, false)] {
                let case = Case { lengths, dtype, has_least_scratch, ..cached };
                check(device, case)?;
                check(device, Case { window: 7, bias: Some([true; 3]), drops: true, ..case })?;
            }
        }
        Ok(())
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
            let heads = Heads::new(1, 2, [query_offsets, key_offsets]);
            let [queries, keys, values] = [rows.view(); 3];
            let inputs =
                AttentionInputs { heads, queries, keys, values, dropout: None, bias: None };
            let args = Attention { inputs, scratch: scratch.view_mut(), out: out.view_mut() };
            assert_refused(device.backend.attention(args), reason);
        }
        Ok(())
    })
}
