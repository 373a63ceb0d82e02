//! The driver calls, waits and transfers of one step after warm-up.

use tealight::models::{
    Bert, BertConfig, BertForQuestionAnswering, Seq2Seq, Transformer, TransformerConfig,
};
use tealight::prelude::*;
use tealight_core::internal::DryRun;

use crate::emulator::{Counters, emulated};
use crate::support::{Words, card};

const WARM_UP: usize = 2;
const TIME_STEPS: usize = Words::SYNTHETIC.line_lengths[1];
const CALLS: [&str; 3] = ["launches", "blas_calls", "graph_launches"];

/// The counters after each step.
struct Meter(Vec<Counters>);

impl Callback for Meter {
    fn after_step(&mut self, _: &mut Run<'_>) -> Result<()> {
        self.0.push(Counters::now());
        Ok(())
    }
}

impl Meter {
    fn of(words: Words, embedding_device: Device, precision: Precision) -> Result<Self> {
        let model = words.model(embedding_device);
        Self::watch(words.trainer(&model, card()?).precision(precision), &words.data())
    }

    fn watch<M: Module>(trainer: Trainer<'_, M>, data: &Dataset) -> Result<Self> {
        Self::watch_for(WARM_UP + 2, trainer, data)
    }

    fn watch_for<M: Module>(steps: usize, trainer: Trainer<'_, M>, data: &Dataset) -> Result<Self> {
        let mut meter = Self(Vec::new());
        let trainer = trainer.device(card()?).steps_per_epoch(1000).progress(false);
        let history = trainer.callback(&mut meter).fit_steps(data, steps)?;
        assert_eq!(history.skipped_updates(), 0);
        Ok(meter)
    }

    /// The most that one step after warm-up added to the sum of these counters.
    fn per_step(&self, names: &[&str]) -> usize {
        let total = |counters: &Counters| names.iter().map(|name| counters.get(0, name)).sum();
        let totals: Vec<usize> = self.0[WARM_UP - 1..].iter().map(total).collect();
        totals.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    }

    /// Prints the step's costs, and asserts the number of waits and a limit on each of [`CALLS`].
    #[track_caller]
    fn assert_costs(&self, what: &str, waits: usize, most_calls: [usize; 3]) {
        let shown = [&CALLS[..], &["waits", "bytes_to_device", "bytes_to_host"]].concat();
        let costs = Vec::from_iter(shown.into_iter().map(|name| (name, self.per_step(&[name]))));
        eprintln!("{what}: {costs:?}");

        assert!(costs.iter().zip(most_calls).all(|(&(_, calls), most)| calls <= most), "{what}");
        assert_eq!(self.per_step(&["waits"]), waits, "{what}");
        assert_eq!(self.per_step(&["driver_allocations", "pageable_copies"]), 0, "{what}");
    }

    /// Asserts that a step asks the driver for no buffer at all, and returns its calls.
    #[track_caller]
    fn calls_without_allocations(&self) -> usize {
        assert_eq!(self.per_step(&["allocations"]), 0);
        self.per_step(&CALLS)
    }
}

/// Repeats one example forever. Its fields have these lengths, and the last field is the target.
fn repeated(lengths: &'static [u32]) -> Dataset {
    Dataset::from_iterator(|_| {
        let (target, inputs) = lengths.split_last().expect("there is a target");
        let ids =
            |&length: &u32| Field::id_sequence(Vec::from_iter((0..length).map(|at| at % 7 + 1)));
        std::iter::repeat(Example::from_fields(
            Vec::from_iter(inputs.iter().map(ids)),
            [ids(target)],
        ))
    })
}

