//! The loss, the metrics and the learning rate over the whole run.

use std::fmt::{self, Formatter};

use super::Page;
use super::axis::{Axis, is_drawable};
use super::chart::{Chart, Point};
use super::html::{EMPTY_CELL, Table, count, counted, number, section};
use crate::metrics::LOSS;
use crate::{Epoch, History, Metrics};

const MAX_POINTS: usize = 240;
const MAX_DOTS: usize = 40;
const MAX_ROWS: usize = 200;

/// The range and mean of neighbouring points.
struct Bucket {
    step: f64,
    low: f64,
    mean: f64,
    high: f64,
}

/// A curve in at most [`MAX_POINTS`] buckets. A bucket without finite values is a gap.
struct Curve {
    class: &'static str,
    name: String,
    buckets: Vec<Option<Bucket>>,
    bucket_size: usize,
    left_out: usize,
}

impl Curve {
    fn new(
        class: &'static str,
        name: &str,
        mut points: impl ExactSizeIterator<Item = Point>,
    ) -> Self {
        let (bucket_size, mut left_out) = (points.len().div_ceil(MAX_POINTS), 0);
        let mut buckets = Vec::new();
        while points.len() > 0 {
            let (mut low, mut high) = (f64::INFINITY, f64::NEG_INFINITY);
            let (mut steps, mut sum, mut count) = (0.0, 0.0, 0.0);
            for (step, value) in points.by_ref().take(bucket_size) {
                if is_drawable(value) {
                    (low, high) = (low.min(value), high.max(value));
                    (steps, sum, count) = (steps + step, sum + value, count + 1.0);
                } else {
                    left_out += 1;
                }
            }
            let bucket = || Bucket { step: steps / count, low, mean: sum / count, high };
            buckets.push((count > 0.0).then(bucket));
        }
        Self { class, name: name.into(), buckets, bucket_size, left_out }
    }

    fn drawn(&self) -> impl DoubleEndedIterator<Item = &Bucket> {
        self.buckets.iter().flatten()
    }

    fn draw(&self, chart: &mut Chart) {
        let name = match self.bucket_size {
            0 => return,
            1 => self.name.clone(),
            size => format!("{}: mean and range of {} points", self.name, count(size)),
        };
        let left_out =
            (self.left_out > 0).then(|| format!(" ({} not finite)", count(self.left_out)));
        chart.add_legend(self.class, &(name + &left_out.unwrap_or_default()));
        for stretch in self.buckets.split(Option::is_none) {
            let stretch = stretch.iter().flatten();
            if self.bucket_size > 1 {
                let lows = stretch.clone().rev().map(|own| (own.step, own.low));
                let outline = stretch.clone().map(|own| (own.step, own.high)).chain(lows);
                chart.line(&format!("{} range", self.class), outline);
            }
            chart.line(self.class, stretch.map(|own| (own.step, own.mean)));
        }
        for Bucket { step, mean, .. } in self.drawn().filter(|_| self.has_dots()) {
            let hint = format!("{} at step {step}: {}", self.name, number(*mean));
            chart.dot(self.class, (*step, *mean), &hint);
        }
        if let Some((first, last)) = self.drawn().next().zip(self.drawn().next_back()) {
            let (first, last) = (number(first.mean), number(last.mean));
            chart.description += &format!("The {} goes from {first} to {last}. ", self.name);
        }
    }

    fn has_dots(&self) -> bool {
        self.buckets.len() <= if self.class == "validation" { MAX_DOTS } else { 1 }
    }
}

