//! The encoder-decoder Transformer.

mod beams;
mod decoding;
mod plans;
mod reference;
mod saving;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight::models::{Transformer, TransformerConfig};
use tealight::prelude::*;

const START: u32 = 0;
const STOP: u32 = 1;
const START_AND_STOP: [u32; 2] = [START, STOP];
const WORDS: u32 = 9;

fn config() -> TransformerConfig {
    TransformerConfig::tiny(WORDS as usize).with_layers(1, 2).with_sizes(16, 2, 24)
}

/// `target` includes the start and stop tokens.
fn pair(source: &[u32], target: &[u32]) -> Example {
    let given = &target[..target.len() - 1];
    Example::from_fields(
        [Field::id_sequence(source), Field::id_sequence(given)],
        [Field::id_sequence(&target[1..])],
    )
}

fn sentences(count: usize) -> Vec<Vec<u32>> {
    let random = &mut StdRng::seed_from_u64(0);
    let sentence = |at| Vec::from_iter((0..=at % 5).map(|_| random.random_range(STOP + 1..WORDS)));
    (0..count).map(sentence).collect()
}

/// Each sentence translates to itself.
fn copies(count: usize) -> Vec<Example> {
    let copy = |sentence: &Vec<u32>| pair(sentence, &[&[START], &sentence[..], &[STOP]].concat());
    sentences(count).iter().map(copy).collect()
}

fn trainer(model: &Transformer, rate: f64, device: Device) -> Trainer<'_, Transformer> {
    let task = Classification::new().label_smoothing(0.1);
    Trainer::with_task(model, Adam::new(rate), task).device(device).shuffle(false).progress(false)
}

fn packed(sequences: &[impl AsRef<[u32]>]) -> Result<Tensor> {
    let rows = Rows::sequences(sequences.iter().map(|ids| ids.as_ref().len()))?;
    let ids = Vec::from_iter(sequences.iter().flat_map(AsRef::as_ref).copied());
    Tensor::ids(ids, [rows.row_count()])?.with_rows(rows)
}