#[test]
#[ignore = "needs the emulator"]
fn text_lstm_waits_once_and_once_more_with_its_embedding_on_the_cpu() -> Result<()> {
    emulated(&[], || {
        for precision in [Precision::F32, Precision::MixedF16, Precision::MixedBf16] {
            for (device, waits) in [(card()?, 1), (Device::cpu(), 2)] {
                let what = format!("text_lstm, {precision}, embedding on {device}");
                Meter::of(Words::SYNTHETIC, device, precision)?.assert_costs(
                    &what,
                    waits,
                    [34, 11, 12],
                );
            }
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn seq2seq_lstm_launches_a_few_graphs_for_each_time_loop() -> Result<()> {
    emulated(&[], || {
        for precision in [Precision::F32, Precision::MixedF16] {
            let model = Seq2Seq::new(9, 9, 4, None);
            let trainer = Trainer::new(&model, RmsProp::new(1e-3)).batch_size(64);
            let meter = Meter::watch(trainer.precision(precision), &repeated(&[60, 70, 70]))?;
            meter.assert_costs(&format!("seq2seq_lstm, {precision}"), 1, [41, 5, 16]);
            meter.calls_without_allocations();
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn text_lstm_makes_at_most_100_calls_on_uneven_lines() -> Result<()> {
    emulated(&[], || {
        for batch_size in [4, 64] {
            let words = Words { batch_size, line_lengths: [1, 24], ..Words::SMALL };
            let model = words.model(Device::cpu());
            let trainer = words.trainer(&model, card()?).precision(Precision::MixedF16);

            let Meter(counters) = Meter::watch_for(40, trainer, &words.data())?;

            let mean = |name| (counters[39].get(0, name) - counters[28].get(0, name)) as f64 / 11.0;
            eprintln!("text_lstm, {batch_size} uneven lines: {:?}", CALLS.map(mean));
            assert!(CALLS.map(mean).iter().sum::<f64>() <= 100.0);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn distilbert_qa_makes_at_most_300_calls_at_any_batch_size() -> Result<()> {
    emulated(&[], || {
        let file = tempfile::NamedTempFile::new()?;
        let sizes = r#""vocab_size": 9, "dim": 32, "n_heads": 1, "hidden_dim": 16"#;
        std::fs::write(&file, format!(r#"{{"model_type": "distilbert", {sizes}}}"#))?;
        let calls = |precision, batch_size, most_calls| {
            let model = BertForQuestionAnswering::new(Bert::new(&BertConfig::load(&file)?));
            let trainer = Trainer::with_task(&model, AdamW::new(5e-5), SpanExtraction::new());
            let trainer = trainer.batch_size(batch_size).precision(precision);
            let meter = Meter::watch(trainer, &repeated(&[8, 2]))?;
            meter.assert_costs(&format!("distilbert_qa, {precision}"), 1, most_calls);
            Result::<_>::Ok(meter.calls_without_allocations())
        };
        calls(Precision::F32, 2, [219, 153, 0])?;
        let few = calls(Precision::MixedF16, 2, [138, 87, 0])?;
        assert!(few <= 300);
        assert_eq!(calls(Precision::MixedF16, 7, [138, 87, 0])?, few);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn transformer_mt_makes_at_most_700_calls_with_eight_tiles() -> Result<()> {
    emulated(&[], || {
        let calls = |precision, batch_size, most_calls| {
            let model = Transformer::new(&TransformerConfig::base(9).with_sizes(32, 1, 16))?;
            let task = Classification::new().label_smoothing(0.1);
            let trainer = Trainer::with_task(&model, Adam::new(1e-4), task).batch_size(batch_size);
            let meter = Meter::watch(trainer.precision(precision), &repeated(&[8, 8, 8]))?;
            meter.assert_costs(&format!("transformer_mt, {precision}"), 1, most_calls);
            Result::<_>::Ok(meter.calls_without_allocations())
        };
        calls(Precision::F32, 2, [576, 417, 0])?;
        let few = calls(Precision::MixedF16, 2, [343, 231, 0])?;
        // The real size has seven more tiles of logits, of at most seven calls each.
        assert!(few + 7 * 7 <= 700);
        assert_eq!(calls(Precision::MixedF16, 5, [343, 231, 0])?, few);
        Ok(())
    })
}

/// The calls that a dry run counts for a pass in f16, whose inputs are sequences of one length.
fn dry_calls(model: &impl Model, inputs: usize, [examples, length]: [usize; 2]) -> Result<usize> {
    let (card, tokens) = (card()?, examples * length);
    model.prepare(card, 0);
    let dry_run = DryRun::begin();
    let rows = Rows::sequences(vec![length; examples])?;
    let ids = Tensor::ids(vec![1; tokens], [tokens])?.with_rows(rows)?;
    let pass = Pass::training(0, 0).device(card).precision(Precision::MixedF16);
    let calls = || {
        pass.run(|| model.run(&vec![ids.clone(); inputs])?.cross_entropy(&ids))?.backward()?;
        model.parameters().iter().for_each(Parameter::clear_gradient);
        Ok(dry_run.take_cost().work[&card].calls as usize)
    };
    // The first pass also makes the weights.
    calls().and(calls())
}

#[test]
#[ignore = "needs the emulator"]
fn real_sizes_add_only_a_heads_tiles_and_a_batch_that_fits_is_not_split() -> Result<()> {
    emulated(&[], || {
        let translator =
            |config: TransformerConfig, batch| dry_calls(&Transformer::new(&config)?, 2, batch);
        let narrow = translator(TransformerConfig::base(9).with_sizes(32, 1, 16), [2, 8])?;
        let real = translator(TransformerConfig::base(32_000), [128, 32])?;
        eprintln!("transformer_mt's real size adds {} calls", real - narrow);
        assert!(real <= narrow + 7 * 7);

        let model = BertForQuestionAnswering::new(Bert::new(&BertConfig::distilbert_base()));
        assert_eq!(dry_calls(&model, 1, [96, 384])?, dry_calls(&model, 1, [1, 8])?);
        let trainer = Trainer::with_task(&model, AdamW::new(5e-5), SpanExtraction::new());
        let mut trainer = trainer.device(card()?).precision(Precision::MixedF16).batch_size(96);
        assert_eq!(trainer.plan(&repeated(&[384, 2]))?.measures(), [""; 0]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_wide_heads_factors_cost_three_calls_and_no_wait() -> Result<()> {
    emulated(&[], || {
        let costs = |vocabulary| {
            let words = Words {
                vocabulary,
                hidden: 64,
                batch_size: 2,
                line_lengths: [2, 2],
                ..Words::SYNTHETIC
            };
            let meter = Meter::of(Words { embedding_width: 4, ..words }, card()?, Precision::F32)?;
            Result::<_>::Ok([meter.per_step(&CALLS), meter.per_step(&["waits"])])
        };
        let [calls, waits] = costs(100)?;
        assert_eq!(costs(8192)?, [calls + 3, waits]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn the_hosts_update_waits_once_for_each_piece() -> Result<()> {
    emulated(&[], || {
        let waits = |pieces: usize| {
            let head = SoftmaxHead::new(1 << 10, pieces << 9).optimizer_offloaded();
            let model = Sequential::new().add(Embedding::new(9, 1 << 10)).add(head);
            let trainer = Trainer::new(&model, Adam::new(0.01)).batch_size(1);
            let meter = Meter::watch(trainer, &repeated(&[2, 2]))?;
            assert_eq!(meter.per_step(&["driver_allocations", "pageable_copies"]), 0);
            Result::<_>::Ok(meter.per_step(&["waits"]))
        };
        assert_eq!(waits(3)?, waits(1)? + 2);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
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
#[ignore = "needs the emulator"]
fn events_and_a_report_add_waits_to_the_few_profiled_steps_only() -> Result<()> {
    emulated(&[], || {
        let (model, folder) = (Words::SMALL.model(card()?), tempfile::tempdir()?);
        let (mut meter, page) = (Meter(Vec::new()), folder.path().join("report.html"));
        let trainer = Words::SMALL.trainer(&model, card()?).tensorboard(folder.path());
        let trainer = trainer.html_report(&page).steps_per_epoch(1000);
        trainer.callback(&mut meter).fit_steps(&Words::SMALL.data(), WARM_UP + 4)?;

        assert!(meter.per_step(&["waits"]) > 1);
        meter.0.remove(0);
        assert_eq!(meter.per_step(&["waits"]), 1);
        assert_eq!(meter.per_step(&["driver_allocations", "pageable_copies"]), 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn only_the_rows_of_the_batch_are_transferred_whatever_the_vocabulary() -> Result<()> {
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
