use tealight::models::{BeamSearch, Transformer, TransformerConfig};
use tealight::prelude::*;

use crate::process::alone;
use crate::support::{MIB, peak_resident_bytes, smallest_budget};

/// The tied table is 12 MiB, and so is streamed in slices.
const WORDS: u32 = 50_000;

fn model() -> Result<Transformer> {
    Transformer::new(
        &TransformerConfig::tiny(WORDS as usize).with_layers(2, 2).with_sizes(64, 2, 2048),
    )
}

fn trainer(model: &Transformer) -> Trainer<'_, Transformer> {
    let task = Classification::new().label_smoothing(0.1);
    Trainer::with_task(model, Adam::new(1e-3), task).batch_size(4).progress(false)
}

#[test]
fn a_transformer_trains_and_translates_alike_in_its_smallest_budget() -> Result<()> {
    alone(&[], || {
        let sentence =
            |length: u32| Vec::from_iter((1..=length).map(|at| at * length * 997 % WORDS));
        let data = Dataset::from_examples([3, 9, 20, 30].map(sentence).map(|ids| {
            Example::from_fields(
                [Field::id_sequence(&ids[..]), Field::id_sequence(&ids[1..])],
                [Field::id_sequence(&ids[..ids.len() - 1])],
            )
        }))?;
        let run = |model: &Transformer, trainer: &mut Trainer<'_, Transformer>| {
            let losses = trainer.fit_steps(&data, 3)?.losses().to_vec();
            let translate = || model.translate(&[1, 2].map(sentence), [0, 1], &BeamSearch::new(2));
            Result::<_>::Ok((losses, trainer.inference()?.run(translate)?))
        };

        let budgeted = model()?;
        let budget = smallest_budget(trainer(&budgeted), &data)? + 2 * MIB;
        let mut limited = trainer(&budgeted).memory(budget.to_string());
        let measures = limited.plan(&data)?.measures().join("; ");
        assert!(measures.contains("weights on disk, streamed"), "{measures}");
        let found = run(&budgeted, &mut limited)?;
        assert!(peak_resident_bytes() <= budget, "{} of {budget}", peak_resident_bytes());
        drop(limited);

        let free = model()?;
        let expected = run(&free, &mut trainer(&free).planned(false))?;
        let is_close = found.0.iter().zip(&expected.0).all(|(a, b)| (a - b).abs() < 1e-4);
        assert!(is_close && found.1 == expected.1, "{found:?} for {expected:?}");
        Ok(())
    })
}