impl Page<'_> {
    pub(super) fn write_curves(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let history = self.run.history;
        if history.steps() == 0 {
            return Ok(());
        }
        let note = "Training figures are taken before each update, with dropout on.";
        section(out, "Learning", note, |out| {
            let losses = history.losses.iter().enumerate();
            let losses = losses.map(|(index, &loss)| ((index + 1) as f64, loss.into()));
            let loss = [Curve::new("training", "training", losses), self.validation_curve(LOSS)];
            let mut charts = vec![chart("loss", &loss, None, history)];
            for name in self.metric_names().into_iter().filter(|&name| name != LOSS) {
                let training = by_epoch(history, |epoch| epoch.training.get(name));
                let training = Curve::new("training", "training", training.into_iter());
                charts.push(chart(name, &[training, self.validation_curve(name)], None, history));
            }
            let rates = self.learning_rates();
            if rates.iter().any(|(_, rate)| *rate != rates[0].1) {
                let curve = Curve::new("training", "rate", rates.into_iter());
                charts.push(chart("learning rate", &[curve], Some(0.0), history));
            }
            Chart::write_all(out, charts)?;
            self.write_epochs(out)
        })
    }

    /// A run that ends within an epoch has a last validation of its own.
    fn validation_curve(&self, name: &str) -> Curve {
        let history = self.run.history;
        let mut points = by_epoch(history, |epoch| epoch.validation()?.get(name));
        let end = history.steps() as f64;
        if points.last().is_none_or(|(step, _)| *step < end) {
            points.extend(self.final_validation().and_then(|own| Some((end, own.get(name)?))));
        }
        Curve::new("validation", "validation", points.into_iter())
    }

    /// Before a run was resumed, only each epoch's last rate is known.
    fn learning_rates(&self) -> Vec<Point> {
        let samples = self.report.learning_rates.samples();
        let own = Vec::from_iter(samples.map(|(step, rate)| (step as f64, *rate)));
        let mut rates = by_epoch(self.run.history, |epoch| Some(epoch.learning_rate()));
        rates.retain(|(step, _)| *step <= self.earlier_steps() as f64);
        [rates, own].concat()
    }

    fn metric_names(&self) -> Vec<&str> {
        let epoch = self.run.history.epochs.last();
        let parts = [epoch.map(Epoch::training), epoch.and_then(Epoch::validation)];
        let all = parts.into_iter().chain([self.final_validation()]).flatten();
        all.flat_map(Metrics::iter).fold(Vec::new(), |mut names, (name, _)| {
            names.extend((!names.contains(&name)).then_some(name));
            names
        })
    }

    fn write_epochs(&self, out: &mut Formatter<'_>) -> fmt::Result {
        type Part = fn(&Epoch) -> Option<&Metrics>;
        let epochs = &self.run.history.epochs;
        let Some(last) = epochs.last() else { return Ok(()) };
        let parts: [(_, Part); 2] =
            [("training", |epoch| Some(epoch.training())), ("validation", Epoch::validation)];
        let columns = Vec::from_iter(parts.into_iter().flat_map(|(prefix, part)| {
            let metrics = part(last).into_iter().flat_map(Metrics::iter);
            metrics.map(move |(name, _)| (format!("{prefix} {name}"), part, name))
        }));

        let stride = epochs.len().div_ceil(MAX_ROWS);
        let title = match stride {
            1 => "The figures of each epoch".into(),
            _ => format!("The figures of one in {}", counted(stride, "epoch")),
        };
        let mut table = Table::new(&title, &["epoch", "step", "learning rate"], 0);
        table.rows[0].extend(columns.iter().map(|(heading, ..)| heading.clone()));
        for (index, epoch) in epochs.iter().enumerate().rev().step_by(stride).rev() {
            let mut row = vec![count(index + 1), count(epoch.steps), number(epoch.learning_rate())];
            row.extend(columns.iter().map(|(_, part, name)| {
                part(epoch).and_then(|metrics| metrics.get(name)).map_or(EMPTY_CELL.into(), number)
            }));
            table.rows.push(row);
        }
        table.write_collapsed(out)
    }
}

fn by_epoch(history: &History, value: impl Fn(&Epoch) -> Option<f64>) -> Vec<Point> {
    history.epochs.iter().filter_map(|epoch| Some((epoch.steps as f64, value(epoch)?))).collect()
}

/// The axis covers the means and `floor`, not the ranges: an outlier would flatten the curve.
fn chart(title: &str, curves: &[Curve], floor: Option<f64>, history: &History) -> Chart {
    let values =
        Axis::around(curves.iter().flat_map(Curve::drawn).map(|bucket| bucket.mean).chain(floor));
    let steps = Axis::steps(0.0, history.steps() as f64);
    let mut chart = Chart::new(title.into(), ("step", steps), values);
    curves.iter().for_each(|curve| curve.draw(&mut chart));
    chart
}
