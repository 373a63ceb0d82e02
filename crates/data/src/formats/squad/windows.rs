//! Cuts a long context into overlapping windows, each with the question in front.

use std::ops::Range;
use std::sync::Arc;

use super::{Question, Squad};
use crate::formats::RecordExamples;
use crate::io::{RecordWriter, record_words};
use crate::tokenizers::pretrained::{PretrainedTokenizer, Tokens, inputs};
use crate::{DataError, Dataset, Example, Field, IdLimits, Result};

/// Fewer questions are cut in a fraction of a second, and are not worth a file in the cache.
const FEWEST_CACHED_QUESTIONS: usize = 1000;

/// How questions become a model's inputs: `[CLS] question [SEP] part of the context [SEP]`.
///
/// Every token of the context is in some window.
#[derive(Clone, Debug)]
pub struct SlidingWindows {
    tokenizer: PretrainedTokenizer,
    max_length: usize,
    stride: usize,
    saved_answer_limit: Option<usize>,
}

/// A question with one part of its context.
#[derive(Clone, Debug)]
pub struct Window {
    tokenizer: PretrainedTokenizer,
    // Shared, so that the many windows of a long context take little memory.
    question: Arc<Tokens>,
    context: Arc<Tokens>,
    /// The range of the context's tokens that is in this window.
    part: Range<usize>,
    context_start: usize,
    labels: [usize; 2],
}

impl Window {
    /// The positions that hold the context.
    pub fn context(&self) -> Range<usize> {
        self.context_start..self.context_start + self.part.len()
    }

    /// The bytes of the original context from the token at position `first` to that at `last`, if
    /// both are in [`context`](Self::context).
    pub fn bytes(&self, first: usize, last: usize) -> Option<Range<usize>> {
        let token =
            |position| self.part.clone().nth(usize::checked_sub(position, self.context_start)?);
        Some(self.context.bytes(token(first)?, token(last)?))
    }

    /// The positions of the answer's first and last token. Both are 0, which is `[CLS]`, unless the
    /// window holds a whole answer.
    pub fn labels(&self) -> [usize; 2] {
        self.labels
    }

    /// The ids and their segments as inputs, and the two [`labels`](Self::labels) as the target.
    pub fn example(&self) -> Example {
        let inputs =
            inputs(self.ids(), self.context_start, self.tokenizer.template().second_segment);
        Example::from_fields(inputs, [Field::id_sequence(self.labels.map(|label| label as u32))])
    }

    fn ids(&self) -> Vec<u32> {
        self.tokenizer.template().join(&self.question.ids, &self.context.ids[self.part.clone()]).0
    }

    /// Little-endian words: the labels, the context's start, its segment, and the ids.
    fn record(&self, ids: &[u32]) -> Vec<u8> {
        let [first, last] = self.labels.map(|label| label as u32);
        let head =
            [first, last, self.context_start as u32, self.tokenizer.template().second_segment];
        head.iter().chain(ids).flat_map(|word| word.to_le_bytes()).collect()
    }
}

impl SlidingWindows {
    /// Windows of at most `max_length` tokens, where neighbours share `stride` tokens of the
    /// context. As in `transformers`, the stride is the overlap; the usual sizes are 384 and 128.
    pub fn new(tokenizer: &PretrainedTokenizer, max_length: usize, stride: usize) -> Result<Self> {
        // A window without an answer points at this token.
        if tokenizer.template().before.is_empty() {
            let problem = "it does not start a pair of texts with a token like [CLS]. Give the \
                           tokenizer of a BERT-like model";
            return Err(DataError::bad_option("tokenizer", problem));
        }
        // The shortest question has one token, and a window must add at least one new token.
        let needed = stride.saturating_add(tokenizer.template().len() + 2);
        if max_length < needed {
            let problem = format!(
                "windows of {max_length} tokens that overlap by {stride} cannot advance. Lower \
                 --stride to about a third of the length, or raise --max-length well above {needed}"
            );
            return Err(DataError::bad_option("stride", problem));
        }
        Ok(Self { tokenizer: tokenizer.clone(), max_length, stride, saved_answer_limit: None })
    }

    /// Passes a saved model's limit on the length of answers on to its answerer.
    #[doc(hidden)]
    pub fn with_saved_answer_limit(self, saved_answer_limit: Option<usize>) -> Self {
        Self { saved_answer_limit, ..self }
    }

    #[doc(hidden)]
    pub fn saved_answer_limit(&self) -> Option<usize> {
        self.saved_answer_limit
    }

    /// The length in tokens of the longest training answer, or `least` if that is more.
    #[doc(hidden)]
    pub fn longest_answer(&self, squad: &Squad, least: usize) -> Result<usize> {
        squad.questions().try_fold(least, |longest, question| {
            let Question { context, span, .. } = question?;
            // A token covers at least one byte, so few contexts need to be tokenized.
            let Some(span) = span.filter(|span| span.len() > longest) else { return Ok(longest) };
            Ok(longest.max(self.tokenizer.tokenize(&context)?.covering(&span).len()))
        })
    }

