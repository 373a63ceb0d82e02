//! Fine-tuning a decoder on chats or texts.

use std::fmt;
use std::path::{Path, PathBuf};

use tealight_train::ExtraFiles;

use super::base_settings;
use super::exact_match::exact_match;
use super::loading::{expect_trained_tokens, load_decoder, load_format, needed_by, open_base};
use super::task::NextToken;
use crate::data::{ChatFormat, Chats, Dataset, Files, HoldOut, Reference};
use crate::jobs::kind::JobKind;
use crate::jobs::recipe;
use crate::jobs::record::{ChatSettings, Job, Record, Tuning};
use crate::jobs::run::{self, Base, RunOptions, Start};
use crate::jobs::source::ADAPTER_FOLDER;
use crate::models::{Decoder, PretrainedDecoder};
use crate::train::{Checkpoints, History, Trainer};
use crate::{DType, Result};

/// A pretrained decoder and a file of chats, ready to train. [The module](crate::jobs) has an example.
pub struct ChatTraining {
    pretrained: PretrainedDecoder,
    model: Decoder,
    format: ChatFormat,
    record: Record,
    checkpoints: Option<Checkpoints>,
    all: Chats,
    train: Dataset,
    validation: Dataset,
    references: Vec<Reference>,
}

/// The options of [`ChatTraining`]. If the run is resumed, or the model is itself a run, that run's
/// settings take the place of the defaults. A resumed run refuses others.
#[derive(Clone, Debug)]
#[must_use]
pub struct ChatTrainingBuilder {
    run: RunOptions,
    system: Option<String>,
    held_out: HoldOut,
    validation_files: Option<Files>,
    exact_match_rows: usize,
    skip_bad_rows: bool,
    allows_untrained_tokens: bool,
}

impl ChatTrainingBuilder {
    /// The run's folder: a path, or [`Checkpoints`], which can resume. Default: nothing is saved.
    pub fn checkpoints(mut self, checkpoints: impl Into<Checkpoints>) -> Self {
        self.run.checkpoints = Some(checkpoints.into());
        self
    }

    /// Default: LoRA of rank 16 on every linear layer of the blocks. Alpha is twice the rank.
    pub fn tuning(mut self, tuning: impl Into<Option<Tuning>>) -> Self {
        self.run.tuning = tuning.into();
        self
    }

    /// With 4, the blocks' frozen matrices are NF4, which changes the numbers. Default: as stored.
    pub fn base_bits(mut self, bits: impl Into<Option<u8>>) -> Self {
        self.run.base_bits = bits.into();
        self
    }

    /// Where the base of the model's adapters is now. Default: where they say.
    pub fn base(mut self, base: impl Into<Option<PathBuf>>) -> Self {
        self.run.moved_base = base.into();
        self
    }

    /// The most tokens in an example. Default: 2,048, or the model's limit if that is less.
    pub fn max_length(mut self, tokens: impl Into<Option<usize>>) -> Self {
        self.run.max_length = tokens.into();
        self
    }

