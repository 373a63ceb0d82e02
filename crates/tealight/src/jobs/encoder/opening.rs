//! From a model's name to a model that is ready to train.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tealight_sys::warn;

use super::origin::Origin;
use super::saved::{settings_of, whole_model};
use super::training::{MakeTrainer, SaveFiles};
use super::truncation::expect_cut_at_end;
use super::{EncoderTraining, EncoderTrainingBuilder};
use crate::data::Dataset;
use crate::jobs::kind::{JobKind, run_of_adapter};
use crate::jobs::record::{Job, Record, Tuning};
use crate::jobs::run::{self, Base, RunOptions, Start};
use crate::models::{BertConfig, Pretrained};
use crate::{Error, Lora, Module, Result};

/// A run whose pretrained model is open, and whose job is reading its data.
pub(in crate::jobs) struct Opening<'a, P = Pretrained> {
    pub pretrained: P,
    kind: JobKind,
    start: Start<'a>,
    options: &'a RunOptions,
    dropout: Option<f32>,
    only_scores: bool,
}

/// What a job adds to the shared path.
pub(in crate::jobs) struct JobParts<M> {
    /// Without adapters. Its [`Origin`] gives it the weights that it lacks.
    pub model: M,
    pub lora: fn(&M, usize) -> Result<Lora>,
    /// If not, the file's head is left out even where its shape fits.
    pub keeps_head: bool,
    /// Stored in the record. A resumed run refuses others.
    pub settings: Value,
    pub max_length: usize,
    pub examples: Dataset,
    /// All that were read, before any were held out.
    pub rows: usize,
    pub validation_rows: usize,
    pub summary: String,
    pub epochs: usize,
    pub trainer: MakeTrainer<M>,
    /// Writes the job's own files beside the model.
    pub save: SaveFiles,
}

impl<O> EncoderTrainingBuilder<O> {
    /// Opens a text encoder.
    pub(in crate::jobs) fn start(&self, kind: JobKind, model: &Path) -> Result<Opening<'_>> {
        let open = |name: &Path| {
            let pretrained = Pretrained::open(name)?;
            expect_cut_at_end(kind, &pretrained).map(|()| (pretrained, ()))
        };
        Ok(self.start_with(kind, model, open)?.0)
    }

    /// `open` is given the model's folder or its name on the hub. Its second result is passed on.
    pub(in crate::jobs) fn start_with<P, T>(
        &self,
        kind: JobKind,
        model: &Path,
        open: impl FnOnce(&Path) -> Result<(P, T)>,
    ) -> Result<(Opening<'_, P>, T)> {
        if let Some(dropout) = self.dropout.filter(|own| !(0.0..1.0).contains(own)) {
            return Err(Error::setting("--dropout", dropout, "at least 0 and below 1"));
        }
        let start = Start::new(&run_of_adapter(model), &self.run)?;
        start.expect_job(kind)?;
        let Self { dropout, only_scores, .. } = *self;
        let (pretrained, opened) = open(whole_model(&start.source)?)?;
        Ok((Opening { pretrained, kind, start, options: &self.run, dropout, only_scores }, opened))
    }
}

impl Opening<'_> {
    pub fn max_length(&self, usual: usize) -> Result<usize> {
        let limit = self.pretrained.config().max_length();
        let earlier = self.earlier_record().map(|record| record.max_length);
        match self.options.max_length.or(earlier).unwrap_or(usual.min(limit)) {
            length if (1..=limit).contains(&length) => Ok(length),
            length => Err(Error::setting(
                "--max-length",
                length,
                format!("from 1 to {limit}, the model's limit"),
            )),
        }
    }

    /// The model's, with the user's dropout.
    pub fn config(&self) -> BertConfig {
        self.pretrained.config().clone().with_dropout(self.dropout)
    }

    /// Wider and deeper models need smaller steps: this gives BERT base its usual 5e-5.
    pub fn learning_rate(&self) -> f64 {
        let config = self.pretrained.config();
        let rate = (0.46 / (config.width() * config.layers()) as f64).min(5e-4);
        self.for_tuning(rate)
    }
}

