use std::fs;

use tealight::prelude::*;
use tealight::set_spill_folder;

use crate::process::{alone, is_alone, output_alone};
use crate::support::{MIB, peak_resident_bytes, smallest_budget};

const WORDS: usize = 60_000;

/// Its weights alone are 29 MiB.
fn wide_model() -> Sequential {
    Sequential::new()
        .add(Embedding::new(WORDS, 64))
        .add(Lstm::new(64, 64))
        .add(Dropout::new(0.2))
        .add(SoftmaxHead::new(64, WORDS))
}

/// Its memory is nearly all activations, 10 KiB for each token.
fn deep_model() -> Sequential {
    let layers = (0..4).fold(Sequential::new().add(Embedding::new(50, 96)), |layers, _| {
        layers.add(Lstm::new(96, 96))
    });
    layers.add(SoftmaxHead::new(96, 50))
}

fn line(length: usize) -> Example {
    let ids =
        Vec::from_iter((0..=length as u32).map(|position| (position * 7 + length as u32) % 50));
    Example::new(Field::id_sequence(&ids[..length]), Field::id_sequence(&ids[1..]))
}

fn lines(lengths: impl IntoIterator<Item = usize>) -> Dataset {
    Dataset::from_examples(lengths.into_iter().map(line)).unwrap()
}

fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::new(model, Adam::new(1e-3)).batch_size(8).shuffle(false).progress(false)
}

#[test]
fn planning_takes_no_memory_and_changes_no_result() -> Result<()> {
    alone(&[], || {
        let (model, data) = (wide_model(), lines(1..9));
        let mut planned = trainer(&model).micro_batch(8);
        let plan = planned.plan(&data)?.to_string();
        assert_eq!(Device::cpu().memory().peak_bytes, 0);
        for row in [
            "weights",
            "gradients",
            "optimizer",
            "activations",
            "scratch",
            "predicted peak",
            " s for each step",
        ] {
            assert!(plan.contains(row), "{plan}");
        }
        assert_eq!(
            planned.fit(&data, 2)?.losses(),
            trainer(&wide_model()).planned(false).fit(&data, 2)?.losses()
        );
        Ok(())
    })
}

#[test]
fn a_refusal_comes_before_any_memory_is_taken_and_names_the_ways_out() -> Result<()> {
    alone(&[], || {
        let model = Sequential::new().add(Lstm::new(50, 4000)).add(SoftmaxHead::new(4000, 50));
        let refusal = trainer(&model).memory("200MiB").fit(&lines([4]), 1).unwrap_err().to_string();
        for part in [
            "200.0 MiB on cpu is too small",
            "--memory ",
            "16 bits",
            "8-bit",
            "half the length",
            "LoRA",
        ] {
            assert!(refusal.contains(part), "{refusal}");
        }
        assert!(peak_resident_bytes() < 100 * MIB);
        Ok(())
    })
}

#[test]
fn loading_validating_saving_resuming_and_the_best_weights_all_stay_inside() -> Result<()> {
    alone(&[], || {
        let (folder, data) = (tempfile::tempdir()?, lines(1..17));
        fn complete<'a>(model: &'a Sequential, run: &std::path::Path) -> Trainer<'a, Sequential> {
            let checkpoints = Checkpoints::new(run).resume(true).handle_signals(false);
            trainer(model)
                .validation(&lines([200]))
                .callback(EarlyStopping::new(5))
                .keep_best(Monitor::highest("loss"))
                .checkpoints(checkpoints)
        }
        let budget = smallest_budget(complete(&wide_model(), folder.path()), &data)? + 2 * MIB;
        let train = |run: &str, start: Option<&str>, epochs| {
            let model = wide_model();
            start.map_or(Ok(()), |start| {
                model.load(folder.path().join(start).join("model.safetensors"))
            })?;
            complete(&model, &folder.path().join(run)).memory(budget.to_string()).fit(&data, epochs)
        };

        train("first", None, 1)?;
        let unbroken = train("unbroken", Some("first"), 2)?;
        train("broken", Some("first"), 1)?;
        let resumed = train("broken", Some("first"), 2)?;

        assert!(peak_resident_bytes() <= budget, "{} of {budget}", peak_resident_bytes());
        assert_eq!(resumed.losses(), unbroken.losses());
        let [resumed, unbroken] = ["broken", "unbroken"]
            .map(|run| fs::read(folder.path().join(run).join("model.safetensors")).unwrap());
        assert!(resumed == unbroken);
        Ok(())
    })
}

#[test]
fn a_batch_that_uses_all_of_a_table_trains_in_less_than_the_table() -> Result<()> {
    alone(&[], || {
        const WIDTH: usize = 128;
        let model =
            || Sequential::new().add(Embedding::new(WORDS, WIDTH)).add(SoftmaxHead::new(WIDTH, 3));
        let ids = Vec::from_iter(0..WORDS as u32);
        let data = Dataset::from_examples(ids.chunks(WORDS / 32).map(|ids| {
            let classes = Vec::from_iter(ids.iter().map(|id| id % 3));
            Example::new(Field::id_sequence(ids), Field::id_sequence(classes))
        }))?;
        let (lean, free) = (model(), model());
        let budget = smallest_budget(trainer(&lean).batch_size(32), &data)?;
        let within = trainer(&lean).batch_size(32).memory(budget.to_string()).fit(&data, 3)?;
        assert!(Device::cpu().memory().peak_bytes < 4 * WORDS * WIDTH);

        let whole = trainer(&free).batch_size(32).fit(&data, 3)?;
        for (within, whole) in within.losses().iter().zip(whole.losses()) {
            assert!((within - whole).abs() < 1e-5, "{within} and {whole}");
        }
        Ok(())
    })
}

