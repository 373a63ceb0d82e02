//! Translating with a cache, many sentences at once.

use tealight::models::BeamSearch;
use tealight_core::internal::RunLimit;

use super::*;
use crate::support::*;

/// Runs `body` in an inference pass with a model that has half learnt to copy, so that its beams
/// overtake one another and end at different steps.
fn with_copier(body: impl Fn(&Transformer, &Pass) -> Result<()>) -> Result<()> {
    let model = Transformer::new(&config().with_dropout(0.0))?;
    on_every_device(|device| {
        if device.is_cpu() {
            trainer(&model, 0.01, device)
                .batch_size(20)
                .fit(&Dataset::from_examples(copies(400))?, 4)?;
        }
        model.prepare(device, 0);
        body(&model, &Pass::inference().device(device))
    })
}

/// Runs the whole model on each beam's whole prefix, at every step.
fn without_cache(model: &Transformer, source: &[u32], search: &BeamSearch) -> Result<Vec<u32>> {
    let mut beginnings = vec![Vec::new()];
    let found = search.run(START_AND_STOP, &[2 * source.len() + 10], |beams| {
        let longer = beams.parents().to_ids()?.into_iter().zip(beams.last_ids().to_ids()?);
        let longer = longer.map(|(parent, id)| [&beginnings[parent as usize][..], &[id]].concat());
        beginnings = longer.collect();
        let logits =
            model.run(&[packed(&vec![source; beginnings.len()])?, packed(&beginnings)?])?;
        let by_beam = logits.reshape([beginnings.len(), beams.length() + 1, WORDS as usize])?;
        by_beam.slice(1, beams.length()..beams.length() + 1)
    })?;
    Ok(found.concat())
}

#[test]
fn neither_the_cache_nor_the_other_sentences_change_a_translation() -> Result<()> {
    let sources = sentences(6);
    with_copier(|model, pass| {
        for search in [BeamSearch::new(1), BeamSearch::new(3).length_penalty(0.6)] {
            let plain =
                sources.iter().map(|source| pass.run(|| without_cache(model, source, &search)));
            let expected = plain.collect::<Result<Vec<_>>>()?;
            assert!(
                expected.iter().zip(&sources).any(|(own, source)| own == source && own.len() > 1)
            );
            for limit in [None, Some(1), Some(60)] {
                let pass = pass.clone().token_limit(limit);
                assert_eq!(
                    pass.run(|| model.translate(&sources, START_AND_STOP, &search))?,
                    expected
                );
            }
        }
        Ok(())
    })
}

#[test]
fn empty_endless_and_overlong_input_all_end() -> Result<()> {
    on_every_device(|device| {
        let model = prepared(Transformer::new(&config())?, device)?;
        let endless = BeamSearch::new(2).excluding([STOP]);
        let translate = |sources: &[&[u32]], marks| {
            Pass::inference().run(|| model.translate(sources, marks, &endless))
        };
        assert!(translate(&[], START_AND_STOP)?.is_empty());
        let found = translate(&[&[2], &[], &[3, 4]], START_AND_STOP)?;
        assert_eq!(Vec::from_iter(found.iter().map(Vec::len)), [12, 0, 14]);

        assert_refused(
            translate(&[&[2], &[2; 1025]], START_AND_STOP),
            &["sentence 2 has 1025", "1024"],
        );
        assert_refused(translate(&[&[WORDS]], START_AND_STOP), &["`embedding`", "id 9"]);
        assert_refused(translate(&[&[2]], [START, WORDS]), &["stop mark is 9"]);
        Ok(())
    })
}

#[test]
fn a_search_keeps_to_the_token_limit_and_to_a_memory_limit() -> Result<()> {
    const LIMIT: usize = 50;
    on_every_device(|device| {
        let model = prepared(Transformer::new(&config())?, device)?;
        let peak = |pass: Pass, run: &dyn Fn() -> Result<()>| {
            device.release()?;
            device.reset_peak();
            let before = device.memory().used_bytes;
            pass.run(run).map(|()| device.memory().peak_bytes - before)
        };
        let ids = packed(&[[2; 5]; LIMIT / 5])?;
        let step = || {
            model.run(&[ids.clone(), ids.clone()])?.cross_entropy(&ids)?.backward()?;
            take_gradients(&model).map(drop)
        };
        // The first step makes the weights.
        Pass::training(0, 0).run(step)?;
        let training = peak(Pass::training(0, 0), &step)?;
        let endless = BeamSearch::new(4).excluding([STOP]);
        let search = || model.translate(&[[2]; 20], START_AND_STOP, &endless).map(drop);
        let limited = peak(Pass::inference().token_limit(LIMIT), &search)?;
        let unlimited = peak(Pass::inference(), &search)?;
        assert!(
            limited < training && 2 * limited < unlimited,
            "{limited}, {training}, {unlimited}"
        );

        let _limit = RunLimit::new(device, device.memory().used_bytes + unlimited / 2, true)?;
        assert!(peak(Pass::inference(), &search)? <= unlimited / 2);
        Ok(())
    })
}
