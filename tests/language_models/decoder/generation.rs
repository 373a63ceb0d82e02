//! Cached generation gives each prompt its own result, in any batch and under any limit.

use serde_json::json;
use tealight::models::{Decoder, Generator, Sampling};
use tealight::prelude::*;
use tealight::{ErrorKind, MemoryLimit};

use super::{changed, model_on, open};
use crate::library_support::{assert_refused, devices};
use crate::process::alone;

fn prompts(lengths: impl IntoIterator<Item = u32>) -> Vec<Vec<u32>> {
    let prompt = |length| (0..length).map(|at| (at * 53 + length * 7) % 310).collect();
    lengths.into_iter().map(prompt).collect()
}

fn generate(model: &Decoder, generator: &Generator, prompts: &[Vec<u32>]) -> Result<Vec<Vec<u32>>> {
    let mut streamed = vec![Vec::new(); prompts.len()];
    let receive = |prompt: usize, id| {
        streamed[prompt].push(id);
        Ok(())
    };
    let generated = Pass::inference().run(|| model.stream(generator, prompts, receive));
    // A refusal comes before the first token, and no token comes twice.
    assert_eq!(&streamed, generated.as_ref().unwrap_or(&vec![Vec::new(); prompts.len()]));
    generated
}

#[test]
fn a_batch_gives_what_each_prompt_gives_alone_and_without_a_cache() -> Result<()> {
    let (prompts, limits) = (prompts([7, 1, 12, 3, 2]), [9, 4, 0, 20, 1]);
    let generator =
        Generator::new(Sampling::temperature(1.0).seed(3), 9).stop_ids(Vec::from_iter(0..30));
    for device in devices() {
        let model = model_on(device, "gemma3")?;
        let together = generate(&model, &generator.clone().limits(limits), &prompts)?;
        for ((prompt, limit), found) in prompts.iter().zip(limits).zip(together) {
            let uncached = || generator.generate(&[prompt], |own| model.forward(&own.ids()?));
            let mut expected = Pass::inference().run(uncached)?.remove(0);
            expected.truncate(limit);
            assert_eq!(found, expected);
        }
    }
    Ok(())
}

#[test]
fn generation_stops_where_the_positions_end() -> Result<()> {
    let model = open(changed("qwen2", &json!({ "max_position_embeddings": 8 }))?)?.model()?;
    let generator = Generator::new(Sampling::greedy(), usize::MAX);
    let generated = generate(&model, &generator, &prompts([3, 8]))?;
    assert_eq!([generated[0].len(), generated[1].len()], [6, 1]);
    assert_refused(
        generate(&model, &generator, &prompts([3, 9])),
        &["prompt's length is 9", "at most 8"],
    );
    let in_training = Pass::training(0, 0).run(|| model.generate(&generator, &[[3]]));
    assert_refused(in_training, &["training pass"]);
    assert_refused(
        generate(&model, &generator.limits([1]), &prompts([3, 4])),
        &["number of limits"],
    );
    Ok(())
}

#[test]
fn a_limit_changes_no_token_and_a_refusal_says_what_fits() -> Result<()> {
    alone(&[], || {
        for device in devices() {
            let folder = changed("mistral", &json!({ "max_position_embeddings": 100_000 }))?;
            let (model, prompts) =
                (open(&folder)?.model()?.frozen(), prompts([40, 3, 9, 33, 5, 21]));
            model.prepare(device, 0);
            let generator = Generator::new(Sampling::temperature(1.0), 3);
            device.release()?;
            device.reset_peak();
            let expected = generate(&model, &generator, &prompts)?;
            let (resting, peak) = (device.memory().used_bytes, device.memory().peak_bytes);
            let limit_to = |room: usize| {
                device.limit_memory(Some(format!("{}B", resting + room).parse::<MemoryLimit>()?))
            };

            let mut room = (peak - resting) / 2;
            let refusal = loop {
                limit_to(room)?;
                match generate(&model, &generator, &prompts) {
                    Ok(found) => assert_eq!(found, expected, "in {room} bytes"),
                    Err(error) => break error,
                }
                room /= 2;
            };
            assert_eq!(refusal.kind(), ErrorKind::OutOfMemory, "{refusal}");
            assert!(room < (peak - resting) / 2, "half of the memory should do: {refusal}");

            limit_to(2 * room)?;
            let refusal =
                generate(&model, &Generator::new(Sampling::greedy(), 50_000), &prompts[1..2])
                    .unwrap_err()
                    .to_string();
            let fitting = refusal.split("room for ").nth(1).and_then(|rest| rest.split(' ').next());
            let fitting: usize = fitting.and_then(|count| count.parse().ok()).expect(&refusal);
            assert!(fitting > 20 && refusal.contains("--max-new-tokens"), "{refusal}");
            // An emulated card is slow, so it only allocates the caches and stops.
            let stop_ids = Vec::from_iter((0..320).filter(|_| !device.is_cpu()));
            let longest = Generator::new(Sampling::greedy(), fitting - 3).stop_ids(stop_ids);
            generate(&model, &longest, &prompts[1..2])?;

            limit_to(100)?;
            assert_refused(generate(&model, &generator, &prompts), &["a single token", "--memory"]);
            device.limit_memory(None)?;
        }
        Ok(())
    })
}
