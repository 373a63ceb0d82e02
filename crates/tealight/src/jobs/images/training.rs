//! Fine-tuning an image model on labelled pictures.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tealight_sys::warn;

use super::files::ImageFiles;
use super::task::SmoothedClasses;
use super::{batches, defaults};
use crate::data::{Dataset, Files, ImageProcessor, Images, ImagesBuilder, LabelType};
use crate::jobs::classify::Labelling;
use crate::jobs::encoder::{EncoderTraining, EncoderTrainingBuilder, JobParts};
use crate::jobs::{JobKind, recipe};
use crate::layers::BatchStatistics;
use crate::models::ImageClassifier;
use crate::train::ParameterGroup;
use crate::{Error, Result};

/// A pretrained ResNet or ViT and labelled pictures, ready to train.
///
/// ```no_run
/// use tealight::jobs::{ImageModel, ImageTraining};
///
/// let base = "timm/resnet18.a1_in1k";
/// let training = ImageTraining::builder().checkpoints("runs/pets").open(base, "photos")?;
/// training.fit(&mut training.trainer(), training.epochs())?;
///
/// let predictions = ImageModel::open("runs/pets")?.classify(["new.jpg"])?;
/// println!("{:?}", predictions[0].label());
/// # Ok::<(), tealight::Error>(())
/// ```
pub type ImageTraining = EncoderTraining<ImageClassifier>;

/// The options that only [`ImageTraining`] has. Its builder sets them.
#[derive(Clone, Debug, Default)]
pub struct ImageOptions {
    reader: ImagesBuilder,
    memory: Option<String>,
    augment: Option<bool>,
    batch_size: Option<usize>,
    learning_rate: Option<f64>,
    statistics: Option<BatchStatistics>,
}

/// What a run's record stores. A resumed run refuses others.
#[derive(Serialize, Deserialize)]
struct ImageSettings {
    classes: Vec<String>,
    augment: bool,
    batch_norm: String,
    /// It depends on the first weights, which the run may have replaced by the time it is resumed.
    usual_learning_rate: f64,
}

/// The pictures that were read, and their two parts.
struct Data {
    all: Images,
    train: Dataset,
    validation: Dataset,
    /// If it was found beside the training pictures.
    validation_folder: Option<PathBuf>,
}

impl ImageTraining {
    /// The default options.
    pub fn builder() -> EncoderTrainingBuilder<ImageOptions> {
        EncoderTrainingBuilder::new(ImageOptions::default())
    }
}

impl EncoderTrainingBuilder<ImageOptions> {
    /// How a table is read: its columns.
    pub fn reader(mut self, reader: ImagesBuilder) -> Self {
        self.own.reader = reader;
        self
    }

    /// A budget for the process's memory, such as `"256MiB"`, in which the pictures are decoded and
    /// the [`trainer`](EncoderTraining::trainer) trains. Default: none.
    pub fn memory(mut self, budget: impl Display) -> Self {
        self.own.memory = Some(budget.to_string());
        self
    }

    /// Whether training sees [random crops and flips](Images::augmented). Default: `true`.
    pub fn augment(mut self, augment: impl Into<Option<bool>>) -> Self {
        self.own.augment = augment.into();
        self
    }

    /// The pictures in each update. Unlike the trainer's option, this refuses at once a size that
    /// batch norm cannot train with. Default: about 16, or 32 from 2,000 pictures on.
    pub fn batch_size(mut self, pictures: impl Into<Option<usize>>) -> Self {
        self.own.batch_size = pictures.into();
        self
    }

    /// One learning rate for all weights. Default: one that suits the model, and ten times that
    /// for the head. The trainer's option would keep that proportion.
    pub fn learning_rate(mut self, rate: impl Into<Option<f64>>) -> Self {
        self.own.learning_rate = rate.into();
        self
    }

    /// Where a ResNet's batch norm takes its statistics from. Default: the whole batch.
    pub fn batch_statistics(mut self, statistics: impl Into<Option<BatchStatistics>>) -> Self {
        self.own.statistics = statistics.into();
        self
    }

