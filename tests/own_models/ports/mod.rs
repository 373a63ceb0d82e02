//! Five models ported from the PyTorch programs in `pytorch/`, with only the manual at hand.

mod diffusion;
mod experts;
mod forecaster;
mod graphs;
mod vae;

use std::{env, fs, path::Path};

use tealight::prelude::*;

use crate::process;

const FOLDER: &str = "TEALIGHT_TEST_FOLDER";

struct Port<M: Module> {
    data: fn(u32) -> Result<Dataset>,
    model: fn() -> M,
    trainer: for<'a> fn(&'a M) -> Trainer<'a, M>,
}

fn assert_close(losses: &[f32], expected: &[f32]) {
    assert_eq!(losses.len(), expected.len());
    let gap = losses.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(
        gap < 1e-4 && losses.iter().all(|loss| loss.is_finite()),
        "{losses:?} are not {expected:?}"
    );
}

/// `original` is the mean of the PyTorch program's last 16 losses.
fn assert_learns(history: &History, original: f32) {
    let losses = history.losses();
    let last = losses[losses.len() - 16..].iter().sum::<f32>() / 16.0;
    assert!(last < 0.6 * losses[0] && last < 1.3 * original + 0.02, "{losses:?}");
}

struct AbortAfter(usize);

impl Callback for AbortAfter {
    fn after_step(&mut self, run: &mut Run<'_>) -> Result<()> {
        if run.history().losses().len() == self.0 {
            std::process::abort();
        }
        Ok(())
    }
}

impl<M: Module> Port<M> {
    /// Compares a split run with a whole one. The last batch of each epoch is short.
    fn splits(&self, split: impl Fn(Trainer<'_, M>) -> Trainer<'_, M>) -> Result<()> {
        let data = (self.data)(75)?;
        let parts = split((self.trainer)(&(self.model)())).fit(&data, 3)?;
        let whole = (self.trainer)(&(self.model)()).planned(false).fit(&data, 3)?;
        assert_close(parts.losses(), whole.losses());
        Ok(())
    }

    /// Lowers the CPU's limit until the plan has to save memory. The models are too small for a
    /// budget on the whole process. Needs a process of its own.
    fn fits(&self) -> Result<()> {
        let data = (self.data)(256)?;
        let free = (self.trainer)(&(self.model)()).batch_size(256).fit(&data, 5)?;
        let mut kib = 2048;
        loop {
            Device::cpu().limit_memory(Some(format!("{kib}KiB").parse().unwrap()))?;
            let model = (self.model)();
            let mut trainer = (self.trainer)(&model).batch_size(256);
            let plan = trainer.plan(&data)?.to_string();
            if ["in each pass", "recomput", "on disk"].iter().any(|way| plan.contains(way)) {
                assert_close(trainer.fit(&data, 5)?.losses(), free.losses());
                return Ok(());
            }
            kib -= kib / 8;
        }
    }

    /// A child process aborts in the second epoch, one step after a checkpoint.
    fn resumes(&self) -> Result<()> {
        let data = (self.data)(75)?;
        let run = |folder: &Path, abort_after| {
            (self.trainer)(&(self.model)())
                .checkpoints(Checkpoints::new(folder).every(2).resume(true))
                .callback(AbortAfter(abort_after))
                .fit(&data, 3)
        };
        if let Some(folder) = env::var_os(FOLDER) {
            return run(folder.as_ref(), 5).map(drop);
        }
        let folder = tempfile::tempdir().unwrap();
        let [killed, whole] = ["killed", "whole"].map(|name| folder.path().join(name));
        let child = std::process::Command::new(env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .env(FOLDER, &killed)
            .output()
            .unwrap();
        assert!(!child.status.success() && !killed.join("model.safetensors").exists());
        assert!(killed.join("checkpoints/step-0000000004.safetensors").exists(), "{child:?}");

        let (resumed, expected) = (run(&killed, 0)?, run(&whole, 0)?);
        assert!(resumed.losses().len() >= 5 && expected.losses().ends_with(resumed.losses()));
        let weights = |folder: &Path| fs::read(folder.join("model.safetensors")).unwrap();
        assert!(weights(&killed) == weights(&whole));
        Ok(())
    }
}

/// Scores are read in several lots once a step has hundreds of passes.
#[test]
fn a_step_of_very_many_passes_counts_each_once() -> Result<()> {
    let data = diffusion::data(300)?;
    let fit = |examples| {
        let model = diffusion::model();
        diffusion::trainer(&model).batch_size(300).micro_batch(examples).fit(&data, 2)
    };
    assert_close(fit(1)?.losses(), fit(300)?.losses());
    Ok(())
}

macro_rules! tests {
    ($tests:ident, $port:ident, original: $original:expr) => {
        mod $tests {
            use super::*;

            fn port() -> Port<impl Module> {
                Port { data: $port::data, model: $port::model, trainer: $port::trainer }
            }

            #[test]
            fn learns() -> Result<()> {
                assert_learns(&$port::train()?, $original);
                Ok(())
            }

            #[test]
            fn is_the_same_in_micro_batches() -> Result<()> {
                port().splits(|trainer| trainer.micro_batch(5))
            }

            #[test]
            fn is_the_same_on_two_workers() -> Result<()> {
                port().splits(|trainer| trainer.devices([Device::cpu(); 2]))
            }

            #[test]
            fn is_the_same_in_a_tight_budget() -> Result<()> {
                process::alone(&[], || port().fits())
            }

            #[test]
            fn has_the_same_bits_after_a_kill() -> Result<()> {
                port().resumes()
            }
        }
    };
}

tests!(a_mixture_of_experts, experts, original: 0.050);
tests!(a_diffusion_model, diffusion, original: 0.39);
tests!(a_vae, vae, original: 2.08);
tests!(a_graph_network, graphs, original: 0.001);
tests!(a_forecaster, forecaster, original: 0.014);
