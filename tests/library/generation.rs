//! Sampling from any model.

use tealight::models::{Generator, Prefixes, Sampling};
use tealight::prelude::*;

use crate::support::{assert_refused, devices, language_model};

/// The same logits for every sequence.
fn always(probabilities: &[f32]) -> impl Fn(&Prefixes<'_>) -> Result<Tensor> {
    move |prefixes| {
        let (logits, count) = (probabilities.iter().map(|own| own.ln()), prefixes.prompts().len());
        Tensor::new(Vec::from_iter(logits).repeat(count), [count, probabilities.len()])
    }
}

#[test]
fn tokens_come_as_often_as_the_temperature_top_k_and_top_p_say() -> Result<()> {
    let plain = Sampling::temperature(1.0);
    for (sampling, weights) in [
        (plain, [1.0, 4.0, 2.0, 3.0]),
        (plain.top_p(1.0), [1.0, 4.0, 2.0, 3.0]),
        (plain.top_k(3), [0.0, 4.0, 2.0, 3.0]),
        (plain.top_p(0.65), [0.0, 4.0, 0.0, 3.0]),
        (plain.top_p(0.01), [0.0, 4.0, 0.0, 0.0]),
        // Top-p sees the probabilities after top-k, of which the first two are 7 / 9.
        (plain.top_k(3).top_p(0.75), [0.0, 4.0, 0.0, 3.0]),
        (Sampling::temperature(0.5).top_p(0.9), [0.0, 16.0, 4.0, 9.0]),
    ] {
        let ids = Generator::new(sampling, 2000).generate(&[[0]], always(&[0.1, 0.4, 0.2, 0.3]))?;
        for (id, weight) in (0..).zip(weights) {
            let share = ids[0].iter().filter(|&&own| own == id).count() as f64 / 2000.0;
            let expected = weight / weights.iter().sum::<f64>();
            let deviation = (expected * (1.0 - expected) / 2000.0).sqrt();
            assert!((share - expected).abs() <= 4.0 * deviation, "{sampling:?}, {id}: {share}");
        }
    }
    Ok(())
}

#[test]
fn a_sequence_gets_the_same_tokens_alone_and_in_any_batch() -> Result<()> {
    for device in devices() {
        let model = language_model(0.5);
        let pass = Trainer::new(&model, Sgd::new(0.1)).device(device).inference()?;
        let sampling = Sampling::temperature(0.8).top_k(10).top_p(0.9).seed(7);
        let generator = Generator::new(sampling, 8).stop_ids([0, 1]);
        let generate = |generator: &Generator, prompts: &[&[u32]]| {
            pass.run(|| generator.generate(prompts, |prefixes| model.forward(&prefixes.ids()?)))
        };
        let prompts: [&[u32]; 4] = [&[3, 4, 5], &[6], &[2, 2], &[7]];
        let together = generate(&generator, &prompts)?;
        assert!(together.iter().any(|ids| ids.len() != together[0].len()), "{together:?}");
        for (prompt, ids) in prompts.iter().zip(&together) {
            assert_eq!(generate(&generator, &[prompt])?[0], *ids);
        }
        let unending = Generator::new(sampling, 8);
        let samples = generate(&unending.clone().seeds([7, 8]), &[&[6], &[6]])?;
        assert_eq!(samples[0], generate(&unending, &[&[6]])?[0]);
        assert_ne!(samples[0], samples[1]);
    }
    Ok(())
}

#[test]
fn a_cache_of_the_new_ids_holds_the_unfinished_sequences_and_tokens_are_streamed() -> Result<()> {
    let (mut cache, mut streamed) = (vec![Vec::new(); 6], vec![Vec::new(); 6]);
    let with_cache = |prefixes: &Prefixes<'_>| {
        if let Some(kept) = prefixes.kept() {
            cache = kept.iter().map(|&place| cache[place].clone()).collect();
        }
        let new = prefixes.new_ids()?;
        for (place, cached) in cache.iter_mut().enumerate() {
            cached.extend_from_slice(&new.to_ids()?[new.rows().unwrap().rows_of(place)]);
        }
        assert_eq!(cache, prefixes.sequences());
        always(&[0.2, 0.3, 0.2, 0.3])(prefixes)
    };
    let prompts = Vec::from_iter((1..=6).map(|length| vec![1; length]));
    let generator = Generator::new(Sampling::temperature(1.0), 99).stop_ids([0]).suppress_ids([3]);
    let ids = generator.stream(&prompts, with_cache, |prompt, id| {
        streamed[prompt].push(id);
        Ok(())
    })?;
    assert_eq!(ids, streamed);
    assert!(ids.concat().iter().all(|id| [1, 2].contains(id)) && cache.len() < 6, "{ids:?}");
    Ok(())
}

#[test]
fn bad_options_prompts_and_logits_are_refused() {
    let (greedy, even) = (Generator::new(Sampling::greedy(), 3), always(&[0.5, 0.5]));
    for top_p in [0.0, 1.5, f64::NAN] {
        let generator = Generator::new(Sampling::temperature(1.0).top_p(top_p), 3);
        assert_refused(generator.generate(&[[0]], &even), &["top-p"]);
    }
    assert_refused(greedy.generate(&[vec![0], vec![]], &even), &["prompt 1"]);
    assert_refused(greedy.clone().seeds([1, 2]).generate(&[[0]], &even), &["seeds"]);
    assert_refused(greedy.clone().stop_ids([2]).generate(&[[0]], &even), &["stop id", "below 2"]);
    assert_refused(greedy.clone().suppress_ids([0, 1]).generate(&[[0]], &even), &["no token"]);
    assert_refused(greedy.generate(&[[0]], always(&[0.5, f32::NAN])), &["not numbers"]);
    let three_rows = |_: &Prefixes<'_>| Tensor::new([0.0; 6], [3, 2]);
    assert_refused(greedy.generate(&[[0], [1]], three_rows), &["[2, vocabulary]", "[3, 2]"]);
    assert_refused(greedy.stream(&[[0]], &even, |_, _| Err("gone".into())), &["gone"]);
}