    /// The windows of a question whose answer is not known. There is at least one.
    pub fn cut(&self, question: &str, context: &str) -> Result<Vec<Window>> {
        let context = self.tokenizer.tokenize(context)?.into();
        let windows = self.windows(self.tokenizer.tokenize(question)?, &context, None);
        windows.map_err(|problem| DataError::shape(format!("the question {problem}")))
    }

    /// Reads each question, and gives it with its labelled windows.
    pub fn cut_all<'a>(
        &'a self,
        squad: &'a Squad,
    ) -> impl Iterator<Item = Result<(Question, Vec<Window>)>> + 'a {
        // Questions about one context follow each other.
        let (mut context, mut tokens) = (String::new(), Arc::<Tokens>::default());
        squad.questions().map(move |question| {
            let question = question?;
            if question.context != context {
                // Free the old context first, or two long ones would be in memory at once.
                (context, tokens) = Default::default();
                tokens = self.tokenizer.tokenize(&question.context)?.into();
                context.clone_from(&question.context);
            }
            let question_tokens = self.tokenizer.tokenize(&question.text)?;
            let windows = self.windows(question_tokens, &tokens, question.span.as_ref());
            let unusable =
                |problem| squad.files.unusable(format!("question {} {problem}", question.id));
            windows.map_err(unusable).map(|windows| (question, windows))
        })
    }

    /// Fails now on a question that is too long, which validation would meet only after an epoch.
    pub fn check(&self, squad: &Squad) -> Result<()> {
        self.cut_all(squad).try_for_each(|question| question.map(drop))
    }

    pub(super) fn store(&self, squad: &Squad) -> Result<Dataset> {
        let key = squad.fingerprint.text("windows 1").number(self.tokenizer.fingerprint().value());
        let key = key.number(self.max_length as u64).number(self.stride as u64);
        let key = (squad.len() >= FEWEST_CACHED_QUESTIONS).then_some(key);
        let write = |records: &mut RecordWriter| {
            let mut largest_id = None;
            for question in self.cut_all(squad) {
                for window in question?.1 {
                    let ids = window.ids();
                    largest_id = largest_id.max(ids.iter().copied().max());
                    records.push(&window.record(&ids), ids.len())?;
                }
            }
            Ok(largest_id)
        };
        let cache = squad.scan.cache.clone();
        let (records, largest_id) = cache.load_or_build(key, write)?;
        let (fingerprint, id_limits) =
            (records.fingerprint(), IdLimits::new([largest_id, None], [None]));
        let examples = RecordExamples { records: Arc::new(records), decode };
        Ok(Dataset { cache, id_limits, ..Dataset::indexed(examples, fingerprint) })
    }

    fn windows(
        &self,
        question: Tokens,
        context: &Arc<Tokens>,
        answer: Option<&Range<usize>>,
    ) -> Result<Vec<Window>, String> {
        let Self { max_length, stride, .. } = *self;
        let (template, question_len, total) =
            (self.tokenizer.template(), question.ids.len(), context.ids.len());
        let room = max_length.saturating_sub(template.len() + question_len);
        if room == 0 || (total > room && room <= stride) {
            return Err(format!(
                "has {question_len} tokens, which leaves {room} of a window's {max_length} for the \
                 context, and that must be more than the overlap of {stride}. Shorten the \
                 question, raise --max-length or lower --stride"
            ));
        }
        let (question, answer) = (Arc::new(question), answer.map(|bytes| context.covering(bytes)));
        let context_start = template.before.len() + question_len + template.between.len();
        let (mut windows, mut start) = (Vec::new(), 0);
        loop {
            let end = total.min(start + room);
            let labels = match &answer {
                Some(tokens)
                    if !tokens.is_empty() && start <= tokens.start && tokens.end <= end =>
                {
                    [tokens.start, tokens.end - 1].map(|token| context_start + token - start)
                }
                _ => [0, 0],
            };
            let (tokenizer, part) = (self.tokenizer.clone(), start..end);
            let (question, context) = (question.clone(), context.clone());
            windows.push(Window { tokenizer, question, context, part, context_start, labels });
            if end == total {
                return Ok(windows);
            }
            start = end - stride;
        }
    }
}

/// Reads a record that [`Window::record`] made.
fn decode(record: &[u8]) -> Option<Example> {
    let words = Vec::from_iter(record_words(record));
    let (&[first, last, context_start, segment], ids) = words.split_first_chunk()?;
    let inputs = inputs(ids.into(), context_start as usize, segment);
    Some(Example::from_fields(inputs, [Field::id_sequence([first, last])]))
}
