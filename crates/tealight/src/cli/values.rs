//! The flags' values, and a record of which ones the program has read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::Flags;
use super::flags::Validation;
use super::origin::DEFAULT_FRACTION;
use crate::data::{Dataset, Example, Files, HoldOut};
use crate::{Device, ErrorKind, Precision, Result};

/// The flags that the program has read.
#[derive(Debug, Default)]
pub(super) struct Usage {
    flags: BTreeSet<&'static str>,
    /// The files of [`Flags::input`].
    pub inputs: BTreeSet<PathBuf>,
}

/// The entry in [`Usage`] for all the flags that `Flags::configure` applies.
pub(super) const CONFIGURE: &str = "configure";

impl Flags {
    /// The files of `--data`.
    pub fn files(&self) -> Option<Files> {
        self.mark_read("--data", (!self.data.is_empty()).then(|| self.inputs(&self.data)))
    }

    /// The files of `--targets`.
    pub fn target_files(&self) -> Option<Files> {
        self.mark_read("--targets", (!self.targets.is_empty()).then(|| self.inputs(&self.targets)))
    }

    /// The file of `--validation`, if it names one.
    pub fn validation_file(&self) -> Option<&Path> {
        self.mark_read("--validation FILE", self.validation_path())
    }

    /// As [`validation_file`](Self::validation_file), to be read with `--encoding`.
    pub fn validation_files(&self) -> Option<Files> {
        self.validation_file().map(|path| self.input(path))
    }

    /// A file that one of the program's own flags names, to be read with `--encoding`. No output
    /// of a later [`fit`](Self::fit) may replace it.
    pub fn input(&self, path: impl AsRef<Path>) -> Files {
        self.usage.lock().inputs.insert(path.as_ref().into());
        self.inputs([path])
    }

    fn inputs(&self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Files {
        Files::new(paths).encoding(self.mark_read("--encoding", self.encoding.as_deref()))
    }

    /// The file of `--validation-targets`.
    pub fn validation_target_files(&self) -> Option<Files> {
        let files = self.validation_targets.as_ref().map(|path| self.input(path));
        self.mark_read("--validation-targets", files)
    }

    /// The share of the data to hold out: none if there is a validation file. Without
    /// `--validation` it is a fifth, and at most 10,000 examples. A stored run that had no such
    /// limit keeps its split, both when it is resumed and when it is given as `--model`.
    pub fn validation_fraction(&self) -> HoldOut {
        match self.validation {
            None => HoldOut::new(DEFAULT_FRACTION).at_most(self.validation_limit()),
            Some(Validation::Fraction(fraction)) => HoldOut::new(fraction),
            Some(Validation::File(_)) => HoldOut::new(0.0),
        }
    }

    /// Whether `--skip-bad-rows` is given, for a reader's option of that name.
    pub fn skip_bad_rows(&self) -> bool {
        self.skip_bad_rows
    }

    /// The size of `--vocab`.
    pub fn vocabulary_size(&self) -> Option<usize> {
        self.mark_read("--vocab", self.vocab.map(|size| size as usize))
    }

    /// The probability of `--dropout`.
    pub fn dropout(&self) -> Option<f32> {
        self.mark_read("--dropout", self.dropout)
    }

    /// The name or folder of `--model`. For a folder of this program's, use [`load`](Self::load).
    pub fn model(&self) -> Option<&Path> {
        self.mark_read("--model", self.model.as_deref())
    }

    /// Whether `--synthetic` is given.
    pub fn is_synthetic(&self) -> bool {
        self.mark_read("--synthetic", self.synthetic)
    }

    /// Endless random examples for `--synthetic`. `example` is given a function that draws a number
    /// of random ids below `vocabulary`.
    pub fn synthetic_data(
        &self,
        vocabulary: usize,
        example: impl Fn(&mut dyn FnMut(usize) -> Vec<u32>) -> Example + Copy + Send + Sync + 'static,
    ) -> Dataset {
        let (seed, ids) = (self.seed(), 0..vocabulary.max(1) as u32);
        let data = Dataset::from_iterator(move |epoch| {
            let (mut random, ids) =
                (StdRng::seed_from_u64(seed ^ (epoch as u64).rotate_left(32)), ids.clone());
            std::iter::repeat_with(move || {
                example(&mut |count| (0..count).map(|_| random.random_range(ids.clone())).collect())
            })
        });
        data.version(&format!("synthetic, {vocabulary} ids"))
    }

    /// The devices of `--device`: one or more.
    pub fn devices(&self) -> &[Device] {
        &self.device.0
    }

    /// The value of `--precision`.
    pub fn precision(&self) -> Option<Precision> {
        self.precision
    }

    /// The value of `--batch-size`.
    pub fn batch_size(&self) -> Option<usize> {
        self.batch_size
    }

    /// The value of `--learning-rate`.
    pub fn learning_rate(&self) -> Option<f64> {
        self.learning_rate
    }

    /// The value of `--micro-batch`.
    pub fn micro_batch(&self) -> Option<usize> {
        self.micro_batch
    }

    /// The budget of `--memory`, for work before the trainer's, such as decoding pictures.
    pub fn memory(&self) -> Option<&str> {
        self.memory.as_deref()
    }

    /// The value of `--threads`, which [`configure`](Self::configure) applies.
    pub fn threads(&self) -> Option<usize> {
        self.threads.map(Into::into)
    }

    /// The value of `--seed`. Default: 0.
    pub fn seed(&self) -> u64 {
        self.seed.unwrap_or(0)
    }

    /// The folder of `--out`.
    pub fn out(&self) -> Option<&Path> {
        self.out.as_deref()
    }

    pub(super) fn validation_path(&self) -> Option<&Path> {
        match &self.validation {
            Some(Validation::File(path)) => Some(path),
            _ => None,
        }
    }

    /// Refuses a flag that was given but never read, since it would silently have no effect.
    pub(super) fn expect_all_read(&self) -> Result<()> {
        let given = [
            ("--data", !self.data.is_empty()),
            ("--targets", !self.targets.is_empty()),
            ("--validation FILE", self.validation_path().is_some()),
            ("--validation-targets", self.validation_targets.is_some()),
            ("--encoding", self.encoding.is_some()),
            ("--vocab", self.vocab.is_some()),
            ("--dropout", self.dropout.is_some()),
            ("--model", self.model.is_some()),
            ("--synthetic", self.synthetic),
        ];
        let read = &self.usage.lock().flags;
        if !read.contains(CONFIGURE) {
            return Err(ErrorKind::Setting
                .error("`Flags::fit` takes a trainer that `Flags::configure` has given"));
        }
        match given.into_iter().find(|(flag, is_given)| *is_given && !read.contains(flag)) {
            Some((flag, _)) => Err(ErrorKind::Setting
                .error(format!("this program has no use for {flag}: leave it out"))),
            None => Ok(()),
        }
    }

    pub(super) fn mark_read<T>(&self, flag: &'static str, value: T) -> T {
        self.usage.lock().flags.insert(flag);
        value
    }
}
