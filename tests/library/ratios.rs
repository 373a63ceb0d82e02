//! Precision, recall, F1 and other ratios of sums.

use tealight::IGNORED_LABEL;
use tealight::prelude::*;

use crate::support::{assert_close, assert_refused, devices, random};

/// Its logits are its inputs, and it has a weight so that it can be placed.
fn echo(width: usize) -> Result<Dense> {
    let model = Dense::new(width, width);
    let identity = Vec::from_iter((0..width * width).map(|at| f32::from(at % (width + 1) == 0)));
    let [weight, bias] = &model.parameters()[..] else { unreachable!() };
    weight.set(&Tensor::new(identity, [width, width])?)?;
    bias.set(&Tensor::new(vec![0.0; width], [width])?)?;
    Ok(model)
}

fn examples(logits: impl Fn(u32) -> Vec<f32>, answers: &[u32], labels: &[u32]) -> Result<Dataset> {
    let example = |(&answer, &label)| Example::new(Field::floats(logits(answer)), Field::id(label));
    Ok(Dataset::from_examples(answers.iter().zip(labels).map(example))?)
}

fn one_hot(classes: u32) -> impl Fn(u32) -> Vec<f32> {
    move |answer| (0..classes).map(|class| f32::from(class == answer)).collect()
}

fn assert_scores(
    task: impl Task<Dense> + Clone,
    width: usize,
    data: &Dataset,
    expected: [f32; 3],
) -> Result<()> {
    let alone = devices().into_iter().map(|device| vec![device]);
    for devices in alone.chain([vec![Device::cpu(); 2]]) {
        for (batch_size, micro_batch) in [(32, None), (3, None), (7, Some(2))] {
            let model = echo(width)?;
            let trainer = Trainer::with_task(&model, Sgd::new(0.1), task.clone());
            let trainer = trainer.devices(devices.clone()).batch_size(batch_size);
            let metrics = trainer.micro_batch(micro_batch).evaluate(data)?;
            let found = ["precision", "recall", "f1"].map(|name| metrics.get(name).unwrap() as f32);
            assert_close(&format!("{batch_size}, {devices:?}"), &found, &expected, 1e-6);
        }
    }
    Ok(())
}

// The expected values are those of scikit-learn's `precision_recall_fscore_support`.

#[test]
fn macro_averages_are_scikit_learns_for_any_batch_size() -> Result<()> {
    // Class 3 is never the answer, 4 is never the label, and 5 is only an ignored row's answer.
    let answers = [0, 0, 1, 1, 1, 1, 4, 0, 2, 1, 5];
    let labels = [0, 0, 0, 1, 1, 1, 2, 3, 2, 0, IGNORED_LABEL];
    let task = Classification::new().precision_recall_f1(Average::Macro);
    let data = examples(one_hot(6), &answers, &labels)?;
    assert_scores(task, 6, &data, [0.453_333_3, 0.4, 0.397_619_05])?;

    let binary = Classification::new().precision_recall_f1(Average::Binary);
    assert_refused(Predictor::with_task(&echo(6)?, binary).evaluate(&data), &["Average::Macro"]);
    Ok(())
}

#[test]
fn binary_scores_are_scikit_learns_for_any_batch_size() -> Result<()> {
    let labels = [1, 1, 0, 1, 0, 0, 1, 1];
    for (answers, expected) in
        [([1, 0, 1, 1, 0, 0, 0, 0], [0.666_666_7, 0.4, 0.5]), ([0; 8], [0.0; 3])]
    {
        let of_two = Classification::new().precision_recall_f1(Average::Binary);
        assert_scores(of_two, 2, &examples(one_hot(2), &answers, &labels)?, expected)?;
        let data = examples(|answer| vec![answer as f32 - 0.5], &answers, &labels)?;
        assert_scores(BinaryClassification::new().precision_recall_f1(), 1, &data, expected)?;
    }
    Ok(())
}

struct RelativeError;

impl Task<Dense> for RelativeError {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Dense, batch: &Batch) -> Result<Score> {
        let targets = batch.target(0)?;
        let errors = model.forward(&batch.input(0)?)?.sub(&targets)?.abs()?;
        Ok(Score::new(errors.sum_all()?).ratio("relative_error", errors, targets.abs()?))
    }
}

#[test]
fn a_tasks_own_ratio_divides_the_sums_over_all_the_data() -> Result<()> {
    let [inputs, targets] = [[2., 2., 9.], [1., -2., 7.]].map(|own| Field::float_rows(own, &[1]));
    let (data, model) = (Dataset::from_arrays([inputs?], [targets?])?, echo(1)?);
    for batch_size in [1, 2, 3] {
        let predictor = Predictor::with_task(&model, RelativeError).batch_size(batch_size);
        assert_eq!(predictor.evaluate(&data)?.get("relative_error"), Some(0.7));
    }
    Ok(())
}

#[test]
fn f1_picks_the_best_epoch_and_resumes_within_an_epoch() -> Result<()> {
    let inputs = Field::float_rows(random(&[12, 2], 1).to_vec()?, &[2])?;
    let labels = Field::id_rows([0, 1, 2, 1, 0, 2, 2, 1, 1, 0, 1, 1]);
    let data = Dataset::from_arrays([inputs], [labels])?;
    let folders = [tempfile::tempdir()?, tempfile::tempdir()?];
    let fit = |folder: usize, steps| {
        let task = Classification::new().precision_recall_f1(Average::Macro);
        Trainer::with_task(&SoftmaxHead::new(2, 3), Adam::new(0.3), task)
            .batch_size(4)
            .validation(&data)
            .keep_best(Monitor::highest("f1"))
            .checkpoints(Checkpoints::new(folders[folder].path()).resume(true))
            .progress(false)
            .fit_steps(&data, steps)
    };
    let whole = fit(0, 12)?;
    fit(1, 4)?;
    assert_eq!(fit(1, 12)?.epochs(), whole.epochs());
    let f1 = |metrics: Option<&Metrics>| metrics.unwrap().get("f1").unwrap();
    let best = whole.epochs().iter().map(|epoch| f1(epoch.validation())).fold(0.0, f64::max);
    assert!(best > 0.0 && f1(whole.validation()) == best);
    Ok(())
}
