//! Checksums of what a format does, which stay the same when its files are only saved again.
//!
//! Runs store them, so the way that they are computed must not change.

use super::ChatFormat;
use crate::Result;
use crate::fingerprint::Fingerprint;

/// Shows how case, accents, digits and white space are normalised and split.
const PROBE: &str = "It's  12345.67 WICKS,\r\n\n\tcafe\u{301} \u{fb01}ne 蜡烛 🕯 (x_y)! ";
/// How many tokens, evenly spaced, are added to the probe, to show how its pieces are merged.
const PROBED_TOKENS: usize = 1024;

impl ChatFormat {
    /// A checksum of every token, of those that start and end a text, and of a sample text's ids.
    pub fn tokenizer_checksum(&self) -> Result<u64> {
        let (tokenizer, mut hash) = (&self.tokenizer, Fingerprint::default());
        let all = 0..tokenizer.vocabulary_size() as u32;
        for id in all.clone() {
            hash = hash.text(&tokenizer.id_to_token(id).unwrap_or_default());
            hash = hash.number(tokenizer.is_special(id).into());
        }
        let sample = Vec::from_iter(all.clone().step_by(all.len() / PROBED_TOKENS + 1));
        let ids = tokenizer.tokenize(&[PROBE, &tokenizer.decode(&sample)?].concat())?.ids;
        let ends = (tokenizer.leading_ids(), tokenizer.bos_id(), tokenizer.eos_id());
        Ok(hash.json(&(ids, ends)).value())
    }

    /// A checksum of the chat template's source, if there is one.
    pub fn template_checksum(&self) -> Option<u64> {
        self.template.as_ref().map(|template| template.fingerprint().value())
    }
}
