//! Against PyTorch's `nn.Transformer`. `scripts/translation_reference.py` makes the fixtures.

use std::collections::HashMap;
use std::fs;

use serde::Deserialize;
use tealight::DType;
use tealight_nn::TensorFile;

use super::*;
use crate::distance::{compare_gradients, distance};
use crate::support::*;

const FIXTURE: &str = "tests/fixtures/pytorch/transformer";

#[derive(Deserialize)]
struct Fixture {
    pairs: Vec<[Vec<u32>; 2]>,
    logits: Vec<f32>,
    losses: Vec<f32>,
}

fn loaded(suffix: &str, device: Device) -> Result<Transformer> {
    let config = TransformerConfig::tiny(23).with_layers(2, 2).with_sizes(8, 2, 12);
    let model = Transformer::new(&config.with_dropout(0.0))?;
    model.prepare(device, 0);
    model.load(format!("{FIXTURE}{suffix}.safetensors")).map(|()| model)
}

#[test]
fn logits_gradients_and_updates_are_those_of_pytorch() -> Result<()> {
    let fixture: Fixture =
        serde_json::from_slice(&fs::read(format!("{FIXTURE}.json"))?).map_err(Error::other)?;
    let examples = || fixture.pairs.iter().map(|[source, target]| pair(source, target));
    let batch = Batch::from_examples(examples().take(4))?;
    on_every_device(|device| {
        let model = loaded("", device)?;
        let logits = Pass::inference().run(|| model.run(&batch.input_tensors()?)?.to_vec())?;
        assert_close(&logits, &fixture.logits, 1e-4);

        let task = Classification::new().label_smoothing(0.1);
        let score = Pass::training(0, 0).run(|| task.score(&model, &batch))?;
        score.loss().backward_scaled(1.0 / batch.target(0)?.element_count() as f32)?;
        let expected: HashMap<_, _> =
            loaded("_gradients", Device::cpu())?.named_parameters().into_iter().collect();
        let gradient_error = compare_gradients(&model, |name| expected[name].tensor().to_vec())?;

        let history = trainer(&model, 0.02, device)
            .schedule(Schedule::inverse_square_root(3))
            .batch_size(4)
            .fit_steps(&Dataset::from_examples(examples())?, fixture.losses.len())?;
        let loss_error = distance(history.losses(), &fixture.losses);
        println!("gradients {gradient_error:.3} of their allowance, losses {loss_error:.1e}");
        assert!(loss_error <= 1e-4, "{:?}", history.losses());
        Ok(())
    })
}

#[test]
fn a_saved_model_has_the_tensors_of_pytorchs_state_dict() -> Result<()> {
    on_every_device(|device| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model.safetensors");
        loaded("", device)?.save(&path)?;
        let tensors = |file: TensorFile| {
            let tensor = |name: String| {
                let contents = (file.shape(&name).map(Vec::from), file.read_floats(&name)?);
                Ok((name, contents))
            };
            file.names().into_iter().map(tensor).collect::<Result<HashMap<_, _>>>()
        };
        let original = TensorFile::open(format!("{FIXTURE}.safetensors").as_ref())?;
        assert_eq!(tensors(TensorFile::open(&path)?)?, tensors(original)?);
        Ok(())
    })
}

#[test]
fn the_base_preset_has_as_many_weights_as_pytorchs() -> Result<()> {
    let model = Transformer::new(&TransformerConfig::base(32_000))?;
    assert_eq!(model.parameter_count(), 44_140_544 + 32_000 * 512);
    Ok(())
}

#[test]
fn a_mixed_head_rounds_its_inputs_and_nothing_else() -> Result<()> {
    // More classes than one tile has on the CPU.
    let (rows, classes, width) = (520, 2100, 4);
    let labels = Tensor::ids(Vec::from_iter((0..rows as u32).map(|row| row * 4)), [rows])?;
    on_every_device(|device| {
        let rounded = |tensor: Tensor| tensor.to_dtype(DType::BF16)?.to_dtype(DType::F32);
        let run = |head: SoftmaxHead, input: Tensor, weight: Tensor| {
            let (head, input) = (prepared(head, device)?, input.tracked()?);
            head.weight().set(&weight)?;
            let pass = Pass::training(0, 0).precision(Precision::MixedBf16);
            let loss = pass.run(|| head.forward(&input)?.cross_entropy(&labels))?;
            loss.backward()?;
            let for_input = input.gradient().expect("it is tracked").to_vec()?;
            Result::<_>::Ok((loss.to_scalar()?, for_input, take_gradients(&head)?))
        };
        let head = || SoftmaxHead::new(width, classes);
        let input = random(1, &[rows, width], device)?.scale(9.0)?;
        let weight = random(2, &[classes, width], device)?;
        let mixed = run(head().mixed(), input.clone(), weight.clone())?;
        let exact = run(head(), input.clone(), weight.clone())?;
        let expected = run(head(), rounded(input)?, rounded(weight)?)?;
        assert!((mixed.0 - expected.0).abs() < 0.1 * (mixed.0 - exact.0).abs());
        assert_close(&mixed.1, &expected.1, 1e-2);
        assert_close(&mixed.2, &expected.2, 1e-2);
        Ok(())
    })
}