    /// The system prompt of each conversation that has none. The saved model keeps it. Default: the
    /// template's own, which an empty text also asks for.
    pub fn system<'a>(self, text: impl Into<Option<&'a str>>) -> Self {
        Self { system: text.into().map(String::from), ..self }
    }

    /// The share of the rows to validate on. Default: a fifth, and at most 10,000.
    pub fn hold_out(self, held_out: impl Into<HoldOut>) -> Self {
        Self { held_out: held_out.into(), ..self }
    }

    /// Validates on these files, and holds nothing out.
    pub fn validation(self, files: impl Into<Files>) -> Self {
        Self { validation_files: Some(files.into()), ..self }
    }

    /// How many validation rows, evenly spaced, are answered for `exact_match`. With 0 there is only
    /// the loss. Default: 200.
    pub fn exact_match_rows(self, rows: usize) -> Self {
        Self { exact_match_rows: rows, ..self }
    }

    /// Whether bad rows are skipped and counted. Default: `false`, so the first is an error.
    pub fn skip_bad_rows(self, skip_bad_rows: bool) -> Self {
        Self { skip_bad_rows, ..self }
    }

    /// Whether LoRA may train a model whose embedding looks untrained for the tokens of its chat
    /// template. Default: `false`, which refuses it.
    pub fn allow_untrained_tokens(self, allows_untrained_tokens: bool) -> Self {
        Self { allows_untrained_tokens, ..self }
    }

    /// Opens `model` as [`ChatModel::open`](super::ChatModel::open) does, and scans the files.
    pub fn open(&self, model: impl AsRef<Path>, files: impl Into<Files>) -> Result<ChatTraining> {
        let start = Start::new(model.as_ref(), &self.run)?;
        start.expect_job(JobKind::Chat)?;
        let pretrained = open_base(&start.source)?;
        let mut settings = ChatSettings::new(start.earlier(), self.system.as_deref());
        let mut record = start.record(Job::Chat(settings.clone()), base_of(&pretrained))?;
        start.expect_unchanged("--system", &record, |own| ChatSettings::of(own)?.system.clone())?;

        let model = load_decoder(&pretrained, &start.source, record.base_bits)?;
        if let (Tuning::Lora(rank), None) = (record.tuning, &start.source.adapters) {
            model.lora(rank).apply(&model)?;
        }

        let format = load_format(&pretrained, &settings)?;
        let mut now = base_settings::of_config(&pretrained);
        now.extend(base_settings::of_format(&format)?);
        base_settings::expect_unchanged(&pretrained, &needed_by(&start.source), &now)?;
        if start.resumed.is_some() {
            base_settings::expect_unchanged(&pretrained, &settings.base_settings, &now)?;
        }
        settings.base_settings = now;

        let reader =
            Chats::builder().max_length(record.max_length).skip_bad_rows(self.skip_bad_rows);
        let all = reader.open(files, &format)?;
        let (train, validation) = match &self.validation_files {
            Some(files) => (all.clone(), reader.open(files.clone(), &format)?),
            None => all.split(self.held_out)?,
        };
        ChatSettings::expect_use_for(
            self.system.as_deref(),
            all.has_answers() && format.has_template(),
        )?;
        if all.has_answers() && !self.allows_untrained_tokens {
            expect_trained_tokens(&pretrained, &model, &format)?;
        }
        settings.continues_text = !all.has_answers();
        settings.system.take_if(|_| !all.has_answers());
        record.job = Job::Chat(settings);

        Ok(ChatTraining {
            checkpoints: self.run.checkpoints.clone().map(|own| run::attach(&record, own)),
            references: validation.references(self.exact_match_rows)?,
            train: train.examples(),
            validation: validation.examples(),
            pretrained,
            model,
            format,
            record,
            all,
        })
    }
}

fn base_of(pretrained: &PretrainedDecoder) -> Base<'_> {
    let name = pretrained.name();
    Base {
        name: pretrained
            .commit()
            .map_or(name.into(), |commit| format!("{}@{commit}", without_revision(pretrained))),
        folder: pretrained.folder(),
        tuning: Tuning::Lora(ChatTraining::LORA_RANK),
        usual_length: 2_048,
        most_length: pretrained.config().max_length(),
    }
}

/// The name as `transformers` takes it.
fn without_revision(pretrained: &PretrainedDecoder) -> &str {
    let name = pretrained.name();
    name.split_once('@').filter(|_| pretrained.commit().is_some()).map_or(name, |(name, _)| name)
}

impl ChatTraining {
    /// The default rank.
    pub const LORA_RANK: usize = 16;

    /// The default options.
    pub fn builder() -> ChatTrainingBuilder {
        ChatTrainingBuilder {
            run: RunOptions::default(),
            system: None,
            held_out: HoldOut::new(0.2).at_most(10_000),
            validation_files: None,
            exact_match_rows: 200,
            skip_bad_rows: false,
            allows_untrained_tokens: false,
        }
    }

