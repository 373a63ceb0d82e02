//! One worker's plans: micro-batches, recomputation, offload and budgets.

use tealight::prelude::BatchStatistics::{Frozen, Groups, WholeBatch};
use tealight::prelude::*;

use super::support::*;
use crate::process::alone;

const AS_IT_IS: Wrap = |block| block;

#[test]
fn recomputation_and_offload_change_neither_gradients_nor_running_statistics() -> Result<()> {
    let data = examples(22)?;
    let wraps: [Wrap; 3] = [AS_IT_IS, Block::recomputed, |block| block.recomputed().streamed()];
    for statistics in RECIPES {
        let expected = plainly_trained(statistics, &data, 8, 1)?;
        for (device, (index, wrap)) in devices()
            .into_iter()
            .flat_map(|device| wraps.into_iter().enumerate().map(move |wrap| (device, wrap)))
        {
            let model = network(statistics, wrap);
            trainer(&model, 8).device(device).precision(Precision::F32).fit(&data, 1)?;
            assert_state(&model, &expected, &(statistics, device, index));
            assert_eq!(batches_tracked(&model), if statistics == Frozen { 0.0 } else { 3.0 });
        }
    }
    Ok(())
}

/// The last batch has 7 examples, so its last group is short.
#[test]
fn a_batch_of_eight_trains_alike_in_one_pass_and_in_several() -> Result<()> {
    let data = examples(23)?;
    let wraps: [Wrap; 3] =
        [AS_IT_IS, Block::recomputed, |block| block.recomputed().examples_at_a_time(4)];
    for (statistics, micro_batches) in [(Groups(4), [8, 4]), (Frozen, [2, 1])] {
        let expected = plainly_trained(statistics, &data, 8, 2)?;
        for (index, wrap) in wraps.into_iter().enumerate() {
            for micro_batch in micro_batches {
                let model = network(statistics, wrap);
                trainer(&model, 8).micro_batch(micro_batch).fit(&data, 2)?;
                assert_state(&model, &expected, &(statistics, index, micro_batch));
            }
        }
    }
    Ok(())
}

#[test]
fn a_split_inside_the_statistics_is_refused_before_the_first_step() -> Result<()> {
    let data = examples(16)?;
    let by_three: Wrap = |block| block.examples_at_a_time(3);
    let cases: [(_, _, _, &[&str]); 4] = [
        (WholeBatch, AS_IT_IS, Some(2), &["`0.1` (BatchNorm)", "--batch-norm frozen", "Groups(8)"]),
        (WholeBatch, by_three, None, &["examples_at_a_time", "BatchStatistics::Frozen"]),
        (Groups(4), AS_IT_IS, Some(6), &["micro-batches of 6", "`0.1`", "each 4 examples"]),
        (Groups(4), by_three, None, &["3 examples at a time", "each 4 examples", "multiple"]),
    ];
    for (statistics, wrap, micro_batch, parts) in cases {
        for is_planned in [true, false] {
            let model = network(statistics, wrap);
            let mut trainer = trainer(&model, 8).micro_batch(micro_batch).planned(is_planned);
            assert_refused(trainer.fit(&data, 1), parts);
            assert_eq!(batches_tracked(&model), 0.0);
        }
    }
    Ok(())
}

#[test]
fn a_block_is_checked_again_under_another_recipe() -> Result<()> {
    let (data, model) = (examples(8)?, network(Frozen, |block| block.examples_at_a_time(4)));
    for statistics in [Frozen, WholeBatch, Groups(2)] {
        statistics.apply(&model)?;
        let outcome = trainer(&model, 8).planned(false).fit(&data, 1);
        assert_eq!(outcome.is_err(), statistics == WholeBatch, "{statistics}: {outcome:?}");
    }
    Ok(())
}

#[test]
fn group_norm_splits_anywhere() -> Result<()> {
    let (data, whole) = (examples(14)?, network_of(6, |own| GroupNorm::new(1, own), AS_IT_IS));
    trainer(&whole, 8).fit(&data, 1)?;
    let model = network_of(6, |own| GroupNorm::new(1, own), |block| block.examples_at_a_time(1));
    trainer(&model, 8).micro_batch(3).devices([Device::cpu(); 2]).fit(&data, 1)?;
    assert_state(&model, &state(&whole), &"group norm");
    Ok(())
}

