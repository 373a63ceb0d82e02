use crate::Result;
use crate::data::Batch;
use crate::models::Decoder;
use crate::train::{Classification, Score, Task};

/// The cross-entropy of each labelled token, and no other metric. The labels are shifted already, as
/// those of [`Chats`](crate::data::Chats) are.
#[derive(Clone, Copy, Debug, Default)]
pub struct NextToken;

impl Task<Decoder> for NextToken {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        Task::<Decoder>::target_count(&Classification::new(), batch)
    }

    fn score(&self, model: &Decoder, batch: &Batch) -> Result<Score> {
        let logits = model.forward_sharing_prefixes(&batch.input(0)?)?;
        Ok(Score::new(logits.cross_entropy(&batch.target(0)?)?))
    }

    fn is_built_in(&self) -> bool {
        true
    }
}
