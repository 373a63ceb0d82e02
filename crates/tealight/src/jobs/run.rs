//! The settings that every job has: which of them a run takes, and how it saves them.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use super::kind::JobKind;
use super::record::{Job, Record, Tuning};
use super::source::{ADAPTER_FOLDER, Source};
use crate::train::Checkpoints;
use crate::{Adapters, Error, ErrorKind, Module, Result};

/// The name of the record in a checkpoint.
const ATTACHMENT: &str = "job";

/// What the user has chosen.
#[derive(Clone, Debug, Default)]
pub(super) struct RunOptions {
    pub checkpoints: Option<Checkpoints>,
    pub moved_base: Option<PathBuf>,
    pub tuning: Option<Tuning>,
    pub base_bits: Option<u8>,
    pub max_length: Option<usize>,
}

/// What a job has found out about its pretrained model, and the defaults that follow.
pub(super) struct Base<'a> {
    /// A hub name with its commit, or a full path.
    pub name: String,
    pub folder: &'a Path,
    pub tuning: Tuning,
    pub usual_length: usize,
    pub most_length: usize,
}

/// A run whose settings are being chosen. Each is the user's, or else that of the run that is
/// resumed, or of the one that is trained on from, or the job's default.
pub(super) struct Start<'a> {
    options: &'a RunOptions,
    pub source: Source,
    pub resumed: Option<Record>,
    /// Whether the run replaces the model that it starts from.
    replaces_source: bool,
}

impl<'a> Start<'a> {
    pub fn new(model: &Path, options: &'a RunOptions) -> Result<Self> {
        let mut resumed = None;
        if let Some(checkpoints) = &options.checkpoints
            && let Some(text) = checkpoints.attached(ATTACHMENT)?
        {
            resumed = Some(Record::parse(&text, checkpoints.folder())?);
        }
        let mut source = Source::find(model, options.moved_base.as_deref(), resumed.is_some())?;
        // The hub may have a newer commit by now.
        let is_same_name = |then: &&Record| then.base.starts_with(&format!("{}@", model.display()));
        if let Some(then) = resumed.as_ref().filter(is_same_name).filter(|_| !model.exists()) {
            source.base = then.base.clone().into();
        }
        let replaces_source = options.is_folder(model)
            || model
                .parent()
                .is_some_and(|run| model.ends_with(ADAPTER_FOLDER) && options.is_folder(run));
        Ok(Self { options, source, resumed, replaces_source })
    }

    /// The record whose settings are the defaults.
    pub fn earlier(&self) -> Option<&Record> {
        self.resumed.as_ref().or(self.source.record.as_ref())
    }

    /// Refuses to resume another job's run.
    pub fn expect_job(&self, job: JobKind) -> Result<()> {
        match self.resumed.as_ref().map(|then| then.job.kind()).filter(|then| *then != job) {
            Some(then) => Err(ErrorKind::Setting.error(format!(
                "cannot resume the run: its job is {then}, and not {job}. Start a new run in another folder"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a setting that differs from the resumed run's.
    pub fn expect_unchanged<T: PartialEq + Debug>(
        &self,
        what: &str,
        now: &Record,
        read: impl Fn(&Record) -> Option<T>,
    ) -> Result<()> {
        let Some((then, checkpoints)) =
            self.resumed.as_ref().zip(self.options.checkpoints.as_ref())
        else {
            return Ok(());
        };
        if read(then) == read(now) {
            return Ok(());
        }
        let [then, now] =
            [then, now].map(|own| read(own).map_or("none".into(), |value| format!("{value:?}")));
        Err(ErrorKind::Setting.error(format!(
            "cannot resume the run in {}: {what} has changed, from {then} to {now}. Undo the change, \
             or start a new run in another folder",
            checkpoints.folder().display()
        )))
    }

    pub fn record(&self, job: Job, base: Base<'_>) -> Result<Record> {
        let Self { options, source, resumed, .. } = self;
        let of_adapters = source.adapters.as_ref().map(|own| Tuning::Lora(own.saved.rank()));
        let earlier_length = self.earlier().map(|earlier| earlier.max_length);
        let first_adapters = match resumed.as_ref().filter(|_| self.replaces_source) {
            Some(then) => then.first_adapters.clone(),
            None => source.adapters.as_ref().map(|own| own.checksum()).transpose()?,
        };
        let record = Record {
            job,
            base: base.name.clone(),
            base_bits: options
                .base_bits
                .or(resumed.as_ref().and_then(|then| then.base_bits))
                .or(source.base_bits()),
            first_adapters,
            tuning: options
                .tuning
                .or(resumed.as_ref().map(|then| then.tuning))
                .or(of_adapters)
                .unwrap_or(base.tuning),
            max_length: options
                .max_length
                .or(earlier_length)
                .unwrap_or(base.usual_length.min(base.most_length)),
        };

        self.expect_unchanged("what is trained", &record, |own| Some(own.tuning))?;
        self.expect_unchanged("--base-bits", &record, |own| own.base_bits)?;
        self.expect_unchanged("--max-length", &record, |own| Some(own.max_length))?;
        self.expect_unchanged("the checksum of the adapters in --model", &record, |own| {
            own.first_adapters.clone()
        })?;
        // The trainer compares a frozen base by its content, so that one may move.
        if record.tuning == Tuning::Full && !self.replaces_source {
            self.expect_unchanged("--model", &record, |own| Some(own.base.clone()))?;
        }
        self.check(&record, &base, of_adapters).map(|()| record)
    }

    fn check(&self, record: &Record, base: &Base<'_>, of_adapters: Option<Tuning>) -> Result<()> {
        let refusal = |problem: String| Err(ErrorKind::Setting.error(problem));
        if !(1..=base.most_length).contains(&record.max_length) {
            let expected = format!("from 1 to {}, the model's limit", base.most_length);
            return Err(Error::setting("--max-length", record.max_length, expected));
        }
        if let Some(found) = of_adapters.filter(|found| *found != record.tuning) {
            return refusal(format!(
                "the model has {found}, and the run would train {}. To go on with its adapters, leave \
                 out --lora and --full. Otherwise export it to a folder, and train that",
                record.tuning
            ));
        }
        match record.tuning {
            Tuning::Full if record.base_bits.is_some() => refusal(
                "only a frozen base can have 4 bits: leave out --full or --base-bits".into(),
            ),
            Tuning::Lora(_) if self.options.is_folder(base.folder) => refusal(format!(
                "the adapters would replace their own base in {}. Give another --out, or train all \
                 weights {}",
                base.folder.display(),
                if base.tuning == Tuning::Full { "without --lora" } else { "with --full" }
            )),
            _ => Ok(()),
        }
    }
}

impl RunOptions {
    /// Whether `path` is the run's folder.
    fn is_folder(&self, path: &Path) -> bool {
        let own = self.checkpoints.as_ref().and_then(|own| own.folder().canonicalize().ok());
        own.is_some() && own == path.canonicalize().ok()
    }
}

/// Stores the record in every checkpoint, where [`Start`] finds it.
pub(super) fn attach(record: &Record, checkpoints: Checkpoints) -> Checkpoints {
    checkpoints.attach(ATTACHMENT, record.to_json())
}

/// Writes PEFT's folder inside a run's. It has the record too, so that it can be copied alone.
pub(super) fn save_adapters(
    model: &impl Module,
    record: &Record,
    [base_name, peft_task]: [&str; 2],
    folder: &Path,
) -> Result<()> {
    let folder = folder.join(ADAPTER_FOLDER);
    Adapters::of(model).save(&folder, Some(base_name), Some(peft_task))?;
    record.save(&folder)
}
