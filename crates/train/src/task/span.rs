use tealight_core::{DType, Error, ErrorKind, Result, Tensor};
use tealight_data::Batch;
use tealight_nn::Model;

use super::{Score, Task, only_target};

const NAME: &str = "SpanExtraction";
/// The logit of a padding position. It is finite, so that the difference of two is not NaN.
const PADDING_LOGIT: f32 = -1e30;

/// Predicts the first and the last token of a span, such as a question's answer.
///
/// The model gives `[tokens, 2]`: each token's logit for being the first and for being the last.
/// An example's target is the two positions, as `Field::id_sequence([first, last])`, and its loss is the
/// mean of the two cross-entropies over its own tokens. It predicts the logits.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct SpanExtraction;

impl SpanExtraction {
    /// The task has no options.
    pub fn new() -> Self {
        Self
    }
}

impl<M: Model + ?Sized> Task<M> for SpanExtraction {
    fn target_count(&self, batch: &Batch) -> Result<usize> {
        spans(batch).map(<[_]>::len)
    }

    fn score(&self, model: &M, batch: &Batch) -> Result<Score> {
        let (logits, spans) = (model.run(&batch.input_tensors()?)?, spans(batch)?);
        let rows = logits.rows().ok_or_else(|| Error::missing_rows(NAME))?;
        if logits.shape() != [rows.row_count(), 2] || rows.example_count() != spans.len() {
            let problem = format!("takes logits [tokens, 2], but was given {:?}", logits.shape());
            return Err(Error::shape(NAME, problem));
        }
        let (longest, past_the_end) = (rows.lengths().max().unwrap_or(0), rows.row_count());
        let mut places = Vec::with_capacity(spans.len() * longest);
        for (example, span) in spans.iter().enumerate() {
            let tokens = rows.rows_of(example);
            if span.iter().any(|&position| position as usize >= tokens.len()) {
                let expected = format!("within its example's {} tokens", tokens.len());
                return Err(Error::setting("a span", format!("{span:?}"), expected));
            }
            let padded = tokens.chain(std::iter::repeat(past_the_end)).take(longest);
            places.extend(padded.map(|place| place as u32));
        }
        let padding = Tensor::full(PADDING_LOGIT, [1, 2], logits.device())?;
        let padded = Tensor::concatenate(&[&logits.to_dtype(DType::F32)?, &padding], 0)?
            .select_rows(&Tensor::ids(places, [spans.len(), longest])?)?;
        let labels = Tensor::ids(spans.as_flattened(), [spans.len(), 2])?;
        Ok(Score::new(padded.transpose(1, 2)?.cross_entropy(&labels)?.scale(0.5)?))
    }

    fn predict(&self, model: &M, batch: &Batch) -> Result<Tensor> {
        model.run(&batch.input_tensors()?)
    }
}

fn spans(batch: &Batch) -> Result<&[[u32; 2]]> {
    let target = only_target(batch)?;
    let are_pairs = |offsets: &[u32]| offsets.windows(2).all(|ends| ends[1] - ends[0] == 2);
    match target.as_ids() {
        Some(ids) if target.offsets().is_some_and(are_pairs) => Ok(ids.as_chunks().0),
        _ => Err(ErrorKind::Data.error(
            "span extraction takes two positions for each example. Make the target \
             `Field::id_sequence([first, last])`",
        )),
    }
}
