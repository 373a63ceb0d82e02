//! Training in 16 bits, and the parts that stay in float32.

use tealight::DType;
use tealight::prelude::*;

use crate::emulator::{assert_counters, emulated};
use crate::support::{Words, assert_close, assert_says, card, in_16_bits};

in_16_bits!(a_hundred_updates_end_within_two_percent_of_float32);
fn a_hundred_updates_end_within_two_percent_of_float32(precision: Precision) -> Result<()> {
    let card = card()?;
    let words = Words { vocabulary: 12, batch_size: 16, ..Words::SMALL };
    let losses = |precision| words.losses([Device::cpu(), card], precision, 100);
    let exact = losses(Precision::F32)?;
    assert!(exact[99] < 0.8 * exact[0], "the model has not learnt: {exact:?}");

    let mixed = losses(precision)?;

    assert_ne!(mixed, exact);
    assert_close(&mixed[99..], &exact[99..], 0.02);
    Ok(())
}

#[test]
fn a_layer_can_opt_out_to_float32() -> Result<()> {
    let card = card()?;
    let beyond_f16 = Tensor::new([3e5, -1e5], [1, 2])?;
    let run = |layer: Block<Dense>, precision| {
        layer.prepare(card, 0);
        Pass::inference().precision(precision).run(|| layer.forward(&beyond_f16))
    };
    let layer = || Block::new(Dense::new(2, 3));

    let mixed = run(layer(), Precision::MixedF16)?;
    let opted_out = run(layer().precision(Precision::F32), Precision::MixedF16)?;

    assert_eq!((mixed.dtype(), opted_out.dtype()), (DType::F16, DType::F32));
    assert!(mixed.to_vec()?.iter().all(|value| !value.is_finite()));
    assert_eq!(opted_out.to_vec()?, run(layer(), Precision::F32)?.to_vec()?);
    Ok(())
}

in_16_bits!(the_head_and_the_gradients_are_float32);
fn the_head_and_the_gradients_are_float32(precision: Precision) -> Result<()> {
    let card = card()?;
    let input = Tensor::new([1.000_1, -2.000_3, 0.300_07, 4.000_9], [2, 2])?;
    let loss_and_gradient = |precision| -> Result<_> {
        let head = SoftmaxHead::new(2, 5);
        head.prepare(card, 0);
        let labels = Tensor::ids([1, 4], [2])?;
        let pass = Pass::training(0, 0).precision(precision);
        let loss = pass.run(|| head.forward(&input)?.cross_entropy(&labels))?;
        loss.backward()?;
        Ok((loss.to_scalar()?, head.weight().gradient()?.unwrap().to_vec()?))
    };

    assert_eq!(loss_and_gradient(precision)?, loss_and_gradient(Precision::F32)?);
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_without_f16_defaults_to_float32_and_refuses_16_bits() -> Result<()> {
    emulated(&[("CUDA_EMU_CAPABILITY", "61")], || {
        assert_eq!(Precision::fastest_on(card()?), Precision::F32);
        for precision in [Precision::MixedF16, Precision::MixedBf16] {
            let refusal = Words::SMALL.losses([card()?; 2], precision, 1).unwrap_err();

            assert_says(refusal, &["capability 6.1", &precision.to_string(), "--precision f32"]);
        }
        assert_counters(&[("contexts", 0)]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_without_bf16_is_pointed_to_f16() -> Result<()> {
    emulated(&[("CUDA_EMU_CAPABILITY", "75")], || {
        let refusal = Words::SMALL.losses([card()?; 2], Precision::MixedBf16, 1).unwrap_err();

        assert_says(refusal, &["capability 7.5", "bf16 needs 8.0", "--precision f16"]);
        assert_eq!(Precision::fastest_on(card()?), Precision::MixedF16);
        Ok(())
    })
}
