//! Finding the validation pictures that the report shows.

use tealight_core::Result;
use tealight_data::Field;
use tealight_nn::Module;

use super::Fit;
use crate::report::WrongPicture;
use crate::trainer::Validation;

const SHOWN_PICTURES: usize = 24;

impl<M: Module> Fit<'_, '_, M> {
    /// The wrong answers that gave their labels the least probability. It takes one more pass over
    /// the validation data, and finds none unless the task predicts probabilities of classes.
    pub(super) fn worst_pictures(&mut self) -> Result<Vec<WrongPicture>> {
        let data = self.trainer.validation.as_ref().and_then(Validation::data).cloned();
        let Some(data) = data.filter(|data| matches!(data.thumbnail(0), Ok(Some(_)))) else {
            return Ok(Vec::new());
        };
        let (mut worst, mut index) = (Vec::new(), 0);
        for batch in data.batches(&self.trainer.batches.in_order(), 0, 0)? {
            let batch = batch?;
            let labels = batch.targets().first().and_then(Field::as_ids);
            let Some(labels) = labels.filter(|ids| ids.len() == batch.len()) else { break };
            let mut labels = labels.iter();
            self.trainer.predict_batch(&batch, |answers| {
                let &[_, classes @ (1..)] = answers.shape() else { return Ok(()) };
                for (row, &label) in answers.to_vec()?.chunks(classes).zip(&mut labels) {
                    worst.extend(mistake(row, label).map(|found| (found, index)));
                    index += 1;
                }
                Ok(())
            })?;
            worst.sort_by(|([one, _], _), ([other, _], _)| one.1.total_cmp(&other.1));
            worst.truncate(SHOWN_PICTURES);
        }
        let mut pictures = Vec::new();
        for ([label, answer], index) in worst {
            let thumbnail = data.thumbnail(index)?;
            pictures.extend(thumbnail.map(|thumbnail| WrongPicture { thumbnail, label, answer }));
        }
        Ok(pictures)
    }
}

/// The label and the answer with their probabilities, if another class is likelier.
fn mistake(probabilities: &[f32], label: u32) -> Option<[(u32, f32); 2]> {
    let own = *probabilities.get(label as usize)?;
    let answer = (0..).zip(probabilities.iter().copied()).max_by(|a, b| a.1.total_cmp(&b.1))?;
    (0.0 <= own && own < answer.1 && answer.1 <= 1.0).then_some([(label, own), answer])
}
