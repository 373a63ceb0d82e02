//! The built-in layers. `pytorch` compares their values with PyTorch's.

use tealight::prelude::*;
use tealight::{CrossEntropyOptions, DType, GradientCheck};

use crate::support::{assert_close, devices, random, sequences, take_gradients, weights};

const LENGTHS: [usize; 4] = [3, 0, 5, 1];

fn recurrent_layers() -> Vec<Box<dyn Layer>> {
    vec![
        Box::new(Lstm::new(3, 5)),
        Box::new(Lstm::new(3, 5).last()),
        Box::new(Gru::new(3, 5)),
        Box::new(Gru::new(3, 5).last()),
        Box::new(Bidirectional::new(Lstm::new(3, 5))),
        Box::new(Bidirectional::new(Gru::new(3, 5).last())),
    ]
}

#[test]
fn recurrent_gradients_agree_with_finite_differences() -> Result<()> {
    let ids =
        Tensor::ids([2, 0, 1, 1, 2, 2, 0, 1, 0], [9])?.with_rows(Rows::sequences(LENGTHS)?)?;
    for device in devices() {
        for layer in recurrent_layers() {
            layer.prepare(device, 0);
            let check = GradientCheck::new().parameters(layer.parameters()).samples(8);
            for input in [sequences(&LENGTHS, 3, 0), ids.clone()] {
                check.run(&[input], |input| layer.forward(&input[0]))?;
            }
        }
    }
    Ok(())
}

#[test]
fn gradients_flow_through_the_initial_and_the_final_state() -> Result<()> {
    let inputs = [sequences(&LENGTHS, 3, 0), random(&[4, 5], 1), random(&[4, 5], 2)];
    for device in devices() {
        let (lstm, gru) = (Lstm::new(3, 5), Gru::new(3, 5));
        lstm.prepare(device, 0);
        gru.prepare(device, 0);
        GradientCheck::new().parameters(lstm.parameters()).samples(8).run(&inputs, |x| {
            let initial = LstmState { hidden: x[1].clone(), cell: x[2].clone() };
            let (output, last) = lstm.forward_from(&x[0], Some(&initial))?;
            Tensor::concatenate(&[&output, &last.hidden, &last.cell], 0)
        })?;
        GradientCheck::new().parameters(gru.parameters()).samples(8).run(&inputs[..2], |x| {
            let (output, last) = gru.forward_from(&x[0], Some(&x[1]))?;
            Tensor::concatenate(&[&output, &last], 0)
        })?;
    }
    Ok(())
}

#[test]
fn a_sequence_read_in_two_parts_ends_in_the_same_state() -> Result<()> {
    let (lstm, whole) = (Lstm::new(3, 5), random(&[1, 7, 3], 0));
    let (_, middle) = lstm.forward_from(&whole.slice(1, 0..4)?, None)?;
    let (_, end) = lstm.forward_from(&whole.slice(1, 4..7)?, Some(&middle))?;
    let (_, expected) = lstm.forward_from(&whole, None)?;
    assert_close("hidden", &end.hidden.to_vec()?, &expected.hidden.to_vec()?, 1e-6);
    assert_close("cell", &end.cell.to_vec()?, &expected.cell.to_vec()?, 1e-6);
    Ok(())
}

#[test]
fn packed_neighbours_do_not_leak_into_a_sequence() -> Result<()> {
    let packed = sequences(&LENGTHS, 3, 0);
    let alone = packed.slice(0, 3..8)?.with_rows(Rows::sequences([5])?)?;
    for layer in recurrent_layers() {
        let together = layer.forward(&packed)?;
        let own = together.slice(0, together.rows().unwrap().rows_of(2))?;
        assert_close(layer.kind(), &own.to_vec()?, &layer.forward(&alone)?.to_vec()?, 1e-6);
    }
    Ok(())
}

#[test]
fn ids_stand_for_one_hot_rows() -> Result<()> {
    let one_hot = Tensor::new([0., 0., 1., 1., 0., 0., 0., 0., 1.], [1, 3, 3])?;
    for layer in recurrent_layers() {
        let found = layer.forward(&Tensor::ids([2, 0, 2], [1, 3])?)?;
        assert_close(layer.kind(), &found.to_vec()?, &layer.forward(&one_hot)?.to_vec()?, 1e-6);
    }
    Ok(())
}

