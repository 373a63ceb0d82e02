//! Opening a trained encoder to predict with it.

use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::truncation::expect_cut_at_end;
use crate::jobs::kind::{JobKind, run_of_adapter};
use crate::jobs::record::{RECORD_FILE, Record};
use crate::jobs::source::Source;
use crate::models::{Pretrained, PretrainedModel};
use crate::train::{Predictor, Task};
use crate::{ErrorKind, Module, Result};

/// A run's folder, a model's folder or a model on the hub, whose weights are not yet read.
pub(in crate::jobs) struct Saved {
    pub pretrained: Pretrained,
    kind: JobKind,
    record: Option<Record>,
}

/// A trained model, and the predictor that keeps it in a budget.
pub(in crate::jobs) struct EncoderModel<M, P = Pretrained> {
    pub pretrained: P,
    pub predictor: Predictor<'static, M>,
    pub batch_size: usize,
}

impl<M: Module + 'static, P> EncoderModel<M, P> {
    /// What texts may take out of the margin that every budget has.
    const UNCOUNTED_BYTES: usize = 1 << 20;

    pub fn new(pretrained: P, model: M, task: impl Task<M> + 'static) -> Self {
        // Only frozen weights stay in their file.
        model.parameters().iter().for_each(|parameter| parameter.set_frozen(true));
        Self { pretrained, predictor: Predictor::shared(Arc::new(model), task), batch_size: 32 }
    }

    /// Counts texts of this many bytes against the budget, with a reader's and a caller's copies,
    /// and `work_bytes` that are made from them. Tells whether they are more than the margin holds.
    pub fn make_room(&self, text_bytes: usize, work_bytes: usize) -> Result<bool> {
        let bytes = 5 * text_bytes + work_bytes;
        let is_counted = bytes > Self::UNCOUNTED_BYTES;
        self.predictor.set_aside(if is_counted { bytes.next_multiple_of(1 << 20) } else { 0 })?;
        Ok(is_counted)
    }
}

impl Saved {
    pub fn open(kind: JobKind, name: &Path) -> Result<Self> {
        let source = find_trained(kind, name)?;
        let pretrained = Pretrained::open(whole_model(&source)?)?;
        expect_cut_at_end(kind, &pretrained)?;
        Ok(Self { pretrained, kind, record: source.record.filter(|own| own.job.kind() == kind) })
    }

    pub fn settings<S: DeserializeOwned>(&self) -> Result<Option<S>> {
        settings_of(self.record.as_ref(), self.pretrained.folder())
    }

    /// The length that the model was trained with, if a run says.
    pub fn max_length(&self) -> Option<usize> {
        self.record
            .as_ref()
            .map(|record| record.max_length.min(self.pretrained.config().max_length()))
    }

    /// Reads the weights into `model`, all of which the file must have.
    pub fn load<M>(self, model: M, task: impl Task<M> + 'static) -> Result<EncoderModel<M>>
    where
        M: PretrainedModel + 'static,
    {
        let Self { pretrained, kind, .. } = self;
        if let [first, ..] = pretrained.load(&model)?.newly_initialised() {
            return Err(ErrorKind::Model.error(format!(
                "{} has no `{first}`, so it has not learnt this job. Train it with `tealight train {kind}`",
                pretrained.name()
            )));
        }
        Ok(EncoderModel::new(pretrained, model, task))
    }
}

/// Any text encoder can embed. The other jobs refuse another job's run.
pub(in crate::jobs) fn find_trained(kind: JobKind, name: &Path) -> Result<Source> {
    let source = Source::find(&run_of_adapter(name), None, false)?;
    let found = source.record.as_ref().map_or(kind, |record| record.job.kind());
    let can_embed = !matches!(found, JobKind::Chat | JobKind::Images);
    if found != kind && !(kind == JobKind::Embed && can_embed) {
        let name = name.display();
        return Err(ErrorKind::Setting.error(format!(
            "{name} was trained by the job {found}, and not by {kind}. Open it as that job's model"
        )));
    }
    Ok(source)
}

/// The model's folder, or its name on the hub.
pub(in crate::jobs) fn whole_model(source: &Source) -> Result<&Path> {
    match &source.adapters {
        None => Ok(&source.base),
        Some(adapters) => Err(ErrorKind::File.error(format!(
            "{} holds only adapters, and this job takes a whole encoder. Give the run's folder, or \
             merge them with PEFT's `merge_and_unload`",
            adapters.path.display()
        ))),
    }
}

pub(super) fn settings_of<S: DeserializeOwned>(
    record: Option<&Record>,
    folder: &Path,
) -> Result<Option<S>> {
    let settings = record.and_then(|record| record.job.encoder_settings());
    settings.map(S::deserialize).transpose().map_err(|cause| {
        ErrorKind::File.error(format!(
            "{}: {cause}. The record of the job is damaged, or a later tealight wrote it. Restore it, or upgrade tealight",
            folder.join(RECORD_FILE).display()
        ))
    })
}

/// Gives a job's model, which has a field `encoder: EncoderModel`, the options that all have.
macro_rules! impl_model_options {
    ($model:ident) => {
        impl $model {
            /// Default: the CPU.
            pub fn device(mut self, device: $crate::Device) -> Self {
                self.encoder.predictor = self.encoder.predictor.device(device);
                self
            }

            /// Default: [`Precision::F32`](crate::Precision::F32).
            pub fn precision(mut self, precision: $crate::Precision) -> Self {
                self.encoder.predictor = self.encoder.predictor.precision(precision);
                self
            }

            /// A budget for the process's resident memory while it predicts, such as `"256MiB"`.
            pub fn memory(mut self, budget: impl std::fmt::Display) -> Self {
                self.encoder.predictor = self.encoder.predictor.memory(budget);
                self
            }

            /// A budget for the GPU, such as `"2GiB"` or `"30%"`.
            pub fn gpu_memory(mut self, budget: impl std::fmt::Display) -> Self {
                self.encoder.predictor = self.encoder.predictor.gpu_memory(budget);
                self
            }

            /// How many examples run together. Fewer do if the budget is short. Default: 32.
            pub fn batch_size(mut self, examples: usize) -> Self {
                self.encoder.batch_size = examples.max(1);
                self.encoder.predictor = self.encoder.predictor.batch_size(examples.max(1));
                self
            }
        }

        impl std::fmt::Debug for $model {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let name = self.encoder.pretrained.name();
                formatter
                    .debug_struct(stringify!($model))
                    .field("model", &name)
                    .finish_non_exhaustive()
            }
        }
    };
}
pub(in crate::jobs) use impl_model_options;
