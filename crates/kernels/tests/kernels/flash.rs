//! Flash attention against attention's reference, on a card that has it.

#![cfg(feature = "cuda")]

use std::iter::zip;

use tealight_kernels::DType::{self, *};
use tealight_kernels::{
    AttentionPath, ColumnRange, DropoutMask, FlashAttention, FlashAttentionBackward, FlashInputs,
    Heads, Result,
};

use crate::attention::{self, Case, SCALE, THRESHOLD, offsets, reference};
use crate::contracts::assert_refused;
use crate::support::*;

const PLAIN: Case<'_> = Case { heads: 2, width: 64, dtype: F16, ..attention::PLAIN };

/// Columns that belong to no operand. They hold NaN before and after.
const GAP: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Separate,
    /// One matrix holds all three operands, which needs as many queries as keys.
    Joined,
}

/// Runs `body` for the card's aligned arrays.
fn if_flash_runs(device: &Device, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_aligned = device.blank(F16, 0).view().address().is_multiple_of(16);
    if is_aligned && !device.is_cpu() { body() } else { Ok(()) }
}

/// The matrices that hold three operands, each given with its number of columns.
fn arrange(layout: Layout, operands: [(&[f64], usize); 3]) -> Vec<Vec<f64>> {
    if layout == Layout::Separate {
        return operands.map(|(values, _)| values.to_vec()).into();
    }
    let mut joined = Vec::new();
    for row in 0..operands[0].0.len() / operands[0].1 {
        for (values, columns) in operands {
            joined.extend([f64::NAN; GAP].iter().chain(&values[row * columns..][..columns]));
        }
    }
    vec![joined]
}

fn check(device: &Device, case: Case<'_>) -> Result<()> {
    check_in(Layout::Separate, device, case)
}

fn check_in(layout: Layout, device: &Device, case: Case<'_>) -> Result<()> {
    let Case { heads: count, width, dtype, is_causal, window, shift, .. } = case;
    assert_eq!(device.backend.attention_path(dtype, width)?, AttentionPath::Flash);
    let ([query_offsets, key_offsets], key_count) = (&offsets(case), count / case.per_key_head);
    let [query_rows, key_rows] =
        [query_offsets, key_offsets].map(|all| all[all.len() - 1] as usize);
    let columns = [count, key_count, key_count].map(|heads| heads * width);
    let around = |len: usize, middle: f64| {
        let numbers = device.numbers(len, 1.0).into_iter().map(|number| number + middle);
        device.array(dtype, &Vec::from_iter(numbers)).read()
    };
    let [of_queries, of_keys] = [query_rows * columns[0], key_rows * columns[1]];
    let all = [(of_queries, shift), (of_keys, -shift), (of_keys, 0.0), (of_queries, 0.0), (0, 0.0)]
        .map(|(len, middle)| around(len, middle));
    let mask = device.below(2 * query_rows, u32::MAX);
    let expected = reference(case, &mask, [0; 4], &all);

    let plain = Heads::new(count, width, [query_offsets, key_offsets]);
    let scale = case.scale.unwrap_or(plain.scale);
    let heads = Heads { key_count, is_causal, window, scale, ..plain };
    let arranged = arrange(layout, [0, 1, 2].map(|at| (&all[at][..], columns[at])));
    let matrices = Vec::from_iter(arranged.iter().map(|values| device.array(dtype, values)));
    let start = |at: usize| columns[..at].iter().sum::<usize>() + at * GAP;
    let joined = |at| ColumnRange { matrix: 0, first_column: start(at) + GAP, row_len: start(3) };
    let (mask, on_card) =
        (device.indices(&mask), [query_offsets, key_offsets].map(|all| device.indices(all)));
    let dropout =
        DropoutMask { places: mask.view(), stream: STREAM, threshold: THRESHOLD, scale: SCALE };
    let inputs = FlashInputs {
        heads,
        offsets: on_card.each_ref().map(Array::view),
        matrices: &Vec::from_iter(matrices.iter().map(Array::view)),
        ranges: match layout {
            Layout::Separate => ColumnRange::separate(&heads),
            Layout::Joined => [0, 1, 2].map(joined),
        },
        dropout: case.drops.then_some(dropout),
    };
    let (out, gradients) = run(device, inputs, &device.array(dtype, &all[3]))?;

    // As for the products on a card, which also round the weights and the scores' gradients.
    let error = 2e-6 * (1.0 + shift * shift * (width as f64).sqrt()) + rounding(dtype);
    let terms = |at: usize| expected[at].sizes.iter().copied().fold(0.0, f64::max);
    out.assert_within(&expected[0].values, error, terms(0), &("output", case));
    let wanted = arrange(layout, [0, 1, 2].map(|at| (&expected[at + 1].values[..], columns[at])));
    for (at, (found, wanted)) in zip(gradients, wanted).enumerate() {
        found.assert_within(&wanted, error, terms(at + 1), &("gradient", at, case));
    }
    Ok(())
}

