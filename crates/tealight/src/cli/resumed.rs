//! The flags that a resumed run need not repeat.

use serde::{Deserialize, Serialize};

use super::Flags;
use crate::train::Checkpoints;
use crate::{ErrorKind, Result};

const ATTACHMENT: &str = "flags";

/// Each is `None` if the run took the program's default.
#[derive(Default, Serialize, Deserialize)]
struct Kept {
    epochs: Option<usize>,
    steps: Option<usize>,
    /// As text, since JSON's parser may change a number's last bit.
    learning_rate: Option<String>,
    batch_size: Option<usize>,
    seed: Option<u64>,
}

impl Flags {
    /// These flags, in which the length, learning rate, batch size and seed default to those of the
    /// run that is resumed. Their [`checkpoints`](Self::checkpoints) store them for the next time.
    pub fn with_resumed_defaults(&self) -> Result<Self> {
        let run = self.out.as_ref().map(|folder| Checkpoints::new(folder).resume(self.resume));
        let stored = run.map(|own| own.attached(ATTACHMENT)).transpose()?.flatten();
        let then: Kept = stored.as_deref().map_or(Ok(Kept::default()), serde_json::from_str).map_err(|cause| {
            ErrorKind::File.error(format!(
                "the flags in the checkpoint are damaged, or a later tealight wrote them: {cause}. Upgrade tealight"
            ))
        })?;
        let (given, earlier) = ((self.epochs, self.steps), (then.epochs, then.steps));
        let (epochs, steps) = if given == (None, None) { earlier } else { given };
        let flags = Self {
            epochs,
            steps,
            learning_rate: self.learning_rate.or_else(|| then.learning_rate?.parse().ok()),
            batch_size: self.batch_size.or(then.batch_size),
            seed: self.seed.or(then.seed),
            ..self.clone()
        };
        // Only scoring a run does not change its length.
        let (epochs, steps) = if self.takes_steps() { (epochs, steps) } else { earlier };
        let learning_rate = flags.learning_rate.map(|rate| rate.to_string());
        let now =
            Kept { epochs, steps, learning_rate, batch_size: flags.batch_size, seed: flags.seed };
        Ok(Self { kept: Some(serde_json::json!(now).to_string()), ..flags })
    }

    pub(super) fn with_kept(&self, checkpoints: Checkpoints) -> Checkpoints {
        self.kept.iter().fold(checkpoints, |own, text| own.attach(ATTACHMENT, text))
    }
}
