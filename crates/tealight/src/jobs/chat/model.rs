//! A saved chat model: its answers, and its export.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use tealight_sys::{platform, warn};

use super::base_settings::{self, BaseSettings};
use super::loading::{load_decoder, load_format, needed_by, open_base};
use super::task::NextToken;
use crate::data::{ChatFormat, DataError, Files, Message, Prompts};
use crate::jobs::record::{ChatSettings, Job, RECORD_FILE, Record};
use crate::jobs::source::Source;
use crate::models::{Decoder, DecoderConfig, Export, Generator, PretrainedDecoder, Sampling};
use crate::train::Predictor;
use crate::{Device, Error, ErrorKind, MemoryLimit, Module, Precision, Result};

/// More than the planner sets aside for the process, and a small model needs for one token.
const SPARE_BYTES: usize = 16 << 20;

/// A language model that answers, inside a memory budget. Threads that share it take turns.
/// [The module](crate::jobs) has an example.
#[must_use]
pub struct ChatModel {
    pretrained: PretrainedDecoder,
    model: Arc<Decoder>,
    predictor: Predictor<'static, Decoder>,
    settings: ChatSettings,
    record: Option<Record>,
    needed: BaseSettings,
    memory: Option<String>,
    device: Device,
    /// Loaded on first use, so that an export can first check its budget.
    format: OnceLock<ChatFormat>,
    sampling: Sampling,
    max_new_tokens: usize,
    batch_size: usize,
}

/// A model's turn in a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// What it said, without special tokens.
    pub text: String,
    /// Whether the limit on new tokens or on the model's positions ended it, and not the model.
    pub is_cut: bool,
}

/// The options for opening a [`ChatModel`]. A run needs none.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ChatModelBuilder {
    moved_base: Option<PathBuf>,
    base_bits: Option<u8>,
    system: Option<String>,
}

impl ChatModelBuilder {
    /// Where the base of the model's adapters is now. Default: where they say.
    pub fn base(self, base: impl Into<Option<PathBuf>>) -> Self {
        Self { moved_base: base.into(), ..self }
    }

    /// With 4, the blocks' matrices are NF4. Default: as the run had them, or else as stored.
    pub fn base_bits(self, bits: impl Into<Option<u8>>) -> Self {
        Self { base_bits: bits.into(), ..self }
    }

    /// The system prompt of each conversation that has none. An empty text asks for the template's
    /// own. Default: the run's.
    pub fn system<'a>(self, text: impl Into<Option<&'a str>>) -> Self {
        Self { system: text.into().map(String::from), ..self }
    }

    /// See [`ChatModel::open`].
    pub fn open(&self, name: impl AsRef<Path>) -> Result<ChatModel> {
        let source = Source::find(name.as_ref(), self.moved_base.as_deref(), false)?;
        let pretrained = open_base(&source)?;
        let model =
            Arc::new(load_decoder(&pretrained, &source, self.base_bits.or(source.base_bits()))?);
        // Only frozen weights stay in their file and their type.
        model.parameters().iter().for_each(|parameter| parameter.set_frozen(true));
        let opened = ChatModel {
            predictor: Predictor::shared(model.clone(), NextToken),
            settings: ChatSettings::new(source.record.as_ref(), self.system.as_deref()),
            needed: needed_by(&source),
            memory: None,
            device: Device::cpu(),
            record: source.record,
            pretrained,
            model,
            format: OnceLock::new(),
            sampling: Sampling::greedy(),
            max_new_tokens: ChatModel::MAX_NEW_TOKENS,
            batch_size: ChatModel::BATCH_SIZE,
        };
        if self.system.is_some() {
            ChatSettings::expect_use_for(self.system.as_deref(), !opened.continues_text()?)?;
        }
        Ok(opened)
    }
}

impl ChatModel {
    /// The default limit on an answer's tokens.
    pub const MAX_NEW_TOKENS: usize = 512;
    /// How many of a file's prompts are answered together, by default.
    pub const BATCH_SIZE: usize = 32;