/// Both passes: the output, and the gradients of the matrices.
fn run<'a>(
    device: &'a Device,
    inputs: FlashInputs<'_>,
    incoming: &Array<'_>,
) -> Result<(Array<'a>, Vec<Array<'a>>)> {
    let (dtype, len) = (incoming.view().dtype(), incoming.view().len());
    let mut out = device.blank(dtype, len);
    let [mut log_sums, mut scratch] = [(); 2].map(|()| device.blank(F32, len / inputs.heads.width));
    let blank = |like: &tealight_kernels::View<'_>| device.blank(dtype, like.len());
    let mut gradients = Vec::from_iter(inputs.matrices.iter().map(blank));
    device.backend.flash_attention(FlashAttention {
        inputs,
        out: out.view_mut(),
        log_sums: log_sums.view_mut(),
    })?;
    device.backend.flash_attention_backward(FlashAttentionBackward {
        inputs,
        out: out.view(),
        log_sums: log_sums.view(),
        incoming: incoming.view(),
        scratch: scratch.view_mut(),
        gradients: gradients.iter_mut().map(Array::view_mut).collect(),
    })?;
    log_sums.assert_margins();
    scratch.assert_margins();
    Ok((out, gradients))
}

/// Defines a test that runs `body` on the card.
macro_rules! flash_test {
    ($name:ident, |$device:ident| $body:block) => {
        #[test]
        #[ignore = "needs compute capability 8.0"]
        fn $name() -> Result<()> {
            on_every_device(|$device| if_flash_runs($device, || $body))
        }
    };
}

flash_test!(every_variant_follows_the_formula_on_odd_lengths, |device| {
    let lengths = &[[67, 131], [1, 1], [97, 33]];
    for (dtype, width) in [F16, BF16].into_iter().flat_map(|own| [32, 64, 128].map(|w| (own, w))) {
        for is_masked in [false, true] {
            let (is_causal, drops) = (is_masked, is_masked);
            check(device, Case { lengths, dtype, width, is_causal, drops, ..PLAIN })?;
        }
    }
    Ok(())
});

flash_test!(lengths_on_both_sides_of_each_tiles_edge_are_attended, |device| {
    let edges = [15, 16, 17, 31, 32, 33, 63, 64, 65, 128, 129];
    let lengths =
        &Vec::from_iter(zip(edges, edges.into_iter().cycle().skip(3)).map(<[u32; 2]>::from));
    let case = Case { lengths, heads: 1, width: 32, drops: true, ..PLAIN };
    check(device, case)?;
    let lengths = &edges.map(|len| [len; 2]);
    check(device, Case { lengths, is_causal: true, ..case })
});

flash_test!(queries_without_keys_give_zeros_and_keys_without_queries_get_them, |device| {
    let mixed = &[[3, 0], [0, 70], [0, 0], [90, 2], [2, 21], [0, 0]];
    for lengths in [&mixed[..], &[[2, 0]], &[[0, 2]], &[[0, 0]], &[]] {
        for is_causal in [false, true] {
            check(device, Case { lengths, is_causal, drops: true, ..PLAIN })?;
        }
    }
    Ok(())
});

flash_test!(hundreds_of_short_sequences_keep_to_their_own_keys, |device| {
    let lengths = &Vec::from_iter((0..300).map(|number| [number % 4, number % 3]));
    check(device, Case { lengths, heads: 1, width: 32, drops: true, ..PLAIN })
});

flash_test!(heads_that_share_keys_add_up_their_gradients, |device| {
    let lengths = &[[70, 70], [5, 9]];
    let grouped = Case { lengths, heads: 6, scale: Some(0.3), drops: true, ..PLAIN };
    check(device, Case { per_key_head: 3, width: 32, is_causal: true, ..grouped })?;
    check(device, Case { per_key_head: 6, dtype: BF16, ..grouped })
});

