//! A profiler sees its whole process, so each of these tests runs in one of its own.

use std::collections::BTreeSet;
use std::thread;

use serde_json::Value;
use tealight::prelude::*;
use tealight::{MemoryKind, Parts, Phase, Profile, Profiler};

use crate::process::alone;
use crate::support::{assert_refused, devices, language_model, lines, random, weights};

fn train(model: &Sequential, device: Device, steps: usize) -> Result<History> {
    let trainer = Trainer::new(model, Adam::new(0.01)).device(device).progress(false);
    trainer.batch_size(2).fit_steps(&lines(&[3; 20]), steps)
}

fn calls(profile: &Profile, layer: &str, op: &str, phase: Phase) -> usize {
    let all = profile.ops().iter();
    let own = all.filter(|cost| (cost.layer.path(), cost.op, cost.phase) == (layer, op, phase));
    own.map(|cost| cost.calls).sum()
}

/// The trace's events of one type.
fn events(profile: &Profile, kind: &str) -> Vec<Value> {
    let mut text = Vec::new();
    profile.write_trace(&mut text).unwrap();
    let mut trace: Value = serde_json::from_slice(&text).unwrap();
    let all: Vec<Value> = serde_json::from_value(trace["traceEvents"].take()).unwrap();
    all.into_iter().filter(|event| event["ph"] == kind).collect()
}

#[test]
fn a_profile_counts_real_steps_after_the_first_and_changes_no_result() -> Result<()> {
    alone(&[], || {
        for device in devices() {
            let [plain, profiled] = [(); 2].map(|()| language_model(0.2));
            train(&plain, device, 4)?;
            let profiler = Profiler::start()?;
            train(&profiled, device, 4)?;
            let profile = profiler.finish();

            assert_eq!(weights(&profiled), weights(&plain));
            assert_eq!(profile.steps(), 3);
            assert_eq!(calls(&profile, "", "optimizer", Phase::Update), 3);
            // The head has a weight and a bias.
            let apart = if device.is_cpu() { 2 * 3 } else { 0 };
            assert_eq!(calls(&profile, "3", "optimizer", Phase::Update), apart);
            for (layer, op) in
                [("0", "look_up"), ("1", "recurrence"), ("2", "dropout"), ("3", "cross_entropy")]
            {
                assert_eq!(calls(&profile, layer, op, Phase::Forward), 3, "{op}");
                assert_eq!(calls(&profile, layer, op, Phase::Backward), 3, "{op}");
            }
            // The trace has the first step too, and none of the planner's dry runs.
            let name = "recurrence backward, 1 (Lstm)";
            assert_eq!(events(&profile, "X").iter().filter(|op| op["name"] == name).count(), 4);
            assert_eq!(profile.to_string().contains("waited for its GPU"), !device.is_cpu());
        }
        Ok(())
    })
}

struct Named(&'static str, Block<Dense>);

impl Module for Named {
    fn visit(&self, parts: &mut Parts) {
        parts.add(self.0, &self.1);
    }
}

#[test]
fn a_loop_of_ones_own_has_exact_bytes_and_its_names_stay_text() -> Result<()> {
    const NAME: &str = "\"},\n</script>\\";
    alone(&[], || {
        let model = Named(NAME, Block::new(Dense::new(64, 256).without_bias()).recomputed());
        model.prepare(Device::cpu(), 0);
        let (input, mut optimizer) =
            (random(&[16, 64], 0), Optimizer::new(Adam::new(0.1), model.parameters()));
        // Weights that are older than the profiler count too.
        weights(&model);

        let profiler = Profiler::start()?;
        assert_refused(Profiler::start(), &["running already"]);
        let loss = Pass::training(0, 0).run(|| model.1.forward(&input)?.sum_all())?;
        optimizer.backward(&loss, 1)?;
        optimizer.step()?;
        let profile = profiler.finish();

        let held = |kind| {
            let mut holders = profile.holders(Device::cpu()).iter();
            holders.find(|held| held.layer.path() == NAME && held.kind == kind).unwrap().bytes
        };
        assert_eq!(held(MemoryKind::Weights), 4 * 64 * 256);
        assert_eq!(held(MemoryKind::Optimizer), 2 * 4 * 64 * 256);
        let is_forward = |op, phase| (op, phase) == ("linear", Phase::Forward);
        let forward = profile.ops().iter().find(|cost| is_forward(cost.op, cost.phase)).unwrap();
        assert_eq!((forward.calls, forward.kept_bytes), (1, 4 * 16 * 256));
        // Once recomputed, and once differentiated.
        assert_eq!(calls(&profile, NAME, "linear", Phase::Backward), 2);
        assert!(events(&profile, "X").iter().any(|op| op["args"]["layer"] == NAME));
        let last = events(&profile, "C").pop().unwrap();
        assert_eq!(last["args"]["optimizer state"], 2 * 4 * 64 * 256);
        Ok(())
    })
}

#[test]
fn threads_that_train_at_once_have_a_track_each() -> Result<()> {
    alone(&[], || {
        let profiler = Profiler::start()?;
        let run = || train(&language_model(0.0), Device::cpu(), 3);
        thread::scope(|scope| {
            let threads = [(); 2].map(|()| scope.spawn(run));
            threads.into_iter().try_for_each(|thread| thread.join().unwrap().map(drop))
        })?;
        let profile = profiler.finish();

        assert_eq!(profile.steps(), 5);
        let updates = events(&profile, "X")
            .into_iter()
            .filter(|op| op["name"] == "optimizer update, no layer");
        let tracks = Vec::from_iter(updates.map(|update| update["tid"].as_u64()));
        assert_eq!((tracks.len(), BTreeSet::from_iter(tracks).len()), (6, 2));
        Ok(())
    })
}

#[test]
fn a_long_run_keeps_its_totals_and_its_peak_in_bounded_room() -> Result<()> {
    const CALLS: usize = 30_000;
    const PEAK_BYTES: usize = 1 << 20;
    alone(&[], || {
        let (input, profiler) = (random(&[1], 0), Profiler::start()?);
        for call in 0..CALLS {
            Pass::inference().run(|| input.tanh())?;
            if call == CALLS - 1000 {
                drop(random(&[PEAK_BYTES / 4], 0));
            }
        }
        let profile = profiler.finish();

        assert_eq!(calls(&profile, "", "tanh", Phase::Inference), CALLS);
        assert!(profile.memory().len() <= 2048);
        assert!(profile.memory().iter().any(|sample| sample.used_bytes() > PEAK_BYTES));
        let (ops, counters) = (events(&profile, "X"), events(&profile, "C"));
        assert!(ops.len() < CALLS && ops.len() + counters.len() <= 65_536 + 2048);
        let shows_peak = |event: &Value| event["args"]["activations"].as_u64() > Some(1 << 20);
        assert!(counters.iter().any(shows_peak));
        Ok(())
    })
}
