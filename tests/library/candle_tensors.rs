//! Converting tensors to and from candle, where safe code can overwrite or free their storage.

use std::sync::{Arc, Mutex};

use tealight::candle_core::op::BackpropOp;
use tealight::candle_core::{
    self, CpuStorage, CustomOp1, InplaceOp1, Layout, Shape, Storage, Tensor as CandleTensor,
};
use tealight::prelude::*;

use crate::support::{assert_refused, devices, random};

const HOST: &candle_core::Device = &candle_core::Device::Cpu;

/// A candle op that frees a tensor's storage and puts this in its place.
struct Replace(CpuStorage);

impl InplaceOp1 for Replace {
    fn name(&self) -> &'static str {
        "replace"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> candle_core::Result<()> {
        *storage = self.0.clone();
        Ok(())
    }
}

/// A candle op that returns its input's shape but only one element.
struct TooShort;

impl CustomOp1 for TooShort {
    fn name(&self) -> &'static str {
        "too short"
    }

    fn cpu_fwd(&self, _: &CpuStorage, layout: &Layout) -> candle_core::Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![1.0]), layout.shape().clone()))
    }
}

#[test]
fn candle_cannot_free_a_tensors_memory() -> Result<()> {
    let tensor = Tensor::new(vec![1.0; 1 << 16], [1 << 16])?;
    let given = tensor.to_candle()?;
    let taken = Tensor::from_candle(&given)?;

    given.inplace_op1(&Replace(CpuStorage::F32(Vec::new())))?;

    assert!(tensor.to_vec()? == [1.0; 1 << 16] && taken.to_vec()? == [1.0; 1 << 16]);
    Ok(())
}

#[test]
fn candle_cannot_overwrite_a_tensor_of_any_type() -> Result<()> {
    for device in devices() {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let tensor = Tensor::new([1.0, 2.0], [2])?.to_device(device)?.to_dtype(dtype)?;
            let given = tensor.to_candle()?;
            let taken = Tensor::from_candle(&given)?;

            given.zero_set()?;

            assert_eq!((taken.device(), taken.dtype()), (device, dtype));
            assert_eq!([tensor.to_vec()?, taken.to_vec()?], [[1.0, 2.0]; 2]);
        }
    }
    let ids = Tensor::ids([7, u32::MAX], [2])?;
    assert_eq!(Tensor::from_candle(&ids.to_candle()?)?.to_ids()?, [7, u32::MAX]);
    Ok(())
}

#[test]
fn a_layer_that_keeps_its_tensors_cannot_change_its_input_or_result() -> Result<()> {
    for device in devices() {
        let kept = Arc::new(Mutex::new(Vec::new()));
        let shared = kept.clone();
        let layer = CandleLayer::function(move |input| {
            let result = (input * 2.0)?;
            shared.lock().unwrap().extend([input.clone(), result.clone()]);
            Ok(result)
        });
        let input = Tensor::new([1.0, 2.0], [1, 2])?.to_device(device)?;
        let output = layer.forward(&input)?;

        kept.lock().unwrap().iter().try_for_each(CandleTensor::zero_set)?;

        assert_eq!([input.to_vec()?, output.to_vec()?], [[1.0, 2.0], [2.0, 4.0]]);
    }
    Ok(())
}

#[test]
fn any_layout_is_read_in_row_major_order() -> Result<()> {
    for device in devices() {
        let grid = CandleTensor::new(&[[1f32, 2., 3.], [4., 5., 6.]], &device.to_candle()?)?;
        let read = |tensor: CandleTensor| Tensor::from_candle(&tensor)?.to_vec();

        assert_eq!(read(grid.t()?)?, [1., 4., 2., 5., 3., 6.]);
        assert_eq!(read(grid.get(1)?)?, [4., 5., 6.]);
        assert_eq!(read(grid.narrow(1, 2, 1)?.broadcast_as((2, 2))?)?, [3., 3., 6., 6.]);
        assert!(read(grid.narrow(0, 2, 0)?)?.is_empty());
    }
    Ok(())
}

#[test]
fn a_storage_that_does_not_hold_its_tensor_is_refused() -> Result<()> {
    let storage = Storage::Cpu(CpuStorage::F32(vec![1.0; 5]));
    let short = CandleTensor::from_storage(storage, (2, 3), BackpropOp::none(), false);
    for tensor in [short.t()?, short.get(1)?, short] {
        assert_refused(Tensor::from_candle(&tensor), &["5 elements", "needs 6", "custom op"]);
    }

    let retyped = CandleTensor::new(&[1f32, 2.0], HOST)?;
    retyped.inplace_op1(&Replace(CpuStorage::U32(vec![1, 2])))?;
    assert_refused(Tensor::from_candle(&retyped), &["in f32", "storage of u32"]);
    assert_refused(Tensor::from_candle(&CandleTensor::new(&[1f64], HOST)?), &["f64", "to_dtype"]);

    let layer = CandleLayer::function(|input| input.apply_op1(TooShort));
    for pass in [Pass::inference(), Pass::training(0, 0)] {
        let output = pass.run(|| layer.forward(&random(&[5, 4], 0).tracked()?));
        assert_refused(output, &["CandleLayer", "needs 20"]);
    }
    Ok(())
}

#[test]
fn to_candle_never_cuts_a_gradient_off_unasked() -> Result<()> {
    let x = Tensor::new([0.0], [1])?.tracked()?;
    let weight = Parameter::new([1], Initializer::Constant(3.0));
    for tensor in [x.clone(), x.scale(2.0)?, weight.tensor()] {
        assert_refused(tensor.to_candle(), &["`detach()`", "`CandleLayer`"]);
        assert_eq!(tensor.detach()?.to_candle()?.to_vec1::<f32>()?, tensor.to_vec()?);
        Pass::inference().run(|| tensor.to_candle())?;
    }
    weight.set_frozen(true);
    assert_eq!(weight.tensor().to_candle()?.to_vec1::<f32>()?, [3.0]);

    x.add(&CandleLayer::function(|x| x.sin()).forward(&x)?)?.sum_all()?.backward()?;
    assert_eq!(x.gradient().unwrap().to_vec()?, [2.0]);
    Ok(())
}

#[test]
fn a_model_that_detaches_for_candle_is_planned_and_trained() -> Result<()> {
    let gated =
        |input: &Tensor| input.mul(&Tensor::from_candle(&input.detach()?.to_candle()?.sign()?)?);
    let features = Field::float_rows(random(&[8, 3], 0).to_vec()?, &[3])?;
    let data = Dataset::from_arrays([features], [Field::id_rows([0, 1].repeat(4))])?;
    let losses = |activation: Lambda| {
        let model = Sequential::new().add(Dense::new(3, 4)).add(activation).add(Dense::new(4, 2));
        let mut trainer = Trainer::new(&model, Sgd::new(0.1)).progress(false);
        let losses = trainer.fit_steps(&data, 3)?.losses().to_vec();
        assert!(trainer.current_plan().is_some());
        Ok::<_, Error>(losses)
    };

    assert_eq!(losses(Lambda::new(gated))?, losses(Lambda::new(Tensor::abs))?);
    Ok(())
}
