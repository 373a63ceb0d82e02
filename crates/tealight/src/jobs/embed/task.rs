//! The loss with in-batch negatives, and the vectors of texts.

use crate::data::{Batch, Example, Field, TextPairs};
use crate::models::{Bert, EmbeddingConfig};
use crate::train::{Score, Task};
use crate::{ErrorKind, Model, Result, Tensor, loss};

/// The factor of the cosines.
const SCALE: f32 = 20.0;

/// Each query must pick its own match among those of the batch, and among the negatives.
#[derive(Clone, Debug)]
pub(super) struct Matching {
    pub config: EmbeddingConfig,
    /// The tokens before a query, and before each other text.
    pub prompt_tokens: [usize; 2],
}

impl Matching {
    /// The vectors of the texts in one input.
    pub fn vectors(&self, model: &Bert, batch: &Batch, input: usize) -> Result<Tensor> {
        let tokens = model.run(&[batch.input(input)?])?;
        self.config.vectors(&tokens, self.prompt_tokens[input.min(1)])
    }
}

impl Task<Bert> for Matching {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, model: &Bert, batch: &Batch) -> Result<Score> {
        let (queries, mut keys) = (self.vectors(model, batch, 0)?, self.vectors(model, batch, 1)?);
        let (query_ids, mut key_ids) =
            (TextPairs::text_ids(batch, 0)?, TextPairs::text_ids(batch, 1)?);
        if batch.inputs().len() > 2 {
            keys = Tensor::concatenate(&[&keys, &self.vectors(model, batch, 2)?], 0)?;
            key_ids.extend(TextPairs::text_ids(batch, 2)?);
        }
        loss::in_batch_contrastive_by_id(&queries, &keys, SCALE.recip(), [&query_ids, &key_ids])
            .map(Score::new)
    }
}

/// Only predicts. Each example says how long its prompt is, and a batch has one prompt.
pub(super) struct Vectors(pub EmbeddingConfig);

impl Vectors {
    pub fn example(ids: Field, prompt_tokens: usize) -> Example {
        Example::from_fields([ids, Field::id(prompt_tokens as u32)], [])
    }
}

impl Task<Bert> for Vectors {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Ok(batch.len())
    }

    fn score(&self, _: &Bert, _: &Batch) -> Result<Score> {
        Err(ErrorKind::Model.error("single texts have no loss"))
    }

    fn predict(&self, model: &Bert, batch: &Batch) -> Result<Tensor> {
        let prompt_tokens = batch.inputs().get(1).and_then(|own| own.as_ids()?.first().copied());
        self.0.vectors(&model.run(&[batch.input(0)?])?, prompt_tokens.unwrap_or(0) as usize)
    }
}