    /// A trainer with the job's defaults, which its options change: batches of 8, and AdamW with a
    /// decay of 0.01 on matrices, a warm-up over the first tenth, a linear fall, and clipping at 1.
    ///
    /// The learning rate for LoRA is 0.5 over the model's width, from 1e-4 to 1e-3, and for all
    /// weights a tenth of that. Give the trainer to [`fit`](Self::fit), since its own `fit` saves
    /// nothing but weights.
    pub fn trainer(&self) -> Trainer<'_, Decoder> {
        let rate = (0.5 / self.pretrained.config().width() as f64).clamp(1e-4, 1e-3);
        let rate = if self.record.tuning == Tuning::Full { rate / 10.0 } else { rate };
        let mut trainer = recipe::trainer(&self.model, NextToken, rate)
            .batch_size(8)
            .validation(&self.validation);
        if !self.references.is_empty() {
            trainer = trainer.further_metrics(|model, pass| {
                pass.run(|| exact_match(model, &self.format, &self.references))
            });
        }
        self.checkpoints.iter().cloned().fold(trainer, Trainer::checkpoints)
    }

    /// Trains for so many epochs, validates, and saves the run's folder.
    pub fn fit(&self, trainer: &mut Trainer<'_, Decoder>, epochs: usize) -> Result<History> {
        self.run(trainer, (None, epochs))
    }

    /// As [`fit`](Self::fit), for a number of updates. With 0 it only validates.
    pub fn fit_steps(&self, trainer: &mut Trainer<'_, Decoder>, steps: usize) -> Result<History> {
        self.run(trainer, (Some(steps), 0))
    }

    fn run(
        &self,
        trainer: &mut Trainer<'_, Decoder>,
        length: (Option<usize>, usize),
    ) -> Result<History> {
        let save = &mut |folder: &Path| self.save_beside_weights(folder);
        trainer.fit_with(&self.train, length, ExtraFiles { save, inputs: &[], logs: &[] })
    }

    /// Completes a folder to which the trainer has written its weights, as [`fit`](Self::fit) does.
    pub fn save_beside_weights(&self, folder: &Path) -> Result<()> {
        match self.record.tuning {
            Tuning::Full => {
                self.pretrained.save_settings(folder, DType::F32)?;
                PretrainedDecoder::save_stop_ids(&self.format, folder)?;
            }
            Tuning::Lora(_) => {
                let names = [without_revision(&self.pretrained), "CAUSAL_LM"];
                run::save_adapters(&self.model, &self.record, names, folder)?;
                if self.pretrained.tokenizer_folder() != self.pretrained.folder() {
                    self.pretrained.save_tokenizer(folder.join(ADAPTER_FOLDER))?;
                }
            }
        }
        self.record.save(folder)
    }

    /// The run's checkpoint options, with the job's record attached. The [`trainer`](Self::trainer) has them.
    pub fn checkpoints(&self) -> Option<&Checkpoints> {
        self.checkpoints.as_ref()
    }

    /// The epochs that suit the data: enough to see about 3,000 examples, from 1 to 5.
    pub fn epochs(&self) -> usize {
        recipe::epochs(self.train.len().unwrap_or(0))
    }

    /// The model that is trained.
    pub fn model(&self) -> &Decoder {
        &self.model
    }

    /// All that was read from the training files, before any of it was held out.
    pub fn chats(&self) -> &Chats {
        &self.all
    }

    /// The examples that are trained on.
    pub fn examples(&self) -> &Dataset {
        &self.train
    }

    /// The examples that are validated on.
    pub fn validation_examples(&self) -> &Dataset {
        &self.validation
    }

    /// What was read, the first example with its trained part marked, and what is trained.
    pub fn summary(&self) -> Result<String> {
        let (read, first) = (self.all.summary()?, self.all.first_example()?);
        let bits = self.record.base_bits.map(|bits| format!(", on a base of {bits} bits"));
        Ok(format!(
            "{}\n\nThe first example. The loss is on what is between ⟦ and ⟧:\n{}\n\n{}: {}{}",
            read.trim_end(),
            first.trim_end(),
            self.pretrained.name(),
            self.record.tuning,
            bits.unwrap_or_default()
        ))
    }
}

impl fmt::Debug for ChatTraining {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ChatTraining").field("record", &self.record).finish_non_exhaustive()
    }
}
