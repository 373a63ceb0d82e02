//! Generation with a `KvCache`, against the full forward pass.

use std::iter::zip;

use tealight::prelude::*;
use tealight::{AttentionOptions, MemoryKind, MemoryLimit};

use super::{CausalBlock, WIDTH, WORDS, blocks};
use crate::support::*;

#[derive(Module)]
struct Decoder {
    embedding: Embedding,
    blocks: [CausalBlock; 2],
    head: Dense,
}

impl Decoder {
    fn logits(&self, texts: &[Vec<u32>], caches: [Option<&mut KvCache>; 2]) -> Result<Vec<f32>> {
        let (ids, rows) = (texts.concat(), Rows::sequences(texts.iter().map(Vec::len))?);
        let mut hidden =
            self.embedding.forward(&Tensor::ids(&ids, [ids.len()])?.with_rows(rows)?)?;
        for (block, cache) in zip(&self.blocks, caches) {
            hidden = block.run(&hidden, cache)?;
        }
        self.head.forward(&hidden)?.to_vec()
    }
}

enum Step {
    /// Each sequence's number of new tokens.
    Append(&'static [usize]),
    Select(&'static [usize]),
    Truncate(&'static [usize]),
}

#[test]
fn cached_generation_gives_the_logits_of_the_full_forward_pass() -> Result<()> {
    use Step::*;
    let steps = [
        Append(&[5, 1, 0]),
        Append(&[1, 1, 1]),
        Select(&[2, 0, 0]),
        Append(&[3, 0, 1]),
        Select(&[2, 1]),
        Append(&[1, 1]),
        Select(&[1, 1, 0, 1]),
        Truncate(&[7, 0, 8, 2]),
        Append(&[1, 2, 9, 1]),
        Select(&[3, 3, 0]),
        Append(&[1, 1, 1]),
    ];
    on_every_device(|device| {
        let (embedding, head) = (Embedding::new(WORDS, WIDTH), Dense::new(WIDTH, WORDS));
        let model = prepared(Decoder { embedding, blocks: blocks(), head }, device)?;
        for (precision, tolerance) in
            [(Precision::F32, 1e-5), (Precision::MixedF16, 4e-3), (Precision::MixedBf16, 3e-2)]
        {
            let pass = Pass::inference().precision(precision);
            let (mut caches, mut texts) =
                ([KvCache::new(), KvCache::with_capacity(20)], vec![Vec::new(); 3]);
            let mut words = (0..).map(|number: u32| number * 7 % WORDS as u32);
            for step in &steps {
                match *step {
                    Select(kept) => {
                        caches.iter_mut().try_for_each(|cache| cache.select(kept))?;
                        texts = kept.iter().map(|&at| texts[at].clone()).collect();
                    }
                    Truncate(lengths) => {
                        caches.iter_mut().try_for_each(|cache| cache.truncate(lengths))?;
                        zip(&mut texts, lengths).for_each(|(text, &length)| text.truncate(length));
                    }
                    Append(counts) => {
                        let new = Vec::from_iter(
                            counts.iter().map(|&count| words.by_ref().take(count).collect()),
                        );
                        let found = pass.run(|| model.logits(&new, caches.each_mut().map(Some)))?;
                        let mut expected = Vec::new();
                        for (text, new) in zip(&mut texts, new) {
                            let earlier = text.len();
                            text.extend(new);
                            let full = pass
                                .run(|| model.logits(std::slice::from_ref(text), [None, None]))?;
                            expected.extend(&full[earlier * WORDS..]);
                        }
                        assert_close(&found, &expected, tolerance);
                    }
                }
                assert_eq!(caches[0].lengths(), Vec::from_iter(texts.iter().map(Vec::len)));
            }
        }
        Ok(())
    })
}

fn append(cache: &mut KvCache, lengths: &[usize], device: Device) -> Result<Vec<f32>> {
    let new = sequences(lengths[0] as u64, lengths, 64, device)?;
    cache.attend(&new, &new, &new, AttentionOptions::new(1).causal())?.to_vec()
}

#[test]
fn the_ledger_counts_a_cache_and_a_token_copies_none_of_it() -> Result<()> {
    const BYTES: usize = 2 * 2 * 128 * 64 * size_of::<f32>();
    on_every_device(|device| {
        let held = || device.memory().bytes_of(MemoryKind::Activations);
        let (before, mut cache) = (held(), KvCache::with_capacity(128));
        append(&mut cache, &[100, 90], device)?;
        assert_eq!(held() - before, BYTES);

        device.release()?;
        device.reset_peak();
        let used = device.memory().used_bytes;
        append(&mut cache, &[1, 1], device)?;
        cache.select(&[1, 1])?;
        append(&mut cache, &[1, 1], device)?;
        assert!(device.memory().peak_bytes - used < BYTES / 20);
        drop(cache);
        assert_eq!(held(), before);
        Ok(())
    })
}

#[test]
fn a_cache_that_cannot_grow_keeps_its_tokens() -> Result<()> {
    on_every_device(|device| {
        let mut caches = [KvCache::new(), KvCache::new()];
        caches.iter_mut().try_for_each(|cache| append(cache, &[64], device).map(drop))?;
        device.release()?;
        let limit: MemoryLimit = (device.memory().used_bytes + 40_000).to_string().parse()?;
        device.limit_memory(Some(limit))?;
        let outcome = append(&mut caches[0], &[1], device);
        device.limit_memory(None)?;

        assert_eq!(outcome.unwrap_err().kind(), tealight::ErrorKind::OutOfMemory);
        assert_eq!(append(&mut caches[0], &[2], device)?, append(&mut caches[1], &[2], device)?);
        Ok(())
    })
}