#[test]
fn evaluation_and_prediction_split_under_every_recipe() -> Result<()> {
    let data = examples(16)?;
    for statistics in RECIPES {
        let (model, plain) = (network(statistics, AS_IT_IS), plain_network(statistics));
        trainer(&model, 8).fit(&data, 1)?;
        trainer(&plain, 8).fit(&data, 1)?;
        let mut split = trainer(&model, 8).micro_batch(1).devices([Device::cpu(); 3]);

        let losses = [split.evaluate(&data)?, trainer(&plain, 8).evaluate(&data)?];
        let [found, expected] = losses.map(|metrics| [metrics.loss() as f32]);
        assert_close(&found, &expected, 1e-4, &statistics);
        let [found, expected] = [split.predict(&data)?, trainer(&plain, 8).predict(&data)?];
        assert_close(&found.to_vec()?, &expected.to_vec()?, 1e-4, &statistics);
    }
    Ok(())
}

#[test]
fn a_budget_splits_batches_only_where_the_recipe_allows() -> Result<()> {
    alone(&[], || {
        let data = examples(26)?;
        let deep = |statistics| {
            let norm = || BatchNorm::new(3).statistics(statistics);
            let block = || Sequential::new().add(norm()).add(Lambda::new(Tensor::tanh)).add(norm());
            let body =
                (0..6).fold(Sequential::new().add(Dense::new(5, 512)), |all, _| all.add(block()));
            body.add(Flatten::new()).add(Dense::new(3 * 512, 3))
        };
        for (statistics, share) in [(WholeBatch, 0.7), (Groups(3), 0.3), (Frozen, 0.3)] {
            let expected = {
                let model = deep(statistics);
                Device::cpu().reset_peak();
                trainer(&model, 26).learning_rate(1e-3).planned(false).fit(&data, 2)?;
                state(&model)
            };
            let limit = (Device::cpu().memory().peak_bytes as f64 * share) as usize;
            Device::cpu().limit_memory(Some(limit.to_string().parse()?))?;
            let model = deep(statistics);
            let mut limited = trainer(&model, 26).learning_rate(1e-3);
            limited.fit(&data, 2)?;
            if statistics == WholeBatch {
                Device::cpu().limit_memory(Some("256KiB".parse()?))?;
                let refusal = trainer(&deep(statistics), 26).plan(&data);
                assert_refused(refusal, &["Batches stay whole", "--batch-norm 8"]);
            }
            Device::cpu().limit_memory(None)?;

            let measures = limited.current_plan().unwrap().measures().join("; ");
            assert_eq!(measures.contains("each pass"), statistics != WholeBatch, "{measures}");
            assert!(!measures.is_empty());
            assert_state(&model, &expected, &measures);
        }
        Ok(())
    })
}

#[test]
fn a_norm_after_most_of_the_work_lets_that_work_split() -> Result<()> {
    fn late(norm: impl Layer) -> Sequential {
        let body =
            Sequential::new().add(Dense::new(5, 32)).add(Lambda::new(|x| x.tanh()?.flatten()));
        body.add(Dense::new(96, 4)).add(norm).add(Dense::new(4, 3))
    }
    let (data, plain) = (examples(16)?, late(PlainNorm::new(4, WholeBatch)));
    trainer(&plain, 8).fit(&data, 2)?;
    for (workers, micro_batch) in [(1, Some(3)), (3, None)] {
        let model = late(BatchNorm::new(4));
        trainer(&model, 8)
            .devices(vec![Device::cpu(); workers])
            .micro_batch(micro_batch)
            .fit(&data, 2)?;
        assert_state(&model, &state(&plain), &workers);
    }
    Ok(())
}

#[test]
fn groups_before_a_loss_that_mixes_count_once() -> Result<()> {
    let centred = |model: Sequential| model.add(Lambda::new(|x| x.sub(&x.mean(0)?)));
    let (data, plain) = (examples(16)?, centred(plain_network(Groups(4))));
    trainer(&plain, 8).fit(&data, 2)?;
    for (workers, micro_batch) in [(1, Some(4)), (2, None)] {
        let model = centred(network(Groups(4), AS_IT_IS));
        trainer(&model, 8)
            .devices(vec![Device::cpu(); workers])
            .micro_batch(micro_batch)
            .fit(&data, 2)?;
        assert_state(&model, &state(&plain), &workers);
    }
    Ok(())
}

