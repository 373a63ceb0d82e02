//! Hand-written loops, and steps that are discarded.

use std::ops::Range;

use tealight::prelude::BatchStatistics::{Groups, WholeBatch};
use tealight::prelude::*;

use super::support::*;
use crate::process::alone;

/// Pairs of these have the means 2, 6, 3 and 9, and the unbiased variances 2, 8, 2 and 8.
const VALUES: [f32; 8] = [1.0, 3.0, 4.0, 8.0, 2.0, 4.0, 7.0, 11.0];

fn loss_of(norm: &impl Layer, number: u64, examples: Range<usize>) -> Result<Tensor> {
    let input = Tensor::new(&VALUES[examples.clone()], [examples.len(), 1])?;
    Pass::training(0, number).examples(examples).run(|| norm.forward(&input)?.exp()?.sum_all())
}

/// Asserts that the statistics have moved so often towards those of pairs of [`VALUES`].
#[track_caller]
fn assert_moves(norm: &BatchNorm, moves: i32, case: &dyn std::fmt::Debug) {
    let left = 0.9f32.powi(moves);
    let found = state(norm).into_iter().skip(2).flat_map(|(_, values)| values);
    let expected = [5.0 * (1.0 - left), left + 5.0 * (1.0 - left), moves as f32];
    assert_close(&Vec::from_iter(found), &expected, 1e-6, case);
}

fn by_pairs() -> BatchNorm {
    BatchNorm::new(1).statistics(Groups(2))
}

#[test]
fn micro_batches_move_the_statistics_once_whichever_parameters_the_optimizer_holds() -> Result<()> {
    for case @ (holds_all, uses_own_backward) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        let norm = by_pairs().recomputed();
        let held = norm.parameters().into_iter().filter(|own| holds_all || !own.is_frozen());
        let mut optimizer = Optimizer::new(Sgd::new(0.1), held);
        for number in 0..2 {
            for examples in [0..6, 6..8] {
                let loss = loss_of(&norm, number, examples)?;
                if uses_own_backward { loss.backward() } else { optimizer.backward(&loss, 8) }?;
            }
            optimizer.step()?;
            assert_moves(norm.module(), number as i32 + 1, &case);
        }
    }
    Ok(())
}

#[test]
fn clearing_gradients_discards_statistics_only_after_the_backward_pass() -> Result<()> {
    let norm = by_pairs();
    let mut optimizer = Optimizer::new(Sgd::new(0.1), norm.parameters());
    optimizer.backward(&loss_of(&norm, 0, 0..2)?, 8)?;
    optimizer.clear_gradients();

    let loss = loss_of(&norm, 1, 0..8)?;
    optimizer.clear_gradients();
    optimizer.backward(&loss, 8)?;
    optimizer.step()?;
    assert_moves(&norm, 1, &"PyTorch's order");
    Ok(())
}

#[test]
fn a_step_that_overflows_leaves_the_statistics_alone() -> Result<()> {
    for holds_all in [true, false] {
        let norm = by_pairs();
        let held = norm.parameters().into_iter().filter(|own| holds_all || !own.is_frozen());
        let mut optimizer = Optimizer::new(Sgd::new(1e-3), held).precision(Precision::MixedF16);
        for (number, scale) in [(0, 1e38), (1, 1.0), (2, 1e38)] {
            optimizer.backward(&loss_of(&norm, number, 0..8)?.scale(scale)?, 8)?;
            assert_eq!(optimizer.step()?.is_applied, scale == 1.0);
        }
        Pass::inference().run(|| Ok(()))?;
        assert_moves(&norm, 1, &holds_all);
    }
    Ok(())
}

#[test]
fn training_passes_without_steps_fit_the_statistics_anew() -> Result<()> {
    let norm = by_pairs();
    (0..3).try_for_each(|number| loss_of(&norm, number, 0..8).map(drop))?;
    Pass::inference().run(|| Ok(()))?;
    assert_moves(&norm, 3, &"no steps");
    Ok(())
}

#[test]
fn a_layer_that_is_called_twice_moves_once_towards_both_calls() -> Result<()> {
    let norm = by_pairs();
    let half = |values: &[f32]| norm.forward(&Tensor::new(values, [4, 1])?)?.sum_all();
    Pass::training(0, 0).run(|| half(&VALUES[..4])?.add(&half(&VALUES[4..])?))?.backward()?;
    assert_moves(&norm, 1, &"two towers");
    Ok(())
}

#[test]
fn a_hand_written_split_inside_the_statistics_is_refused() {
    assert_refused(loss_of(&by_pairs(), 0, 3..7), &["starts at example 3", "each 2 examples"]);
    assert_refused(loss_of(&BatchNorm::new(1), 0, 4..8), &["starts at example 4", "Frozen"]);
}

#[test]
fn bad_shapes_and_settings_are_named() -> Result<()> {
    let run = |norm: &dyn Layer, shape: &[usize]| {
        let input = Tensor::new(numbers(shape.iter().product(), 0), shape)?;
        Pass::training(0, 0).run(|| norm.forward(&input))
    };
    assert_refused(run(&BatchNorm::new(3), &[2, 4, 3]), &["[examples, 3, ..]", "[2, 4, 3]"]);
    assert_refused(run(&BatchNorm::new(3), &[3]), &["[examples, 3, ..]"]);
    assert_refused(run(&BatchNorm::new(3), &[2, 3, 0]), &["no later size of 0"]);
    assert_refused(run(&BatchNorm::new(0), &[2, 0]), &["a channel or more"]);
    assert_refused(run(&BatchNorm::new(3).momentum(1.5), &[2, 3]), &["momentum", "from 0 to 1"]);
    assert_refused(run(&BatchNorm::new(3).epsilon(0.0), &[2, 3]), &["epsilon", "above 0"]);
    assert_refused(run(&BatchNorm::new(3).statistics(Groups(0)), &[2, 3]), &["at least 1"]);
    assert_refused(run(&GroupNorm::new(2, 3), &[2, 3]), &["groups", "divisor of the 3 channels"]);
    assert_refused(run(&GroupNorm::new(0, 3), &[2, 3]), &["groups", "divisor of the 3 channels"]);
    assert_refused(BatchNorm::new(1).forward(&Tensor::new(VALUES, [8, 1])?), &["Pass::inference"]);
    for norm in [&BatchNorm::new(3) as &dyn Layer, &GroupNorm::new(1, 3)] {
        assert_eq!(run(norm, &[0, 3, 2])?.shape(), [0, 3, 2]);
    }
    Ok(())
}

#[test]
fn a_step_that_runs_out_of_memory_at_any_point_leaves_the_statistics_alone() -> Result<()> {
    alone(&[], || {
        let (data, model) = (examples(8)?, network(WholeBatch, |block| block));
        let mut trainer = trainer(&model, 8).planned(false);
        trainer.fit(&data, 1)?;
        let (mut failures, mut limit) = (0, Device::cpu().memory().used_bytes);
        loop {
            limit += 256;
            Device::cpu().limit_memory(Some(limit.to_string().parse()?))?;
            let outcome = trainer.fit(&data, 1);
            Device::cpu().limit_memory(None)?;
            match outcome {
                Ok(_) => break,
                Err(_) => failures += 1,
            }
            assert_eq!(batches_tracked(&model), 1.0);
        }
        assert!(failures > 10, "{failures}");
        assert_state(&model, &plainly_trained(WholeBatch, &data, 8, 2)?, &failures);
        Ok(())
    })
}