#[test]
fn the_plan_is_sized_for_the_longest_batch_however_late_it_comes() -> Result<()> {
    alone(&[], || {
        let (model, data) = (deep_model(), lines([3; 80].into_iter().chain([400; 8])));
        let budget = smallest_budget(trainer(&model), &data)? + 10 * MIB;
        let history = trainer(&model).memory(budget.to_string()).fit(&data, 1)?;
        assert_eq!((history.steps(), history.recoveries()), (11, 0));
        assert!(peak_resident_bytes() <= budget);
        Ok(())
    })
}

#[test]
fn an_iterators_unforeseen_batch_is_planned_for_and_done_again() -> Result<()> {
    alone(&[], || {
        let data = Dataset::from_iterator(|_| [3; 16].into_iter().chain([400; 8]).map(line));
        let model = deep_model();
        let budget = smallest_budget(trainer(&model), &data)? + 16 * MIB;
        let history = trainer(&model).memory(budget.to_string()).fit(&data, 2)?;
        assert!(history.recoveries() == 1 && peak_resident_bytes() <= budget);

        let expected = trainer(&deep_model()).planned(false).fit(&data, 2)?;
        assert!(history.losses().iter().zip(expected.losses()).all(|(a, b)| (a - b).abs() < 1e-4));
        Ok(())
    })
}

#[test]
fn the_users_micro_batch_stays_and_other_measures_make_the_room() -> Result<()> {
    alone(&[], || {
        let (model, data) = (deep_model(), lines([400; 8]));
        let budget = smallest_budget(trainer(&model).micro_batch(8), &data)? + 4 * MIB;
        let measures = trainer(&model)
            .micro_batch(8)
            .memory(budget.to_string())
            .plan(&data)?
            .measures()
            .join("; ");
        assert!(measures.contains("recomputed") && !measures.contains("each pass"), "{measures}");
        Ok(())
    })
}

#[derive(Module)]
struct Repeated {
    embedding: Embedding,
    layers: Vec<Block<Lstm>>,
    head: SoftmaxHead,
}

impl Layer for Repeated {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let input = self.embedding.forward(ids)?;
        self.head
            .forward(&self.layers.iter().try_fold(input, |input, layer| layer.forward(&input))?)
    }
}

#[test]
fn a_block_that_a_users_struct_repeats_is_recomputed() -> Result<()> {
    alone(&[], || {
        let (embedding, head) = (Embedding::new(50, 96), SoftmaxHead::new(96, 50));
        let model = Repeated { embedding, layers: vec![Block::new(Lstm::new(96, 96)); 12], head };
        let trainer = || Trainer::new(&model, Sgd::new(0.1)).progress(false);
        let budget = smallest_budget(trainer(), &lines([2000]))?;
        assert!(
            trainer()
                .memory(budget.to_string())
                .plan(&lines([2000]))?
                .measures()
                .concat()
                .contains("recomputed")
        );
        Ok(())
    })
}

#[test]
fn limits_end_with_their_trainers_in_any_order() -> Result<()> {
    alone(&[], || {
        let models = [deep_model(), deep_model()];
        let mut trainers = Vec::from_iter(models.iter().map(|model| trainer(model).memory("1GiB")));
        trainers.iter_mut().try_for_each(|trainer| trainer.fit(&lines([3]), 1).map(drop))?;
        assert!(Device::cpu().memory().limit_bytes.is_some());
        drop(trainers);
        assert_eq!(Device::cpu().memory().limit_bytes, None);
        Ok(())
    })
}

#[test]
fn a_run_of_no_steps_saves_within_its_budget() -> Result<()> {
    alone(&[], || {
        let (model, folder) = (wide_model(), tempfile::tempdir()?);
        let budget = smallest_budget(trainer(&model), &lines([3]))?;
        trainer(&model)
            .memory(budget.to_string())
            .checkpoints(folder.path())
            .fit_steps(&lines([3]), 0)?;
        assert!(
            folder.path().join("model.safetensors").exists() && peak_resident_bytes() <= budget
        );
        Ok(())
    })
}

#[test]
fn spilled_memory_is_in_the_chosen_folder_under_no_name_and_ram_is_never_taken_silently()
-> Result<()> {
    if !is_alone() {
        assert!(output_alone(&[("TMPDIR", "/dev/shm")]).contains("/dev/shm is held in RAM"));
        return Ok(());
    }
    let spill_files = || {
        let links = fs::read_dir("/proc/self/fd")
            .unwrap()
            .flatten()
            .flat_map(|file| fs::read_link(file.path()));
        Vec::from_iter(links.filter(|link| link.to_string_lossy().ends_with("(deleted)")))
    };
    let spill = || {
        let layer = Dense::new(64, 64).streamed();
        layer.prepare(Device::cpu(), 0);
        layer.forward(&Tensor::new([0.0; 64], [1, 64])?).map(|_| spill_files())
    };
    assert!(spill()?.iter().map(|file| file.starts_with("/dev/shm")).eq([false]));

    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    set_spill_folder(folder.path())?;
    assert!(spill()?[0].starts_with(folder.path()) && fs::read_dir(folder.path())?.count() == 0);
    assert!(spill_files().is_empty());
    set_spill_folder("/dev/shm")
}