flash_test!(a_window_hides_distant_keys_in_every_tile, |device| {
    let lengths = &[[141, 230], [7, 7], [0, 2], [100, 3]];
    let case = Case { lengths, per_key_head: 2, width: 32, drops: true, ..PLAIN };
    for (is_causal, window) in [(true, 1), (true, 30), (true, 100), (false, 5), (false, 70)] {
        check(device, Case { is_causal, window, ..case })?;
    }
    Ok(())
});

flash_test!(scores_far_below_zero_still_make_probabilities, |device| {
    let case = Case { lengths: &[[19, 70]], shift: 8.0, ..PLAIN };
    [F16, BF16].into_iter().try_for_each(|dtype| check(device, Case { dtype, ..case }))
});

flash_test!(operands_and_gradients_may_be_columns_of_one_matrix, |device| {
    let case = Case { lengths: &[[70, 70], [3, 3]], heads: 4, drops: true, ..PLAIN };
    check_in(Layout::Joined, device, case)?;
    check_in(Layout::Joined, device, Case { per_key_head: 2, is_causal: true, ..case })
});

/// Both passes on three rows of one head, which claim to be one sequence.
fn run_three_rows<'a>(
    device: &'a Device,
    (dtype, width): (DType, usize),
    values: [&[f64]; 4],
    on_card: &[u32],
    change: fn(&mut FlashInputs<'_>),
) -> Result<(Array<'a>, Vec<Array<'a>>)> {
    let [queries, keys, values, incoming] =
        values.map(|own| device.array(dtype, &own.repeat(3 * width / own.len())));
    let (heads, on_card) = (Heads::new(1, width, [&[0, 3]; 2]), device.indices(on_card));
    let mut inputs = FlashInputs {
        heads,
        offsets: [on_card.view(); 2],
        matrices: &[queries.view(), keys.view(), values.view()],
        ranges: ColumnRange::separate(&heads),
        dropout: None,
    };
    change(&mut inputs);
    run(device, inputs, &incoming)
}

// Loss scaling finds an overflow only if it reaches the gradients.
flash_test!(an_operand_that_is_not_finite_shows_in_the_gradients, |device| {
    for (at, bad) in (0..4).flat_map(|at| [(at, f64::NAN), (at, f64::INFINITY)]) {
        let mut values = [[0.5; 96]; 4];
        values[at][40] = bad;
        let values = values.each_ref().map(|own| &own[..]);
        let (_, gradients) = run_three_rows(device, (F16, 32), values, &[0, 3], |_| ())?;
        assert!(!gradients[0].read().iter().all(|value| value.is_finite()), "{bad} in {at}");
    }
    Ok(())
});

flash_test!(wrong_offsets_on_the_card_touch_nothing_outside_the_views, |device| {
    for on_card in [[0, u32::MAX], [2, 1], [1, 70], [u32::MAX; 2]] {
        let (out, gradients) = run_three_rows(device, (F16, 32), [&[0.5]; 4], &on_card, |_| ())?;
        gradients.iter().chain([&out]).for_each(Array::assert_margins);
    }
    Ok(())
});

#[test]
#[ignore = "needs compute capability 8.0"]
fn what_the_kernels_cannot_do_is_refused() -> Result<()> {
    on_every_device(|device| {
        let run =
            |kind, change| run_three_rows(device, kind, [&[0.5]; 4], &[0, 3], change).map(drop);
        assert_refused(run((F32, 32), |_| ()), "type and width");
        assert_refused(run((F16, 48), |_| ()), "type and width");
        assert_refused(run((F16, 32), |own| own.heads.key_starts = Some(&[0])), "cache");
        if !device.blank(F16, 0).view().address().is_multiple_of(16) {
            assert_refused(run((F16, 32), |_| ()), "not aligned");
            return Ok(());
        }
        assert_refused(run((F16, 32), |own| own.ranges[2].matrix = 1), "overlap");
        assert_refused(run((F16, 32), |own| own.ranges[2].matrix = 3), "end too late");
        assert_refused(run((F16, 32), |own| own.ranges[0].first_column = 8), "end too late");
        assert_refused(run((F16, 32), |own| own.ranges[0].row_len = 40), "`matrices`");
        if device.is_cpu() {
            assert_refused(run((F16, 32), |_| ()), "only on a card");
        }
        Ok(())
    })
}
