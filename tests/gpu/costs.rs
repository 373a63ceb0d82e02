//! What a step of `text_lstm` asks of the driver once training has settled.

use tealight::prelude::*;

use crate::{
    emulator::{Counters, emulated},
    support::{Words, card, precisions},
};

const WARM_UP: usize = 2;
const TIME_STEPS: usize = Words::SYNTHETIC.line_lengths[1];

/// The counters after each step.
struct Meter(Vec<Counters>);

impl Callback for Meter {
    fn after_step(&mut self, _: &mut Run<'_>) -> Result<()> {
        self.0.extend(Counters::now());
        Ok(())
    }
}

impl Meter {
    fn of(words: Words, embedding_device: Device, precision: Precision) -> Result<Self> {
        let model = words.model(embedding_device);
        Self::watch(words.trainer(&model, card()?).precision(precision), &words.data())
    }

    fn watch(trainer: Trainer<'_, Sequential>, data: &Dataset) -> Result<Self> {
        let mut meter = Self(Vec::new());
        let history = trainer.callback(&mut meter).fit_steps(data, WARM_UP + 2)?;
        assert_eq!(history.skipped_updates(), 0);
        Ok(meter)
    }

    /// The most that a settled step added to these counters together.
    fn per_step(&self, names: &[&str]) -> usize {
        let total = |counters: &Counters| names.iter().map(|name| counters.get(0, name)).sum();
        let totals: Vec<usize> = self.0[WARM_UP - 1..].iter().map(total).collect();
        totals.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }

    #[track_caller]
    fn assert_lean(&self, waits: usize) {
        let lstm_layers = 2;
        let launches = self.per_step(&["launches", "blas_calls"]);

        assert!(launches <= 4 * lstm_layers * TIME_STEPS + 60, "{launches} launches");
        assert_eq!(self.per_step(&["waits"]), waits);
        assert_eq!(self.per_step(&["driver_allocations"]), 0);
        assert_eq!(self.per_step(&["pageable_copies"]), 0);
    }
}

#[test]
fn a_step_on_the_card_waits_once_and_launches_little() -> Result<()> {
    emulated(&[], || {
        for precision in precisions(card()?) {
            Meter::of(Words::SYNTHETIC, card()?, precision)?.assert_lean(1);
        }
        Ok(())
    })
}

#[test]
fn an_embedding_on_the_cpu_adds_one_wait() -> Result<()> {
    emulated(&[], || {
        for precision in precisions(card()?) {
            Meter::of(Words::SYNTHETIC, Device::cpu(), precision)?.assert_lean(2);
        }
        Ok(())
    })
}

#[test]
fn micro_batches_clipping_and_a_limit_add_no_wait_and_no_slow_allocation() -> Result<()> {
    emulated(&[], || {
        let model = Words::SMALL.model(card()?);
        let trainer = Words::SMALL.trainer(&model, card()?).precision(Precision::MixedF16);
        let trainer = trainer.micro_batch(3).clip_norm(0.1).gpu_memory("16MiB");

        let meter = Meter::watch(trainer, &Words::SMALL.data())?;

        assert_eq!(meter.per_step(&["waits"]), 1);
        assert_eq!(meter.per_step(&["driver_allocations", "pageable_copies"]), 0);
        Ok(())
    })
}

#[test]
fn only_the_rows_of_the_batch_cross_the_bus_whatever_the_vocabulary() -> Result<()> {
    emulated(&[], || {
        let Words { batch_size, embedding_width, .. } = Words::SYNTHETIC;
        let tokens = batch_size * TIME_STEPS;
        let ids_and_labels = (tokens + batch_size) * size_of::<u32>();
        for precision in [Precision::F32, Precision::MixedF16] {
            let traffic = |vocabulary| -> Result<usize> {
                let words = Words { vocabulary, ..Words::SYNTHETIC };
                let meter = Meter::of(words, Device::cpu(), precision)?;
                Ok(meter.per_step(&["bytes_to_device", "bytes_to_host"]))
            };
            let both_ways = 2 * tokens * embedding_width * precision.dtype().bytes();

            let bytes = traffic(100)?;

            assert!(bytes >= both_ways && bytes <= both_ways * 11 / 10 + ids_and_labels, "{bytes}");
            assert_eq!(traffic(5_000)?, bytes);
        }
        Ok(())
    })
}
