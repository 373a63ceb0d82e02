//! The examples under Open MPI's `mpirun`.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::support::{Finished, Sandbox, head};
use crate::tensorboard::event_files;

/// With dropout, and with 41 pairs to train on in batches of 8, so the last has one.
const PAIRS: &str = "--data pairs.tsv --vocab 300 --batch-size 8 --beam 1 --threads 1";

fn translation() -> Sandbox {
    let sandbox = Sandbox::new("transformer_mt");
    let lines = include_str!("../../examples/data/pairs.tsv");
    sandbox.write("pairs.tsv", head(lines, 41));
    sandbox.write("held.tsv", lines.split_inclusive('\n').skip(41).take(5).collect::<String>());
    sandbox
}

/// Starts so many processes with each set of flags.
fn mpirun(sandbox: &Sandbox, groups: &[(usize, &str)]) -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--oversubscribe", "--allow-run-as-root", "--timeout", "120"]);
    // Probing for network cards takes most of a second.
    mpirun.args([
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "mtl",
        "^ofi,psm,psm2",
    ]);
    for (index, &(count, flags)) in groups.iter().enumerate() {
        let one = sandbox.command(flags);
        mpirun.args((index > 0).then_some(":")).args(["-n", &count.to_string()]);
        mpirun.arg(one.get_program()).args(one.get_args());
        mpirun.current_dir(one.get_current_dir().unwrap());
        mpirun.envs(one.get_envs().map(|(name, value)| (name, value.unwrap())));
    }
    mpirun.stdin(Stdio::null());
    mpirun
}

#[track_caller]
fn report(sandbox: &Sandbox, mut command: Command) -> (Value, Finished) {
    let finished = Finished::from(command.output().unwrap());
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    (serde_json::from_slice(&sandbox.read("report.json")).unwrap(), finished)
}

#[track_caller]
fn run(sandbox: &Sandbox, workers: usize, flags: &str) -> Value {
    report(sandbox, mpirun(sandbox, &[(workers, &format!("{flags} --report report.json"))])).0
}

#[track_caller]
fn assert_same_losses(found: &Value, expected: &Value) {
    let losses = |report: &Value| {
        let all =
            report["losses"].as_array().unwrap().iter().chain(report["validation"].get("loss"));
        Vec::from_iter(all.map(|loss| loss.as_f64().unwrap()))
    };
    let (found, expected) = (losses(found), losses(expected));
    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?} for {expected:?}"
    );
}

#[test]
fn one_two_and_three_processes_learn_one_vocabulary_and_give_the_same_losses() {
    let flags = format!(
        "{PAIRS} --validation held.tsv --epochs 1 --translate the_cat --out run --report report.json"
    );
    let runs = [1, 2, 3].map(|workers| {
        let sandbox = translation();
        let (report, said) = report(&sandbox, mpirun(&sandbox, &[(workers, &flags)]));
        assert_eq!(report["processes"], workers);
        assert_eq!(said.stdout.lines().count(), 1, "{}", said.stdout);
        assert_eq!(said.stderr.matches("validation: ").count(), 1, "{}", said.stderr);
        assert_eq!(event_files(&sandbox.path("run")).len(), 1);
        (report, sandbox.read("run/tokenizer.json"))
    });
    for (report, tokenizer) in &runs[1..] {
        assert_same_losses(report, &runs[0].0);
        assert_eq!(report["validation"]["accuracy"], runs[0].0["validation"]["accuracy"]);
        assert!(*tokenizer == runs[0].1);
    }
}

#[test]
fn a_sharded_checkpoint_resumes_on_another_number_of_processes() {
    let sandbox = Sandbox::new("text_lstm");
    let flags = |steps| {
        format!(
            "--validation 0 --batch-size 5 --shard-optimizer --out run --resume --steps {steps}"
        )
    };
    let expected = sandbox.report("--validation 0 --batch-size 5 --steps 6");

    run(&sandbox, 3, &flags(2));
    sandbox.run(&flags(4));

    assert_same_losses(&run(&sandbox, 2, &flags(6)), &expected);
}

