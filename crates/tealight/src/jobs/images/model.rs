//! A trained image model, and its predictions.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use super::files::ImageFiles;
use crate::data::{Example, Field, LabelType};
use crate::jobs::encoder::{EncoderModel, Origin, find_trained, impl_model_options, whole_model};
use crate::jobs::{JobKind, Prediction};
use crate::models::ImageClassifier;
use crate::train::{Classification, TrainError};
use crate::{Bytes, ErrorKind, Result};

/// Room for decoding is set aside in such steps, since each change makes a new plan.
const ROOM_STEP_BYTES: usize = 4 << 20;

/// Gives pictures their classes, inside a memory budget. Threads that share it take turns.
/// [`ImageTraining`](super::ImageTraining) has an example.
#[must_use]
pub struct ImageModel {
    encoder: EncoderModel<ImageClassifier, ImageFiles>,
    classes: Arc<[String]>,
    /// What the budget holds for decoding. It is locked while a batch is decoded and run.
    room_bytes: Mutex<usize>,
}

impl_model_options!(ImageModel);

impl ImageModel {
    /// Opens a run's folder, or a classifier of timm or `transformers` in a folder or on the hub.
    pub fn open(name: impl AsRef<Path>) -> Result<Self> {
        let source = find_trained(JobKind::Images, name.as_ref())?;
        let (files, model) = ImageFiles::open(whole_model(&source)?, None)?;
        if model.has_new_head() {
            return Err(ErrorKind::Model.error(format!(
                "{} has no head, so it knows no classes. Train it with `tealight train images`",
                model.name()
            )));
        }
        Ok(Self {
            classes: model.classes().into(),
            encoder: EncoderModel::new(files, model, Classification::new()),
            room_bytes: Mutex::default(),
        })
    }

    /// A prediction for each picture, in their order.
    pub fn classify(&self, paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Vec<Prediction>> {
        self.try_classify(paths)?.into_iter().collect()
    }

    /// As [`classify`](Self::classify), but a picture that cannot be read gets an error of its own.
    pub fn try_classify(
        &self,
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Vec<Result<Prediction>>> {
        let paths = Vec::from_iter(paths.into_iter().map(|path| path.as_ref().to_owned()));
        let mut outcomes = Vec::new();
        for batch in paths.chunks(self.encoder.batch_size) {
            let mut room_bytes = self.room_bytes.lock().unwrap_or_else(PoisonError::into_inner);
            let make_room = |bytes, largest: &Path| self.make_room(&mut room_bytes, bytes, largest);
            let fields = self.encoder.pretrained.processor.read_each(batch, make_room)?;
            let faults = Vec::from_iter(fields.iter().map(|field| field.as_ref().err().cloned()));
            let mut predictions = self.predict(fields.into_iter().flatten().collect())?.into_iter();
            outcomes.extend(faults.into_iter().filter_map(|fault| match fault {
                Some(error) => Some(Err(error.into())),
                None => predictions.next().map(Ok),
            }));
        }
        Ok(outcomes)
    }

    /// The classes, in the order of a prediction's [scores](Prediction::scores).
    pub fn classes(&self) -> &[String] {
        &self.classes
    }

    fn predict(&self, pictures: Vec<Field>) -> Result<Vec<Prediction>> {
        if pictures.is_empty() {
            return Ok(Vec::new());
        }
        let examples = pictures.into_iter().map(Example::unlabelled);
        let outputs = self.encoder.predictor.predict_examples(examples)?;
        Prediction::of_rows(LabelType::Class, &self.classes, &outputs)
    }

    /// Runs a blank picture beside the new room, so that a refusal comes before the memory is taken.
    fn make_room(&self, room_bytes: &mut usize, bytes: usize, largest: &Path) -> Result<()> {
        if bytes <= *room_bytes {
            return Ok(());
        }
        let (bytes, shape) =
            (bytes.next_multiple_of(ROOM_STEP_BYTES), self.encoder.pretrained.processor.shape());
        let blank = Field::pixels(vec![0; shape.iter().product()], shape, &[0.0; 3], &[1.0; 3])?;
        self.encoder.predictor.set_aside(bytes)?;
        let Err(error) = self.predict(vec![blank]) else {
            *room_bytes = bytes;
            return Ok(());
        };
        self.encoder.predictor.set_aside(*room_bytes)?;
        Err(match error.downcast_ref() {
            Some(TrainError::DoesNotFit { memory_bytes: Some(_), explanation, .. }) => {
                // Its other lines are about training.
                let shortfall = explanation.lines().next().unwrap_or_default();
                error.kind().error(match bytes {
                    ..=ROOM_STEP_BYTES => shortfall.to_owned(),
                    _ => format!(
                        "{}, with {} for decoding: {shortfall} Or shrink the picture",
                        largest.display(),
                        Bytes(bytes)
                    ),
                })
            }
            _ => error,
        })
    }
}
