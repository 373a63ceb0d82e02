use std::path::Path;

use tealight_core::{Result, Rows, Tensor};
use tealight_data::{CharacterVocabulary, PairVocabularies};
use tealight_nn::{
    Dropout, Embedding, Layer, Lstm, LstmState, Model, Module, SoftmaxHead, TensorFile,
};
use tealight_sys::warn;

use crate::{BeamSearch, packed};

/// An LSTM encoder, and an LSTM decoder that starts from the encoder's last state.
///
/// The two inputs are the source's ids and the decoder's input ids, as in the examples of
/// `SentencePairs`. The output is logits at each of the decoder's positions.
#[derive(Module)]
pub struct Seq2Seq {
    source_embedding: Option<Embedding>,
    encoder: Lstm,
    target_embedding: Option<Embedding>,
    decoder: Lstm,
    dropout: Option<Dropout>,
    head: SoftmaxHead,
}

impl Seq2Seq {
    /// A model for vocabularies of these sizes. Without an `embedding` width the LSTMs read ids as
    /// one-hot rows, which are looked up and never built.
    pub fn new(
        source_vocabulary: usize,
        target_vocabulary: usize,
        width: usize,
        embedding: Option<usize>,
    ) -> Self {
        Self {
            source_embedding: embedding.map(|width| Embedding::new(source_vocabulary, width)),
            encoder: Lstm::new(embedding.unwrap_or(source_vocabulary), width).last(),
            target_embedding: embedding.map(|width| Embedding::new(target_vocabulary, width)),
            decoder: Lstm::new(embedding.unwrap_or(target_vocabulary), width),
            dropout: None,
            head: SoftmaxHead::new(width, target_vocabulary),
        }
    }

    /// The `embedding` that the model saved at `path` was built with.
    pub fn saved_embedding(path: impl AsRef<Path>) -> Result<Option<usize>> {
        let file = TensorFile::open(path.as_ref())?;
        Ok(file.shape("source_embedding.weight").and_then(|shape| shape.last().copied()))
    }

    /// Dropout on the decoder's output. Default: 0.
    #[must_use]
    pub fn dropout(self, probability: f32) -> Self {
        Self { dropout: (probability != 0.0).then(|| Dropout::new(probability)), ..self }
    }

    /// Translates one sentence, or refuses one that is mostly unknown. Call it inside an inference pass.
    pub fn translate(
        &self,
        vocabularies: &PairVocabularies,
        text: &str,
        search: &BeamSearch,
    ) -> Result<String> {
        use CharacterVocabulary as Special;
        let source = vocabularies.source().encode(text);
        if source.is_empty() {
            return Ok(String::new());
        }
        vocabularies.source().check_known(text)?;
        if let unknown @ 1.. = source.iter().filter(|&&id| id == Special::UNKNOWN).count() {
            warn(format_args!(
                "characters that the model does not know: {unknown} of {}",
                source.len()
            ));
        }
        let mut state = self.encode(&packed::pack(&[&source])?)?;
        // No real translation is this much longer than its source.
        let max_length = 3 * source.len() + 50;
        let search = search.clone().excluding(0..Special::STOP);
        let found = search.run([Special::START, Special::STOP], &[max_length], |beams| {
            let one_each = Rows::sequences(vec![1; beams.last_ids().element_count()])?;
            let parents = beams.parents().clone().with_rows(one_each.pooled())?;
            let before = LstmState {
                hidden: state.hidden.select_rows(&parents)?,
                cell: state.cell.select_rows(&parents)?,
            };
            let logits;
            (logits, state) =
                self.decode(&beams.last_ids().clone().with_rows(one_each)?, &before)?;
            Ok(logits)
        })?;
        Ok(vocabularies.target().decode(&found[0]))
    }

    fn encode(&self, source: &Tensor) -> Result<LstmState> {
        Ok(self.encoder.forward_from(&apply_optional(&self.source_embedding, source)?, None)?.1)
    }

    fn decode(&self, ids: &Tensor, state: &LstmState) -> Result<(Tensor, LstmState)> {
        let (output, state) = self
            .decoder
            .forward_from(&apply_optional(&self.target_embedding, ids)?, Some(state))?;
        Ok((self.head.forward(&apply_optional(&self.dropout, &output)?)?, state))
    }
}

impl Model for Seq2Seq {
    fn run(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let [source, decoder_input] = packed::encoder_decoder_inputs("Seq2Seq", inputs)?;
        Ok(self.decode(decoder_input, &self.encode(source)?)?.0)
    }
}

fn apply_optional(layer: &Option<impl Layer>, input: &Tensor) -> Result<Tensor> {
    layer.as_ref().map_or(Ok(input.clone()), |layer| layer.forward(input))
}
