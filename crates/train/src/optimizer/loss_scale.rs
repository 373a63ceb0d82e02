use serde::{Deserialize, Serialize};

/// Keeps float16 gradients from underflowing: the largest power of two that does not overflow them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LossScale {
    power: i32,
    good_steps: u32,
}

/// Keras's constants.
impl Default for LossScale {
    fn default() -> Self {
        Self { power: 15, good_steps: 0 }
    }
}

impl LossScale {
    const STEPS_BEFORE_GROWTH: u32 = 2000;
    /// If a gradient is not finite even at the lowest scale, the cause is not overflow.
    const POWERS: std::ops::RangeInclusive<i32> = -8..=32;

    pub fn value(self) -> f64 {
        2f64.powi(self.power)
    }

    pub fn count_good_step(&mut self) {
        self.good_steps += 1;
        if self.good_steps >= Self::STEPS_BEFORE_GROWTH {
            *self = Self { power: (self.power + 1).min(*Self::POWERS.end()), good_steps: 0 };
        }
    }

    /// Returns whether it could be halved.
    pub fn halve(&mut self) -> bool {
        let can_fall = self.power > *Self::POWERS.start();
        *self = Self { power: self.power - i32::from(can_fall), good_steps: 0 };
        can_fall
    }
}