    /// Opens a model on the hub, a model's folder or a run, and scans the pictures. The model keeps
    /// its head only if its classes are the data's.
    ///
    /// Unless the options say what to validate on, a folder such as `test` beside `train` is taken.
    pub fn open(&self, model: impl AsRef<Path>, files: impl Into<Files>) -> Result<ImageTraining> {
        if let Some(tokens) = self.run.max_length {
            return Err(Error::setting(
                "--max-length",
                tokens,
                "left out, since pictures have no tokens",
            ));
        }
        let open = |name: &Path| ImageFiles::open(name, self.dropout);
        let (opening, model) = self.start_with(JobKind::Images, model.as_ref(), open)?;
        let resumed = opening.earlier::<ImageSettings>()?.filter(|_| opening.resumes());
        let augment =
            self.own.augment.or(resumed.as_ref().map(|then| then.augment)).unwrap_or(true);
        let statistics = self.statistics_for(&model, resumed.as_ref())?;
        let usual_learning_rate = match &resumed {
            Some(then) => then.usual_learning_rate,
            None => opening.for_tuning(defaults::learning_rate(&model)?),
        };
        let [rate, head_rate] = match self.own.learning_rate {
            Some(stated) => [stated; 2],
            // Adapters have a raised rate already.
            None if opening.has_adapters() => [usual_learning_rate; 2],
            None => [usual_learning_rate, usual_learning_rate * defaults::HEAD_RATE_FACTOR],
        };

        let keeps_classes = self.only_scores && !model.has_new_head() && !opening.resumes();
        let scored_classes = keeps_classes.then(|| model.classes());
        let Data { all, train, validation, validation_folder } =
            self.read(files.into(), &opening.pretrained.processor, scored_classes, augment)?;
        train.check()?;
        let (classes, count) = (all.classes().to_vec(), train.len().unwrap_or(0));
        let model = model.with_classes(&classes)?;
        statistics.apply(&model)?;
        let takes_statistics = model.has_batch_norm() && !self.only_scores;
        let taken = if takes_statistics { statistics } else { BatchStatistics::Frozen };
        let batch_size =
            batches::batch_size(self.own.batch_size, count, taken, &opening.pretrained)?;

        let memory = self.own.memory.clone();
        let varied = if augment && !self.only_scores {
            " Random crops and flips are on (--no-augment)."
        } else {
            ""
        };
        let validation_rows = validation.len().unwrap_or(0);
        let remark = validation_folder.as_ref().map_or(String::new(), |folder| {
            format!("\nValidation pictures: {validation_rows}, from {}.", folder.display())
        });
        let mut training = opening.finish(JobParts {
            model,
            lora: ImageClassifier::lora,
            keeps_head: true,
            settings: serde_json::json!(ImageSettings {
                classes: classes.clone(),
                augment,
                batch_norm: statistics.to_string(),
                usual_learning_rate,
            }),
            max_length: 1,
            examples: train,
            rows: all.examples().len().unwrap_or(0),
            validation_rows,
            summary: format!("{}{varied}{remark}", all.summary()),
            epochs: defaults::epochs(count),
            trainer: Box::new(move |model| {
                let trainer = recipe::trainer(model, SmoothedClasses, rate)
                    .group(ParameterGroup::of(model.head()), recipe::algorithm(head_rate))
                    .batch_size(batch_size)
                    .validation(&validation)
                    .keep_best(Labelling(LabelType::Class).monitor())
                    .class_names(&classes);
                memory.iter().fold(trainer, |trainer, budget| trainer.memory(budget))
            }),
            save: Box::new(|_| Ok(())),
        })?;
        training.validation_folder = validation_folder;
        Ok(training)
    }

    fn statistics_for(
        &self,
        model: &ImageClassifier,
        resumed: Option<&ImageSettings>,
    ) -> Result<BatchStatistics> {
        match (self.own.statistics, resumed) {
            (Some(given), _) if given != BatchStatistics::default() && !model.has_batch_norm() => {
                let expected = format!("left out, since {} has no batch norm", model.name());
                Err(Error::setting("--batch-norm", given, expected))
            }
            (None, Some(then)) => then.batch_norm.parse(),
            (given, _) => Ok(given.unwrap_or_default()),
        }
    }

    /// `scored_classes` are those of a model that is only scored.
    fn read(
        &self,
        files: Files,
        processor: &ImageProcessor,
        scored_classes: Option<&[String]>,
        augment: bool,
    ) -> Result<Data> {
        let reader = self.own.reader.clone().skip_bad_rows(self.skip_bad_rows);
        let reader = self.own.memory.iter().fold(reader, ImagesBuilder::memory);
        let is_validation =
            self.validation_files.as_ref().is_some_and(|own| own.paths().eq(files.paths()));
        let all = match scored_classes {
            Some(classes) if is_validation => reader.open_validation(files, processor, classes)?,
            Some(classes) => reader.open(files, processor)?.with_classes(classes)?,
            None => reader.open(files, processor)?,
        };
        let examples = if augment { all.augmented() } else { all.examples() };

        let beside = Some(all.validation_folders())
            .filter(|own| !own.is_empty() && !self.has_own_validation());
        let validation_folder = beside.map(|folders| folders[0].clone());
        let (train, validation) = match self.validation_files.clone().or(beside.map(Files::new)) {
            Some(_) if is_validation && scored_classes.is_some() => (examples, all.examples()),
            Some(files) => {
                let validation = reader.open_validation(files, processor, all.classes())?;
                all.overlap_with(&validation)?.into_iter().for_each(warn);
                (examples, validation.examples())
            }
            None => examples.split(self.held_out),
        };
        Ok(Data { all, train, validation, validation_folder })
    }
}
