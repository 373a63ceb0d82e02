//! Sequences that begin with the same ids, as chats with one system prompt do. In a causal model
//! without dropout those tokens have the same values in each, so one copy can stand for all.

use std::collections::HashMap;
use std::sync::Arc;

use tealight_kernels::NONE;

use super::begin_op;
use crate::MemoryKind::{Activations, Scratch};
use crate::autograd::tape::Gradients;
use crate::context::dry_run;
use crate::memory::array::Array;
use crate::parameter::RowGroups;
use crate::{Result, Rows, Tensor};

const NAME: &str = "shared_prefixes";
/// One token in so many must be a repeat. The tensors of a block's feed-forward layer then shrink by
/// more than the copies add, so a pass takes no more memory than its dry run, which shares nothing.
const TOKENS_PER_REPEAT: usize = 6;

/// Which tokens of packed sequences repeat an earlier sequence's, with all the ids before them.
///
/// The tracer is told that each sequence still depends on itself alone. That is true only if what
/// runs between [`distinct`](Self::distinct) and [`repeated`](Self::repeated) treats each row alike.
pub struct SharedPrefixes {
    all: Rows,
    /// Each sequence without its repeats.
    distinct: Rows,
    /// The token of each distinct row.
    tokens: Vec<u32>,
    /// The distinct row of each token.
    places: Arc<[u32]>,
}

impl SharedPrefixes {
    /// `None` if too few of the packed `ids` are repeats, and in a dry run.
    pub fn find(ids: &Tensor) -> Result<Option<Self>> {
        let all = ids.expect_rows(NAME)?.clone();
        if dry_run::is_running() || all.example_count() < 2 {
            return Ok(None);
        }
        let ids: Vec<u32> = ids.load()?.to_vec()?;
        // A trie, in which a distinct row is found by the row before it and its own id.
        let mut trie = HashMap::with_capacity(ids.len());
        let (mut tokens, mut places, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
        for own in (0..all.example_count()).map(|example| all.rows_of(example)) {
            let (mut place, before) = (NONE, tokens.len());
            for token in own.clone() {
                let new = tokens.len() as u32;
                let known = *trie.entry((place, ids[token])).or_insert(new);
                // A sequence keeps its last token, so that some row is its own.
                place = if token + 1 == own.end { new } else { known };
                tokens.extend((place == new).then_some(token as u32));
                places.push(place);
            }
            lengths.push(tokens.len() - before);
        }
        if (ids.len() - tokens.len()) * TOKENS_PER_REPEAT < ids.len().max(1) {
            return Ok(None);
        }
        let distinct = Rows::sequences(lengths)?.starting_at(all.first_example());
        Ok(Some(Self { all, distinct, tokens, places: places.into() }))
    }

    /// `[tokens, width]` without the repeats.
    pub fn distinct(&self, input: &Tensor) -> Result<Tensor> {
        let mut sources = vec![NONE; self.places.len()];
        (0..).zip(&self.tokens).for_each(|(place, &token)| sources[token as usize] = place);
        gather(input, &self.tokens, [&self.all, &self.distinct], move |incoming, gradients| {
            gradients.add(0, incoming.gather(Scratch, incoming.dtype(), &sources)?)
        })
    }

    /// The distinct rows as `[tokens, width]` again.
    pub fn repeated(&self, input: &Tensor) -> Result<Tensor> {
        let places = self.places.clone();
        gather(input, &self.places, [&self.distinct, &self.all], move |incoming, gradients| {
            gradients.add_rows(0, &RowGroups::new(&places), &incoming)
        })
    }
}

fn gather(
    input: &Tensor,
    indices: &[u32],
    [from, to]: [&Rows; 2],
    backward: impl FnOnce(Array, &mut Gradients<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Tensor> {
    let (_span, op, [input]) = begin_op(NAME, [input])?;
    let output = input.load()?.gather(Activations, input.dtype(), indices)?;
    let shape = output.shape().to_vec();
    let output = op.finish(output, backward)?.with_rows_unchecked(Some(to.clone()));
    Ok(output.traced(|| input.provenance(NAME).by_sequence(from).over_rows(to, &shape)))
}