#[test]
fn a_head_of_many_tiles_matches_the_whole_logits() -> Result<()> {
    let (rows, classes) = (601, 4099);
    let labels = Tensor::ids(Vec::from_iter((0..rows as u32).map(|row| row * 997 % 4099)), [rows])?;
    for device in devices() {
        let head = SoftmaxHead::new(3, classes);
        head.prepare(device, 0);
        let results = |is_whole: bool| {
            let input = random(&[rows, 3], 0).scale(30.0)?.tracked()?;
            let logits = head.forward(&input)?;
            let classified = if is_whole { logits.scale(1.0)? } else { logits }
                .classify(&labels, CrossEntropyOptions::new().label_smoothing(0.1))?;
            classified.loss.backward()?;
            let sums = vec![classified.loss.to_scalar()?, classified.correct.to_scalar()?];
            Result::<_>::Ok([sums, input.gradient().unwrap().to_vec()?, take_gradients(&head)])
        };
        for (tiled, whole) in results(false)?.iter().zip(&results(true)?) {
            assert_close("the head", tiled, whole, 1e-5);
        }
    }
    Ok(())
}

#[test]
fn mixed_precision_keeps_the_head_the_cell_and_the_gradients_in_float32() -> Result<()> {
    for (device, precision) in devices().into_iter().flat_map(|device| {
        [Precision::MixedF16, Precision::MixedBf16].map(|precision| (device, precision))
    }) {
        let model =
            Sequential::new().add(Dense::new(3, 4)).add(Dense::new(4, 4).precision(Precision::F32));
        let (lstm, head, input) = (Lstm::new(3, 4), SoftmaxHead::new(4, 2), sequences(&[3], 3, 0));
        [&model as &dyn Module, &lstm, &head].iter().for_each(|module| module.prepare(device, 0));
        Pass::training(0, 0).precision(precision).run(|| {
            assert_eq!(model.layers()[0].forward(&input)?.dtype(), precision.dtype());
            assert_eq!(model.forward(&input)?.dtype(), DType::F32);
            let (output, state) = lstm.forward_from(&input, None)?;
            assert_eq!((output.dtype(), state.cell.dtype()), (precision.dtype(), DType::F32));
            assert_eq!(head.forward(&output)?.dtype(), DType::F32);
            head.forward(&output)?.cross_entropy(&Tensor::ids([0, 1, 0], [3])?)?.backward()
        })?;
        assert_eq!(lstm.parameters()[0].gradient()?.unwrap().dtype(), DType::F32);
    }
    Ok(())
}

#[derive(Module)]
struct Tied {
    embedding: Embedding,
    head: SoftmaxHead,
}

#[test]
fn a_tied_table_is_counted_once_and_gets_both_gradients() -> Result<()> {
    let embedding = Embedding::new(6, 3);
    let model = Tied { head: SoftmaxHead::tied_to(&embedding), embedding };
    assert_eq!(model.parameter_count(), 6 * 3 + 6);
    model.embedding.weight().set(&random(&[6, 3], 0))?;
    let (ids, labels) = (Tensor::ids([1, 4, 1], [3])?, Tensor::ids([4, 1, 0], [3])?);
    GradientCheck::new()
        .parameters(model.parameters())
        .run(&[], |_| model.head.forward(&model.embedding.forward(&ids)?)?.cross_entropy(&labels))
}

#[test]
fn frozen_layers_stay_as_they_are_and_pass_gradients_on() -> Result<()> {
    let model = Sequential::new()
        .add(Embedding::new(13, 3))
        .add(Lstm::new(3, 4).frozen())
        .add(SoftmaxHead::new(4, 13));
    let mut trainer = Trainer::new(&model, AdamW::new(0.1).weight_decay(0.0)).progress(false);
    assert!(trainer.summary().to_string().contains("(144 frozen)"));
    let before = Vec::from_iter(model.layers().iter().map(weights));
    trainer.fit(&crate::support::lines(&[4, 6]), 2)?;
    let changed = model.layers().iter().zip(before).map(|(layer, before)| weights(layer) != before);
    assert_eq!(Vec::from_iter(changed), [true, false, true]);
    Ok(())
}

#[test]
fn the_summary_shows_where_each_layer_lives() {
    let model = Sequential::new()
        .add(CpuEmbedding::new(1000, 8))
        .add(Lstm::new(8, 4))
        .add(SoftmaxHead::new(4, 1000));
    for device in devices() {
        let trainer =
            Trainer::new(&model, Adam::new(0.1)).device(device).precision(Precision::MixedF16);
        let summary = trainer.summary();
        let rows = summary
            .rows()
            .iter()
            .map(|row| (row.kind, row.device, row.precision, row.parameters, row.bytes));
        assert_eq!(
            Vec::from_iter(rows),
            [
                ("CpuEmbedding", Device::cpu(), Precision::MixedF16, 8000, 32_000),
                ("Lstm", device, Precision::MixedF16, 224, 896),
                ("SoftmaxHead", device, Precision::F32, 5000, 20_000),
            ]
        );
        assert!(summary.to_string().contains("8 → 4"), "{summary}");
    }
}
