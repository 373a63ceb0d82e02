use std::f64::consts::PI;

use tealight_core::{Error, Result};

/// What multiplies the learning rate at each update. A skipped update does not count.
///
/// ```
/// # use tealight_train::Schedule;
/// let schedule = Schedule::linear().warm_up(2).over(6);
/// let factors: Vec<f64> = (0..6).map(|update| schedule.factor(update).unwrap()).collect();
/// assert_eq!(factors, [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Schedule {
    shape: Shape,
    warm_up: WarmUp,
    pub(super) steps: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Shape {
    #[default]
    Constant,
    Linear,
    Cosine,
    InverseSquareRoot,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum WarmUp {
    #[default]
    None,
    Steps(usize),
    Share(f64),
}

impl Schedule {
    /// Keeps the learning rate constant.
    pub fn constant() -> Self {
        Self::default()
    }

    /// Falls in a straight line, to zero after the last update.
    pub fn linear() -> Self {
        Self { shape: Shape::Linear, ..Self::default() }
    }

    /// Falls along half a cosine, to zero after the last update.
    pub fn cosine() -> Self {
        Self { shape: Shape::Cosine, ..Self::default() }
    }

    /// Rises for `warm_up` updates and then falls as `√(warm_up / update)`.
    pub fn inverse_square_root(warm_up: usize) -> Self {
        Self { shape: Shape::InverseSquareRoot, ..Self::default() }.warm_up(warm_up)
    }

    /// Starts with a linear rise over this many updates. The first update's rate is above zero.
    /// Default: no warm-up.
    pub fn warm_up(self, steps: usize) -> Self {
        Self { warm_up: WarmUp::Steps(steps), ..self }
    }

    /// As [`warm_up`](Self::warm_up), for a share of all the updates, 0 to 1.
    pub fn warm_up_share(self, share: f64) -> Self {
        Self { warm_up: WarmUp::Share(share), ..self }
    }

    /// The number of updates, warm-up included. Default: the length of the trainer's run.
    pub fn over(self, steps: usize) -> Self {
        Self { steps: Some(steps), ..self }
    }

    /// The factor for an update, counted from 0.
    pub fn factor(&self, update: usize) -> Result<f64> {
        let unknown =
            || Error::setting("the schedule's length", "unknown", "given with `.over(steps)`");
        let steps = || self.steps.ok_or_else(unknown).map(|steps| steps as f64);
        let warm_up = match self.warm_up {
            WarmUp::None => 0.0,
            WarmUp::Steps(steps) => steps as f64,
            WarmUp::Share(share @ 0.0..=1.0) => (share * steps()?).ceil(),
            WarmUp::Share(share) => {
                return Err(Error::setting("the share of warm-up", share, "from 0 to 1"));
            }
        };
        let update = update as f64;
        let done = || {
            steps().map(|steps| ((update - warm_up) / (steps - warm_up).max(1.0)).clamp(0.0, 1.0))
        };
        let falling = match self.shape {
            Shape::Constant => 1.0,
            Shape::Linear => 1.0 - done()?,
            Shape::Cosine => (1.0 + (PI * done()?).cos()) / 2.0,
            Shape::InverseSquareRoot => (warm_up.max(1.0) / (update + 1.0)).sqrt(),
        };
        Ok(if update < warm_up { (update + 1.0) / warm_up } else { falling })
    }
}