#[test]
fn workers_with_other_flags_other_data_or_no_data_are_refused_in_one_message() {
    let sandbox = Sandbox::new("text_lstm");
    sandbox.write("a.txt", "one two three\nfour five six\n");
    sandbox.write("b.txt", "one two three\nfour six five\n");
    for (other, parts) in [
        ("--data a.txt --dropout 0.5", ["differ in --dropout", "worker 1 has 0.5"]),
        ("--data b.txt", ["differ in the training data", "fingerprint"]),
        ("--data a.txt --memory 1MiB", ["worker 1", "too small"]),
        ("--data missing.txt", ["worker 1", "missing.txt"]),
    ] {
        let said =
            Finished::from(mpirun(&sandbox, &[(1, "--data a.txt"), (1, other)]).output().unwrap());
        assert_eq!(said.status, Some(1), "{}", said.stderr);
        assert!(parts.iter().all(|part| said.stderr.contains(part)), "{}", said.stderr);
        assert_eq!(said.stderr.matches("tealight: error").count(), 1, "{}", said.stderr);
    }
}

/// Starts a run that would never end, and signals its last worker once there is a checkpoint.
fn signal_last_worker(sandbox: &Sandbox, flags: &str, signal: &str) -> Finished {
    let mut command = mpirun(sandbox, &[(2, &format!("{flags} --steps 1000000000"))]);
    command.env("TEALIGHT_WORKER_PATIENCE", "3").stdout(Stdio::null()).stderr(Stdio::piped());
    let mut launcher: Child = command.spawn().unwrap();
    let checkpoints = || fs::read_dir(sandbox.path("run/checkpoints")).map_or(0, Iterator::count);
    while checkpoints() < 2 && launcher.try_wait().unwrap().is_none() {
        sleep(Duration::from_millis(1));
    }
    let mut kill = Command::new("pkill");
    assert!(
        kill.args([signal, "--newest", "--parent", &launcher.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    launcher.wait_with_output().unwrap().into()
}

#[test]
fn a_dead_or_silent_worker_is_reported_and_the_run_resumes_exactly() {
    for (signal, message) in [
        ("-KILL", "another worker has died"),
        ("-STOP", "worker 1 has been silent"),
        ("-TERM", "interrupted after step"),
    ] {
        let (sandbox, flags) =
            (Sandbox::new("table_classifier"), "--out run --resume --checkpoint-every 3");
        let said = signal_last_worker(&sandbox, flags, signal);
        assert!(said.status != Some(0) && said.stderr.contains(message), "{}", said.stderr);

        let saved = run(&sandbox, 2, &format!("{flags} --steps 0"))["steps"].as_u64().unwrap();
        let steps = format!("--steps {}", saved + 10);
        assert!(saved > 0);
        assert_eq!(
            run(&sandbox, 2, &format!("{flags} {steps}"))["losses"],
            run(&sandbox, 2, &steps)["losses"]
        );
    }
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs the emulator"]
fn processes_on_a_card_each_start_nccl_and_on_one_card_go_through_the_host() {
    let (sandbox, flags) = (Sandbox::new("table_classifier"), "--steps 4 --precision f32");
    let expected = sandbox.report(flags);
    for (devices, uses_host) in
        [("cuda:1,2", false), ("auto --shard-optimizer", false), ("cuda:1", true)]
    {
        let mut command =
            mpirun(&sandbox, &[(2, &format!("{flags} --device {devices} --report report.json"))]);
        command.env("CUDA_EMU_DEVICES", "256,256,256");
        let (report, said) = report(&sandbox, command);
        assert_same_losses(&report, &expected);
        assert_eq!(said.stderr.contains("through the host"), uses_host, "{}", said.stderr);
    }
}

#[test]
fn processes_gather_for_a_contrastive_loss() {
    let sandbox = Sandbox::new("two_towers");
    let lines = include_str!("../../examples/data/pairs.tsv");
    sandbox.write("pairs.tsv", head(lines, 26));
    sandbox.write("held.tsv", head(lines, 5));
    let flags =
        "--data pairs.tsv --validation held.tsv --vocab 509 --batch-size 12 --epochs 1 --threads 1";
    assert_same_losses(&run(&sandbox, 3, flags), &run(&sandbox, 1, flags));
}
