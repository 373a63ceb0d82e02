//! Running statistics in saved models, checkpoints, averages and adapters.

use tealight::prelude::BatchStatistics::{Frozen, Groups, WholeBatch};
use tealight::prelude::*;
use tealight::{Adapters, candle_core};

use super::support::*;

fn fresh(statistics: BatchStatistics) -> Sequential {
    network(statistics, |block| block)
}

#[test]
fn the_count_of_batches_is_saved_as_an_integer_and_may_be_absent() -> Result<()> {
    let (folder, model, loaded) = (tempfile::tempdir()?, fresh(WholeBatch), fresh(WholeBatch));
    let path = folder.path().join("model.safetensors");
    trainer(&model, 8).fit(&examples(24)?, 1)?;
    model.save(&path)?;
    let mut stored = candle_core::safetensors::load(&path, &candle_core::Device::Cpu)?;
    assert_eq!(stored["0.1.num_batches_tracked"].to_scalar::<i64>()?, 3);
    loaded.load(&path)?;
    assert_eq!(state(&loaded), state(&model));

    stored.retain(|name, _| !name.ends_with("num_batches_tracked"));
    candle_core::safetensors::save(&stored, folder.path().join("old.safetensors"))?;
    loaded.load(folder.path().join("old.safetensors"))?;
    assert_eq!(batches_tracked(&loaded), 0.0);
    Ok(())
}

#[test]
fn a_resumed_run_has_the_same_bits_and_must_keep_its_recipe() -> Result<()> {
    let (data, folder, whole) = (examples(24)?, tempfile::tempdir()?, fresh(Groups(4)));
    let run = |model, steps| {
        let checkpoints = Checkpoints::new(folder.path()).every(1).resume(true);
        trainer(model, 8).micro_batch(4).checkpoints(checkpoints).fit_steps(&data, steps)
    };
    trainer(&whole, 8).micro_batch(4).fit_steps(&data, 5)?;
    let models = [fresh(Groups(4)), fresh(Groups(2)), fresh(Groups(4))];
    run(&models[0], 2)?;
    assert_refused(run(&models[1], 5), &["by 4 examples", "by 2 examples"]);
    run(&models[2], 5)?;
    assert_eq!(state(&models[2]), state(&whole));
    Ok(())
}

#[test]
fn the_best_epoch_comes_back_with_its_own_statistics() -> Result<()> {
    let (data, folder, model) = (examples(16)?, tempfile::tempdir()?, fresh(WholeBatch));
    // Loaded, since weights that are frozen in their file have no copy.
    fresh(WholeBatch).save(folder.path().join("start.safetensors"))?;
    model.load(folder.path().join("start.safetensors"))?;
    let mut scores = [3.0, 1.0, 2.0].into_iter();
    let validate =
        move |_: &_, _: &_| Ok(Metrics::from_means(1, [("loss", scores.next().unwrap_or(1.0))]));
    trainer(&model, 8).validator(validate).keep_best(Monitor::lowest("loss")).fit(&data, 3)?;

    let two_epochs = fresh(WholeBatch);
    two_epochs.load(folder.path().join("start.safetensors"))?;
    trainer(&two_epochs, 8).fit(&data, 2)?;
    assert_eq!((state(&model), batches_tracked(&model)), (state(&two_epochs), 4.0));
    Ok(())
}

#[test]
fn the_moving_average_of_the_weights_leaves_the_statistics_to_training() -> Result<()> {
    let (data, model) = (examples(16)?, fresh(WholeBatch));
    trainer(&model, 8).ema(0.5).validation(&data).fit(&data, 2)?;
    let expected = plainly_trained(WholeBatch, &data, 8, 2)?;
    for (((name, found), (_, expected)), own) in
        state(&model).iter().zip(&expected).zip(model.parameters())
    {
        match own.is_statistic() {
            true => assert_close(found, expected, 1e-4, name),
            false => assert_ne!(found, expected),
        }
    }
    Ok(())
}

#[test]
fn adapters_take_along_the_statistics_that_their_training_has_moved() -> Result<()> {
    let (data, folder) = (examples(16)?, tempfile::tempdir()?);
    let base = folder.path().join("base.safetensors");
    fresh(WholeBatch).save(&base)?;
    for (statistics, moves) in [(WholeBatch, 2.0), (Frozen, 0.0)] {
        let (model, loaded) = (fresh(statistics), fresh(statistics));
        model.load(&base)?;
        Lora::new(2).apply(&model)?;
        trainer(&model, 8).fit(&data, 1)?;
        assert_eq!(batches_tracked(&model), moves);
        let adapter = folder.path().join(statistics.to_string());
        Adapters::of(&model).save(&adapter, None, None)?;

        loaded.load(&base)?;
        let adapters = Adapters::load(&loaded, &adapter)?;
        assert_eq!(state(&loaded), state(&model));
        adapters.merge()?;
        assert!(loaded.parameters().iter().all(|own| own.is_frozen() == own.is_statistic()));
    }
    Ok(())
}
