//! Mistakes get an error that names the layer, the cause and the remedy.

use tealight::prelude::*;

use crate::support::{WORDS, assert_refused, devices, language_model, lines, weights};

fn fit(model: &Sequential, data: &Dataset) -> Result<History> {
    Trainer::new(model, Adam::new(0.1)).batch_size(1).shuffle(false).progress(false).fit(data, 1)
}

#[test]
fn layers_with_mismatched_widths_are_both_named() {
    let model = Sequential::new()
        .add(Embedding::new(WORDS, 5))
        .add(Lstm::new(5, 7))
        .add(Dropout::new(0.5))
        .add(SoftmaxHead::new(8, WORDS));
    assert_refused(
        fit(&model, &lines(&[3])),
        &["layer `1` (Lstm)", "layer `3` (SoftmaxHead)", "7", "8"],
    );
}

#[test]
fn an_id_or_a_label_past_the_vocabulary_is_found_before_the_first_step() -> Result<()> {
    let fine = Example::new(Field::id_sequence([1, 2]), Field::id_sequence([2, 3]));
    for (last, parts) in [
        (
            Example::new(Field::id_sequence([13]), Field::id_sequence([1])),
            ["layer `0` (Embedding)", "the id 13"],
        ),
        (
            Example::new(Field::id_sequence([1]), Field::id_sequence([40])),
            ["layer `3` (SoftmaxHead)", "the label 40"],
        ),
    ] {
        let model = language_model(0.0);
        model.prepare(Device::cpu(), 0);
        let before = weights(&model);
        assert_refused(fit(&model, &Dataset::from_examples([fine.clone(), last])?), &parts);
        assert_eq!(weights(&model), before);
    }
    Ok(())
}

#[test]
fn labels_for_each_token_do_not_fit_a_last_only_layer() {
    let model = Sequential::new().add(Lstm::new(WORDS, 4).last()).add(SoftmaxHead::new(4, WORDS));
    assert_refused(fit(&model, &lines(&[3])), &["one label for each row", ".last()"]);
}

#[derive(Module)]
struct Logarithm;

impl Layer for Logarithm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.log()
    }
}

#[test]
fn a_nan_names_the_step_and_its_first_layer_and_spares_the_weights() -> Result<()> {
    let rows = Field::float_rows([1.0, 2.0, -1.0, 3.0], &[1])?;
    let data = Dataset::from_arrays([rows], [Field::id_rows([0, 1, 0, 1])])?;
    for device in devices() {
        let model =
            Sequential::new().add(Logarithm).add(Dense::new(1, 3)).add(SoftmaxHead::new(3, 2));
        let mut trainer = Trainer::new(&model, Adam::new(0.1))
            .device(device)
            .batch_size(1)
            .shuffle(false)
            .progress(false);
        assert_refused(trainer.fit(&data, 1), &["step 3", "layer `0` (Logarithm)", "log"]);
        assert_eq!(trainer.history().steps(), 2);
        assert!(weights(&model).iter().all(|weight| weight.is_finite()));
    }
    Ok(())
}

#[test]
fn a_nan_in_the_data_is_blamed_on_the_data() -> Result<()> {
    let data = Dataset::from_arrays(
        [Field::float_rows([1.0, f32::NAN], &[1])?],
        [Field::id_rows([0, 1])],
    )?;
    let model = Sequential::new()
        .add(Dense::new(1, 3).activation(Activation::Relu))
        .add(SoftmaxHead::new(3, 2));
    assert_refused(fit(&model, &data), &["clean the data"]);
    Ok(())
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let (model, data) = (language_model(0.0), lines(&[3]));
    let trainer = |rate| Trainer::new(&model, Adam::new(rate)).progress(false);
    assert_refused(trainer(-1.0).fit(&data, 1), &["learning rate is -1"]);
    assert_refused(trainer(0.1).batch_size(0).fit(&data, 1), &["at least 1"]);
    assert_refused(trainer(0.1).micro_batch(0).fit(&data, 1), &["micro-batch"]);
    assert_refused(trainer(0.1).clip_norm(0.0).fit(&data, 1), &["clipping"]);
    assert_refused(trainer(0.1).gpu_memory("lots").fit(&data, 1), &["lots"]);
    assert_refused(trainer(0.1).fit(&lines(&[0, 0]), 1), &["no targets"]);
    assert_refused(fit(&language_model(1.0), &data), &["dropout probability is 1"]);
    assert_refused("tpu".parse::<Device>(), &["tpu", "cuda:N"]);
    assert_refused(Device::cuda(99), &["cuda:99"]);
}

#[test]
fn a_panic_in_the_data_thread_reaches_the_caller() {
    let data = Dataset::from_iterator(|_| {
        (0..9).map(|index| {
            assert!(index < 5, "the sensor is gone");
            Example::new(Field::id_sequence([1]), Field::id_sequence([2]))
        })
    });
    assert_refused(fit(&language_model(0.0), &data), &["the sensor is gone"]);
}