    /// Opens a run's folder, an adapter folder of tealight's or PEFT's, a model folder, or a model on
    /// the hub. Adapters whose base has changed since their run are refused.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(name)
    }

    /// The default options.
    pub fn builder() -> ChatModelBuilder {
        ChatModelBuilder::default()
    }

    /// Default: the CPU.
    pub fn device(self, device: Device) -> Self {
        Self { predictor: self.predictor.device(device), device, ..self }
    }

    /// Default: [`Precision::F32`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { predictor: self.predictor.precision(precision), ..self }
    }

    /// A budget for the process's resident memory while it answers, such as `"256MiB"`.
    pub fn memory(self, budget: impl fmt::Display) -> Self {
        Self { memory: Some(budget.to_string()), predictor: self.predictor.memory(budget), ..self }
    }

    /// A budget for the GPU, such as `"2GiB"` or `"30%"`.
    pub fn gpu_memory(self, budget: impl fmt::Display) -> Self {
        Self { predictor: self.predictor.gpu_memory(budget), ..self }
    }

    /// Default: greedy.
    pub fn sampling(self, sampling: Sampling) -> Self {
        Self { sampling, ..self }
    }

    /// An answer that is longer is cut, which a warning or the [`Reply`] says. Default: 512.
    pub fn max_new_tokens(self, max_new_tokens: usize) -> Self {
        Self { max_new_tokens, ..self }
    }

    /// How many prompts [`answer_each`](Self::answer_each) takes at a time. Fewer run together if the
    /// budget is short. Default: 32.
    pub fn batch_size(self, prompts: usize) -> Self {
        Self { batch_size: prompts.max(1), ..self }
    }

    /// The answer to one message. A model without a chat template, or one that was trained on plain
    /// text, continues it.
    pub fn answer(&self, text: &str) -> Result<String> {
        let reply = self.reply(&[Message::user(text)], |_| Ok(()))?;
        if reply.is_cut {
            self.warn_of_cuts("the answer was");
        }
        Ok(reply.text)
    }

    /// The next turn of a conversation. `receive` is given each piece of it as soon as that is known.
    pub fn reply(
        &self,
        messages: &[Message],
        mut receive: impl FnMut(&str) -> Result<()>,
    ) -> Result<Reply> {
        let (prompt, generator) = (self.prompt(messages)?, self.generator()?);
        let (mut stream, mut answer) = (self.format()?.tokenizer().decode_stream(), String::new());
        let mut add = |piece: String| {
            answer += &piece;
            if piece.is_empty() { Ok(()) } else { receive(&piece) }
        };
        let limit = self.config().max_length();
        if prompt.len() > limit {
            return Err(ErrorKind::Data.error(format!(
                "the prompt has {} tokens, and the model takes at most {limit}. Shorten it",
                prompt.len()
            )));
        }
        let ids = self.run(prompt.len(), |model| {
            model.stream(&generator, &[&prompt], |_, id| add(stream.push(id)?))
        })?;
        add(stream.finish()?)?;
        Ok(Reply { text: answer, is_cut: self.is_cut(&prompt, &ids[0]) })
    }

    /// Reads a file's prompts: its lines, or rows as for training, whose last answers are left out.
    pub fn read_prompts(&self, files: impl Into<Files>) -> Result<Prompts> {
        let reader = Prompts::builder().continuation(self.continues_text()?);
        let opened = reader.max_length(self.config().max_length()).open(files, self.format()?);
        opened.map_err(|error| match error {
            // No row can be skipped, since the answers would no longer line up with the rows.
            DataError::BadRow { path, line, problem, .. } => ErrorKind::Data
                .error(format!("{}, line {line}: {problem}. Mend the row", path.display())),
            other => other.into(),
        })
    }

    /// Answers the prompts in batches, and gives `receive` each answer, in their order. That of a
    /// blank line is empty.
    pub fn answer_each(
        &self,
        prompts: &Prompts,
        mut receive: impl FnMut(String) -> Result<()>,
    ) -> Result<()> {
        let (generator, tokenizer) = (self.generator()?, self.format()?.tokenizer());
        let (mut rest, mut cut) = (prompts.iter(), 0);
        loop {
            let batch = rest.by_ref().take(self.batch_size).collect::<Result<Vec<_>, _>>()?;
            if batch.is_empty() {
                break;
            }
            let asked = Vec::from_iter(batch.iter().filter(|prompt| !prompt.is_empty()));
            let longest = asked.iter().map(|prompt| prompt.len()).max();
            let answers = longest
                .map(|longest| self.run(longest, |model| model.generate(&generator, &asked)));
            let mut answers = answers.transpose()?.into_iter().flatten();
            for prompt in &batch {
                let ids = if prompt.is_empty() { None } else { answers.next() }.unwrap_or_default();
                cut += usize::from(self.is_cut(prompt, &ids));
                receive(tokenizer.decode(&ids)?)?;
            }
        }
        if cut > 0 {
            self.warn_of_cuts(&format!("{cut} of the {} answers were", prompts.len()));
        }
        Ok(())
    }

    /// The model with its adapters merged, to be written as a folder for `transformers` or as GGUF.
    /// The folder keeps the run's record. Other programs do not read that, so give them the
    /// [system prompt](Self::system) yourself.
    pub fn export(&self) -> Export<'_> {
        let export = Export::new(&self.pretrained, &self.model)
            .check_format(|format| self.expect_same(format));
        match self.record.clone() {
            Some(record) => {
                let record = Record { job: Job::Chat(self.settings.clone()), ..record };
                export.extra_file(RECORD_FILE, record.to_json())
            }
            None => export,
        }
    }

    /// The system prompt, unless it is the template's own.
    pub fn system(&self) -> Option<&str> {
        self.settings.system.as_deref()
    }

    /// The model's sizes and arithmetic.
    pub fn config(&self) -> &DecoderConfig {
        self.pretrained.config()
    }

    /// Whether prompts are continued, so that there is no conversation.
    pub(super) fn continues_text(&self) -> Result<bool> {
        Ok(self.settings.continues_text || !self.format()?.has_template())
    }

    /// Whether `messages` leave room in the model's positions for a long answer.
    pub(super) fn has_room_after(&self, messages: &[Message]) -> Result<bool> {
        let limit = self.config().max_length();
        Ok(self.prompt(messages)?.len() + self.max_new_tokens.min(limit / 2) <= limit)
    }

    fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>> {
        match messages {
            [only] if self.settings.continues_text => {
                Ok(self.format()?.continuation(only.content())?)
            }
            [] => Err(ErrorKind::Data.error("there is no message to reply to")),
            _ => Ok(self.format()?.prompt(messages)?),
        }
    }

    fn generator(&self) -> Result<Generator> {
        Ok(Generator::new(self.sampling, self.max_new_tokens).stop_ids(self.format()?.stop_ids()?))
    }

    fn format(&self) -> Result<&ChatFormat> {
        if let Some(format) = self.format.get() {
            return Ok(format);
        }
        let format = load_format(&self.pretrained, &self.settings)?;
        self.expect_same(&format)?;
        Ok(self.format.get_or_init(|| format))
    }

    fn expect_same(&self, format: &ChatFormat) -> Result<()> {
        if self.needed.is_empty() {
            return Ok(());
        }
        let now = base_settings::of_format(format)?;
        base_settings::expect_unchanged(&self.pretrained, &self.needed, &now)
    }

    /// Runs `work` with room for a prompt of this length.
    fn run<T>(&self, prompt_tokens: usize, work: impl FnOnce(&Decoder) -> Result<T>) -> Result<T> {
        let room = self.cache_bytes(prompt_tokens);
        self.predictor.run_with_room(room, work).map_err(|error| self.name_budget(error, room))
    }

    /// Adds a budget with room for the caches and a block's weights, to the refusal of a smaller one.
    fn name_budget(&self, error: Error, cache_bytes: usize) -> Error {
        let is_refusal = error.kind() == ErrorKind::OutOfMemory && self.device.is_cpu();
        let stated = self.memory.as_ref().filter(|_| is_refusal);
        let stated =
            stated.and_then(|own| own.parse::<MemoryLimit>().ok()?.bytes_on(self.device).ok());
        let Some(stated) = stated else { return error };
        let block = 4 * self.config().width() * self.config().inner_width() * size_of::<f32>();
        let held = platform().resident_bytes().unwrap_or(0).max(stated);
        let enough = (held + cache_bytes + cache_bytes / 8 + block + SPARE_BYTES).div_ceil(1 << 20);
        ErrorKind::OutOfMemory.error(format!("{error}. Try --memory {enough}MiB"))
    }

    /// The room for one sequence. Several run together if there is more.
    fn cache_bytes(&self, prompt_tokens: usize) -> usize {
        let tokens = prompt_tokens.saturating_add(self.max_new_tokens);
        self.config().cache_bytes(tokens.min(self.config().max_length()))
    }

    fn is_cut(&self, prompt: &[u32], answer: &[u32]) -> bool {
        answer.len() >= self.max_new_tokens
            || prompt.len() + answer.len() >= self.config().max_length()
    }

    fn warn_of_cuts(&self, subject: &str) {
        let (new, all) = (self.max_new_tokens, self.config().max_length());
        warn(format_args!(
            "{subject} cut at --max-new-tokens {new}, or at the model's {all} positions"
        ));
    }
}

impl fmt::Debug for ChatModel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let base = self.pretrained.name();
        formatter.debug_struct("ChatModel").field("base", &base).finish_non_exhaustive()
    }
}