fn sequences() -> Result<Dataset> {
    let example = |(index, length): (usize, usize)| {
        let values = Field::float_sequence(numbers(2 * length, index as u64), &[2])?;
        Ok(Example::new(values, Field::id(index as u32 % 3)))
    };
    let examples = [3, 1, 4, 2, 7, 5, 1, 3].into_iter().enumerate().map(example);
    Ok(Dataset::from_examples(examples.collect::<Result<Vec<_>>>()?)?)
}

#[test]
fn a_group_of_sequences_takes_all_their_rows() -> Result<()> {
    fn pooled(norm: impl Layer) -> Sequential {
        let body = Sequential::new().add(Dense::new(2, 4)).add(norm);
        body.add(Lambda::new(|x| x.tanh()?.mean_sequences())).add(Dense::new(4, 3))
    }
    let (data, plain) = (sequences()?, pooled(PlainNorm::new(4, Groups(2))));
    trainer(&plain, 8).fit(&data, 2)?;
    let model = pooled(BatchNorm::new(4).statistics(Groups(2)));
    trainer(&model, 8).micro_batch_tokens(9).fit(&data, 2)?;
    assert_state(&model, &state(&plain), &"sequences");
    Ok(())
}

#[test]
fn groups_that_take_in_padding_are_not_split() -> Result<()> {
    let padded = |x: &Tensor| {
        let rows = x.rows().unwrap();
        let longest = rows.lengths().max().unwrap();
        let pad =
            |(index, length)| x.slice(0, rows.rows_of(index))?.pad(0, 0, longest - length, 0.0);
        let parts = rows.lengths().enumerate().map(pad).collect::<Result<Vec<_>>>()?;
        Tensor::stack(&Vec::from_iter(&parts), 0)?.transpose(1, 2)?.with_rows(rows.pooled())
    };
    let model = Sequential::new()
        .add(Lambda::new(padded))
        .add(BatchNorm::new(2).statistics(Groups(2)))
        .add(Lambda::new(|x| x.slice(2, 0..1)?.flatten()))
        .add(Dense::new(2, 3));
    let fit = || trainer(&model, 8).micro_batch(2).fit(&sequences()?, 1);
    assert_refused(fit(), &["would change the result", "longest example"]);
    Frozen.apply(&model)?;
    fit().map(drop)
}

#[test]
fn a_group_without_targets_still_counts_in_the_running_statistics() -> Result<()> {
    let labels = [vec![tealight::IGNORED_LABEL; 4], vec![0, 1, 2, 1]].concat();
    let inputs = Field::float_rows(numbers(8 * 15, 1), &[3, 5])?;
    let data = Dataset::from_arrays([inputs], [Field::id_rows(labels)])?;
    let (model, plain) = (network(Groups(4), AS_IT_IS), plain_network(Groups(4)));
    trainer(&plain, 8).shuffle(false).fit(&data, 2)?;
    trainer(&model, 8).shuffle(false).micro_batch(4).fit(&data, 2)?;
    assert_state(&model, &state(&plain), &"unlabelled");
    Ok(())
}

#[test]
fn one_value_for_each_channel_cannot_be_trained_on() -> Result<()> {
    for (statistics, count, place) in [(WholeBatch, 9, "a batch"), (Groups(4), 13, "a group")] {
        let model = network(statistics, AS_IT_IS);
        let outcome = trainer(&model, 8).fit(&examples(count)?, 1);
        assert_refused(outcome, &["`2.1` (BatchNorm)", place, "one value for each channel"]);
    }
    trainer(&network(Frozen, AS_IT_IS), 8).fit(&examples(9)?, 1).map(drop)
}

#[test]
fn a_recipe_is_read_from_text_and_set_for_a_whole_model() -> Result<()> {
    let data = examples(16)?;
    for statistics in RECIPES {
        let model = network(Groups(3), AS_IT_IS);
        statistics.to_string().parse::<BatchStatistics>()?.apply(&model)?;
        trainer(&model, 8).fit(&data, 1)?;
        assert_state(&model, &plainly_trained(statistics, &data, 8, 1)?, &statistics);
    }
    for text in ["0", "-4", "ghost", ""] {
        assert_refused(text.parse::<BatchStatistics>(), &["whole, frozen, or the number"]);
    }
    assert_refused(Groups(0).apply(&BatchNorm::new(1)), &["at least 1"]);
    Ok(())
}
