//! Layers that mix the examples of a batch.

use tealight::candle_nn;
use tealight::prelude::*;

use crate::process::alone;
use crate::support::{MIB, peak_resident_bytes, smallest_budget, suggestion};

const WIDTH: usize = 2048;
const ROWS: usize = 1024;

#[derive(Module)]
struct Centred;

impl Layer for Centred {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        input.sub(&input.mean(0)?)
    }
}

fn around(layer: impl Layer) -> Sequential {
    Sequential::new().add(Dense::new(2, WIDTH)).add(layer).add(SoftmaxHead::new(WIDTH, 2))
}

fn batch_norm() -> Result<Sequential> {
    Ok(around(CandleLayer::new(|weights| candle_nn::batch_norm(WIDTH, 1e-5, weights))?))
}

fn data() -> Result<Dataset> {
    let features = Vec::from_iter((0..2 * ROWS).map(|index| (index * 37 % 101) as f32));
    let labels = Vec::from_iter((0..ROWS as u32).map(|index| index % 2));
    Ok(Dataset::from_arrays([Field::float_rows(features, &[2])?], [Field::id_rows(labels)])?)
}

fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::new(model, Sgd::new(1e-3)).batch_size(ROWS).progress(false)
}

fn assert_batches_stay_whole(model: &Sequential) -> Result<()> {
    let (harmless, data) = (around(Dropout::new(0.5)), data()?);
    let tight = (smallest_budget(trainer(&harmless), &data)? + 2 * MIB).to_string();
    assert!(trainer(&harmless).memory(&tight).plan(&data)?.measures()[0].contains("each pass"));

    let refusal = trainer(model).memory(&tight).fit(&data, 1);
    assert!(format!("{refusal:?}").contains("Batches stay whole, because"), "{refusal:?}");
    let budget = suggestion(refusal)?.unwrap_err();
    let mut enough = trainer(model).memory(budget.to_string());
    enough.fit(&data, 3)?;
    let plan = enough.current_plan().unwrap();
    assert!(!plan.measures().concat().contains("each pass"), "{plan}");
    assert!(peak_resident_bytes() <= budget, "{}\n{plan}", peak_resident_bytes());
    Ok(())
}

#[test]
fn batches_stay_whole_for_batch_normalisation() -> Result<()> {
    alone(&[], || assert_batches_stay_whole(&batch_norm()?))
}

#[test]
fn batches_stay_whole_for_a_users_own_mixing() -> Result<()> {
    alone(&[], || assert_batches_stay_whole(&around(Centred)))
}
