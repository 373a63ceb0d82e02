use tealight_kernels::DType::F32;
use tealight_kernels::{
    LogitTile, NONE, RUNNING_WIDTH, Result, Smoothing, SoftmaxGradient, SoftmaxTile, SoftmaxTotals,
    View,
};

use crate::support::*;

const SCALE: f64 = 0.75;

/// Logits `[rows, classes]` with their labels.
struct Problem<'a> {
    logits: Vec<f64>,
    classes: usize,
    labels: Vec<u32>,
    bias: Option<Array<'a>>,
    weights: Option<Array<'a>>,
    smoothing: f64,
}

impl Problem<'_> {
    fn plain(logits: &[f64], labels: &[u32]) -> Self {
        let classes = logits.len() / labels.len();
        Self {
            logits: logits.to_vec(),
            classes,
            labels: labels.to_vec(),
            bias: None,
            weights: None,
            smoothing: 0.0,
        }
    }

    /// The totals and the gradient of all logits.
    fn reference(&self) -> ([f64; 2], Vec<f64>) {
        let bias = read_or(&self.bias, 0.0, self.classes);
        let weights = read_or(&self.weights, 1.0, self.labels.len());
        let ([mut loss, mut correct], mut gradient) = ([0.0; 2], Vec::new());
        for ((logits, &label), weight) in
            self.logits.chunks(self.classes).zip(&self.labels).zip(weights)
        {
            if label == NONE {
                gradient.extend(vec![0.0; self.classes]);
                continue;
            }
            let logits = logits
                .iter()
                .zip(&bias)
                .map(|(&logit, &bias)| f64::from(logit as f32 + bias as f32));
            let (logits, label) = (Vec::from_iter(logits), label as usize);
            let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let log_sum =
                largest + logits.iter().map(|logit| (logit - largest).exp()).sum::<f64>().ln();
            let target = |class| {
                f64::from(class == label) * (1.0 - self.smoothing)
                    + self.smoothing / self.classes as f64
            };
            let possible = (0..self.classes).filter(|&class| target(class) > 0.0);
            loss += weight
                * possible.map(|class| target(class) * (log_sum - logits[class])).sum::<f64>();
            correct += f64::from(logits.iter().position(|&logit| logit == largest) == Some(label));
            gradient.extend(
                logits.iter().enumerate().map(|(class, logit)| {
                    ((logit - log_sum).exp() - target(class)) * weight * SCALE
                }),
            );
        }
        ([loss, correct], gradient)
    }

    fn tile<'a>(
        &'a self,
        logits: &'a mut Array<'_>,
        first: usize,
        width: usize,
        labels: View<'a>,
    ) -> LogitTile<'a> {
        let classes = width.min(self.classes - first);
        let bias = view_of(&self.bias).map(|bias| bias.slice(first..first + classes));
        let smoothing = Smoothing::new(self.smoothing as f32, self.classes);
        LogitTile {
            logits: logits.view_mut(),
            classes,
            first_class: first as u32,
            bias,
            labels,
            smoothing,
        }
    }

    /// Runs the three kernels over tiles of `width` classes, and returns the totals.
    fn check(&self, device: &Device, width: usize) -> Result<Vec<f64>> {
        let (rows, (expected_totals, gradient)) = (self.labels.len(), self.reference());
        let case = (rows, self.classes, width);
        let (labels, weights) = (device.indices(&self.labels), view_of(&self.weights));
        let (labels, scale) = (labels.view(), device.array(F32, &[SCALE]));
        let columns = |all: &[f64], first: usize| {
            let rows =
                all.chunks(self.classes).map(|row| &row[first..self.classes.min(first + width)]);
            Vec::from_iter(rows).concat()
        };

        let (mut running, mut totals) =
            (device.blank(F32, rows * RUNNING_WIDTH), device.blank(F32, 2));
        let firsts = (0..self.classes).step_by(width);
        let mut tiles = Vec::from_iter(
            firsts.map(|first| (first, device.array(F32, &columns(&self.logits, first)))),
        );
        for (first, logits) in &mut tiles {
            let tile = self.tile(logits, *first, width, labels);
            device.backend.softmax_tile(SoftmaxTile { tile, running: running.view_mut() })?;
        }
        let running = running.view();
        device.backend.softmax_totals(SoftmaxTotals {
            running,
            labels,
            weights,
            totals: totals.view_mut(),
        })?;
        totals.assert_close(&expected_totals, rows as f64, &case);

        for (first, logits) in &mut tiles {
            logits.assert_equal(&columns(&self.logits, *first), &case);
            let tile = self.tile(logits, *first, width, labels);
            device.backend.softmax_gradient(SoftmaxGradient {
                tile,
                running,
                weights,
                scale: scale.view(),
            })?;
            logits.assert_close(&columns(&gradient, *first), 0.1, &case);
        }
        Ok(totals.read())
    }
}

#[test]
fn tiles_of_any_width_give_the_loss_and_its_gradient() -> Result<()> {
    on_every_device(|device| {
        for (rows, classes, width) in
            [(0, 5, 5), (1, 1, 1), (9, 7, 3), (300, 33, 33), (5, 300, 128), (17, 2500, 2100)]
        {
            for (has_extras, smoothing) in [(false, 0.0), (true, 0.0), (true, 0.25)] {
                let (mut logits, mut labels) =
                    (device.numbers(rows * classes, 4.0), device.below(rows, classes as u32));
                for row in (0..rows).step_by(3) {
                    logits[row * classes + labels[row] as usize] = 7.0;
                }
                labels.iter_mut().skip(2).step_by(5).for_each(|label| *label = NONE);
                let bias = has_extras.then(|| device.random(F32, classes));
                let weights =
                    Vec::from_iter(device.numbers(rows, 1.0).iter().map(|weight| weight.abs()));
                let weights = has_extras.then(|| device.array(F32, &weights));
                Problem { logits, classes, labels, bias, weights, smoothing }
                    .check(device, width)?;
            }
        }
        Ok(())
    })
}

#[test]
fn the_first_of_equal_logits_is_the_best_class() -> Result<()> {
    on_every_device(|device| {
        let mut row = vec![0.0; 1500];
        [37, 38, 53, 700, 1400].into_iter().for_each(|class| row[class] = 2.0);
        for width in [40, 1500] {
            for (label, correct) in [(37, 1.0), (38, 0.0), (53, 0.0), (1400, 0.0)] {
                assert_eq!(Problem::plain(&row, &[label]).check(device, width)?[1], correct);
            }
        }
        Ok(())
    })
}

#[test]
fn huge_logits_and_impossible_classes_give_a_finite_loss() -> Result<()> {
    on_every_device(|device| {
        let never = f64::NEG_INFINITY;
        let rows = [[never, never, 1.0, never, 2.0], [-5e3, 0.0, 5e3, 4999.0, 1.0], [-9e3; 5]];
        for width in [1, 2, 5] {
            assert!(
                Problem::plain(&rows.concat(), &[2, 3, 0]).check(device, width)?[0].is_finite()
            );
        }
        Ok(())
    })
}

#[test]
fn a_nan_logit_spoils_the_loss_unless_its_row_has_no_label() -> Result<()> {
    on_every_device(|device| {
        for place in [0, 20, 39] {
            let mut logits = device.numbers(80, 1.0);
            logits[place] = f64::NAN;
            for (label, is_spoilt) in [(5, true), (NONE, false)] {
                logits[5] = -3.0;
                assert_eq!(
                    Problem::plain(&logits, &[label, 1]).check(device, 32)?[0].is_nan(),
                    is_spoilt
                );
            }
        }
        Ok(())
    })
}