impl<P> Opening<'_, P> {
    /// The job's settings in the run that is resumed, or else in the one that is trained on from.
    pub fn earlier<S: DeserializeOwned>(&self) -> Result<Option<S>> {
        settings_of(self.earlier_record(), &self.start.source.base)
    }

    /// Whether the run goes on from a checkpoint.
    pub fn resumes(&self) -> bool {
        self.start.resumed.is_some()
    }

    /// A learning rate for all weights, raised if only adapters are trained.
    pub fn for_tuning(&self, rate: f64) -> f64 {
        if self.has_adapters() { (10.0 * rate).min(1e-3) } else { rate }
    }

    pub fn has_adapters(&self) -> bool {
        let resumed = self.start.resumed.as_ref().map(|then| then.tuning);
        matches!(self.options.tuning.or(resumed), Some(Tuning::Lora(_)))
    }

    pub fn finish<M: Module>(self, parts: JobParts<M>) -> Result<EncoderTraining<M>>
    where
        P: Origin<M>,
    {
        let record = self.record(&parts)?;
        let JobParts { model, examples, rows, summary, epochs, trainer, save, .. } = parts;
        if let Tuning::Lora(rank) = record.tuning {
            (parts.lora)(&model, rank)?.alpha(2.0 * rank as f32).apply(&model)?;
        }
        let pretrained = &self.pretrained;
        let is_new = pretrained.load_into(&model, parts.keeps_head)? && !self.resumes();
        if is_new && self.only_scores {
            warn(format_args!(
                "{} has no head for this data, so a random one is scored",
                pretrained.name()
            ));
        }
        let head = if is_new { ", with a new head" } else { "" };
        Ok(EncoderTraining {
            summary: format!(
                "{}\n\n{}{head}: {}",
                summary.trim_end(),
                pretrained.name(),
                record.tuning
            ),
            checkpoints: self.options.checkpoints.clone().map(|own| run::attach(&record, own)),
            origin: Box::new(self.pretrained),
            model,
            record,
            examples,
            rows,
            validation_rows: parts.validation_rows,
            validation_folder: None,
            epochs,
            trainer,
            save,
        })
    }

    fn earlier_record(&self) -> Option<&Record> {
        self.start.earlier().filter(|record| record.job.kind() == self.kind)
    }

    fn record<M>(&self, parts: &JobParts<M>) -> Result<Record>
    where
        P: Origin<M>,
    {
        let (start, pretrained) = (&self.start, &self.pretrained);
        let base = Base {
            name: pretrained.name().into(),
            folder: pretrained.folder(),
            tuning: Tuning::Full,
            usual_length: parts.max_length,
            most_length: pretrained.length_limit(),
        };
        let record = start.record(Job::of_encoder(self.kind, parts.settings.clone()), base)?;
        // An encoder's checkpoint holds its frozen weights too, so another model would be ignored.
        if record.tuning != Tuning::Full {
            start.expect_unchanged("--model", &record, |own| Some(own.base.clone()))?;
        }
        for name in parts.settings.as_object().into_iter().flat_map(|own| own.keys()) {
            start.expect_unchanged(&format!("the setting `{name}`"), &record, |own| {
                Some(Shown(own.job.encoder_settings()?.get(name)?.clone()))
            })?;
        }
        Ok(Record { max_length: parts.max_length, ..record })
    }
}

/// A setting that messages show as JSON.
#[derive(PartialEq)]
struct Shown(Value);

impl std::fmt::Debug for Shown {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:.200}", self.0.to_string())
    }
}

/// Enough epochs to see about 48,000 examples, from 2 to 20.
pub(in crate::jobs) fn epochs_for(examples: usize) -> usize {
    48_000usize.div_ceil(examples.max(1)).clamp(2, 20)
}
