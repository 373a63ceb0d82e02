//! What a hand-written loop needs beside `backward` and `step`.

use tealight::prelude::*;

use crate::support::{assert_refused, devices, language_model, lines, random, sequences, weights};

fn train(model: &Sequential, optimizer: &mut Optimizer, steps: std::ops::Range<u64>) -> Result<()> {
    let batch = lines(&[3, 5, 2]).batches(&Batching::examples(3), 0, 0)?.next().unwrap()?;
    for step in steps {
        let loss = Pass::training(1, step)
            .run(|| model.forward(&batch.input(0)?)?.cross_entropy(&batch.target(0)?))?;
        optimizer.backward(&loss, batch.tokens())?;
        optimizer.step()?;
    }
    Ok(())
}

#[test]
fn a_saved_model_and_optimizer_go_on_to_the_same_bits() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [model_file, optimizer_file] = ["model", "optimizer"].map(|name| folder.path().join(name));
    for (device, has_8_bits) in devices().into_iter().flat_map(|own| [(own, false), (own, true)]) {
        let start = || {
            let model = language_model(0.2).add(Dense::new(13, 400));
            model.prepare(device, 1);
            let optimizer = Optimizer::new(Adam::new(0.1), model.parameters())
                .schedule(Schedule::linear().over(9))
                .eight_bit_state(has_8_bits);
            (model, optimizer)
        };
        let (model, mut optimizer) = start();
        train(&model, &mut optimizer, 0..3)?;
        model.save(&model_file)?;
        optimizer.save(&optimizer_file)?;
        train(&model, &mut optimizer, 3..6)?;
        let unbroken = weights(&model);

        // Load into a new optimizer, and into one whose state must be replaced.
        for (model, mut optimizer) in [start(), (model, optimizer)] {
            model.load(&model_file)?;
            optimizer.load(&optimizer_file)?;
            train(&model, &mut optimizer, 3..6)?;
            assert_eq!((weights(&model), optimizer.updates()), (unbroken.clone(), 6));
        }
    }
    Ok(())
}

#[test]
fn another_optimizers_file_is_refused() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (path, dense) = (folder.path().join("state"), Dense::new(2, 3));
    let adam = |model: &Dense| Optimizer::new(Adam::new(0.1), model.parameters());
    adam(&dense).save(&path)?;
    assert_refused(adam(&Dense::new(4, 3)).load(&path), &["state", "[3, 2] there and [3, 4] here"]);
    let mut other = Optimizer::new(RmsProp::new(0.1), dense.parameters());
    assert_refused(other.load(&path), &["holds Adam in 32 bits for 2 parameters"]);
    dense.save(&path)?;
    assert_refused(adam(&dense).load(&path), &["Optimizer::save"]);
    Ok(())
}

#[test]
fn noise_is_standard_normal_and_the_same_in_every_split() -> Result<()> {
    let draw = |number, lengths: &[usize], first| {
        let rows = Rows::sequences(lengths.iter().copied())?.starting_at(first);
        Pass::training(3, number).run(|| Tensor::normal_noise(&rows, [50, 20])?.to_vec())
    };
    let whole = draw(0, &[3, 0, 5, 2], 0)?;
    assert_eq!(whole, [draw(0, &[3, 0], 0)?, draw(0, &[5, 2], 2)?].concat());
    assert_ne!(whole, draw(1, &[3, 0, 5, 2], 0)?);
    let moment = |power| whole.iter().map(|value| value.powi(power)).sum::<f32>() / 1e4;
    assert!(moment(1).abs() < 0.04 && (moment(2) - 1.0).abs() < 0.06, "not a standard normal");
    let input = sequences(&[3, 0, 5, 2], 1000, 0);
    assert_eq!(whole, Pass::training(3, 0).run(|| input.normal_noise_like()?.to_vec())?);
    assert_refused(input.normal_noise_like(), &["Pass::training"]);
    Ok(())
}

#[test]
fn optimizers_on_one_float16_loss_skip_and_step_together() -> Result<()> {
    let [steep, flat] = [1.0, 1.0].map(|value| Parameter::new([1], Initializer::Constant(value)));
    let sgd = |parameter: &Parameter| Optimizer::new(Sgd::new(0.25), [parameter.clone()]);
    let (mut first, mut second) = (sgd(&flat).precision(Precision::MixedF16), sgd(&steep));
    // Only the second's gradient overflows, and only at the first scale of 2¹⁵.
    let loss = || {
        let sixteen_bits = steep.tensor().to_dtype(DType::F16)?.to_dtype(DType::F32)?;
        sixteen_bits.scale(2.0)?.add(&flat.tensor())
    };
    let values = || [&flat, &steep].map(|parameter| parameter.tensor().to_scalar().unwrap());

    first.backward(&loss()?, 1)?;
    assert_refused(second.step(), &["loss scale", "step_together"]);
    let steps = Optimizer::step_together([&mut first, &mut second])?;
    assert_eq!((steps.map(|step| step.is_applied), values()), ([false; 2], [1.0, 1.0]));

    first.backward(&loss()?, 1)?;
    let steps = Optimizer::step_together([&mut first, &mut second])?;
    assert_eq!((steps.map(|step| step.gradient_norm), values()), ([1.0, 2.0], [0.75, 0.5]));

    loss()?.backward()?;
    assert_refused(first.step(), &["optimizer.backward"]);
    first.backward(&loss()?, 1)?;
    assert_refused(first.step(), &["optimizer.backward"]);
    assert_refused(Optimizer::step_together([&mut sgd(&steep), &mut first]), &["MixedF16"]);
    Ok(())
}

#[test]
fn mistakes_that_would_silently_change_the_training_are_refused() -> Result<()> {
    let rows = |shape: &[usize]| random(shape, 0).with_rows(Rows::examples(3));
    assert_refused(rows(&[3, 1])?.sub(&rows(&[3])?), &["[3, 1]", "[3]", "unsqueeze"]);
    assert_refused(rows(&[3, 4, 2])?.mean_sequences(), &["Rows::sequences", "mean(1)"]);

    let data =
        Dataset::from_arrays([Field::float_rows([1.0, 2.0], &[1])?], [Field::id_rows([0, 1])])?;
    let one_number = Dense::new(1, 1);
    assert_refused(Trainer::new(&one_number, Sgd::new(0.1)).predict(&data), &["Regression"]);

    let noisy = CandleLayer::function(|input| tealight::candle_nn::ops::dropout(input, 0.5));
    let input = rows(&[3, 40])?;
    assert_refused(
        Pass::training(0, 0).run(|| noisy.forward(&input)),
        &["another result each time"],
    );
    Ok(())
}
