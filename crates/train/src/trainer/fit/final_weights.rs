//! Choosing the weights that a run ends with: the last, a mean, or the best epoch's.

use tealight_core::Result;
use tealight_nn::{BaseIdentity, Module};

use super::Fit;
use crate::Trainer;

impl<M: Module> Trainer<'_, M> {
    /// Tells [`keep_best`](Self::keep_best) which validation data the epochs are compared on.
    pub(in crate::trainer) fn set_best_epoch_data(&mut self) {
        let validation = self.describe_validation();
        self.best.iter_mut().for_each(|best| best.measure_on(validation.clone()));
    }
}

impl<M: Module> Fit<'_, '_, M> {
    pub(super) fn choose_weights(&mut self) -> Result<()> {
        let Trainer { checkpoints, folder, position, history, best, .. } = &*self.trainer;
        if checkpoints.as_ref().is_some_and(|options| options.averaged > 1) {
            let parameters = BaseIdentity::others(&self.trainer.passes().model.named_parameters());
            let Some(folder) = folder else { return Ok(()) };
            return folder.average_into(history.steps(), &parameters);
        }
        let Some(epoch) = best.as_ref().and_then(|best| best.epoch()) else { return Ok(()) };
        let (epochs, is_within_epoch) = (history.epochs.len(), position.batch > 0);
        // The steps since the last whole epoch may have done better still.
        let last = if is_within_epoch { self.validate()? } else { None };
        let Trainer { best: Some(best), optimizer, history, .. } = &mut *self.trainer else {
            return Ok(());
        };
        if last.map_or(Ok(false), |last| best.is_beaten_by(&last))? {
            return Ok(());
        }
        history.best_epoch = Some(epoch);
        if epoch < epochs || is_within_epoch {
            best.swap_into(&optimizer.parameters)?;
            self.progress.line(&format!("keeping epoch {epoch}, which has {}", best.describe()));
        }
        Ok(())
    }
}
