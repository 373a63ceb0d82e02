//! Signals and full disks.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Finished, Sandbox};
use crate::tensorboard::lasting_events;

const STEPS: usize = 400;
/// A checkpoint takes longer than a step, so most kills come while one is being written.
const RESUMING: &str = "--out run --resume --checkpoint-every 1";

fn checkpoint(step: usize) -> String {
    format!("run/checkpoints/step-{step:010}.safetensors")
}

fn saved_step(sandbox: &Sandbox) -> usize {
    let files = fs::read_dir(sandbox.path("run/checkpoints")).into_iter().flatten().flatten();
    let step = |name: &str| name.strip_prefix("step-")?.strip_suffix(".safetensors")?.parse().ok();
    files.filter_map(|file| step(file.file_name().to_str()?)).max().unwrap_or(0)
}

/// Starts a run that would never end, and returns once it has saved a new checkpoint.
fn start(sandbox: &Sandbox) -> Child {
    start_with(sandbox, RESUMING)
}

fn start_with(sandbox: &Sandbox, flags: &str) -> Child {
    let before = saved_step(sandbox);
    let mut command = sandbox.command(&format!("{flags} --steps 1000000000"));
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while saved_step(sandbox) <= before {
        if child.try_wait().unwrap().is_some() {
            panic!("{}", Finished::from(child.wait_with_output().unwrap()).stderr);
        }
        sleep(Duration::from_micros(200));
    }
    child
}

#[track_caller]
fn assert_ends_as_an_unbroken_run(sandbox: &Sandbox) {
    let steps = STEPS.max(saved_step(sandbox) + 20);
    assert_eq!(
        sandbox.losses(&format!("--out run --resume --steps {steps}")),
        sandbox.losses(&format!("--out unbroken --steps {steps}"))
    );
    for file in ["model.safetensors", "log.csv", "schema.json"] {
        let [own, unbroken] = ["run", "unbroken"].map(|run| sandbox.read(&format!("{run}/{file}")));
        assert!(own == unbroken, "{file} differs");
    }
    assert_eq!(fs::read_dir(sandbox.path("run/checkpoints")).unwrap().count(), 3);
    let [own, unbroken] = ["run", "unbroken"].map(|run| lasting_events(&sandbox.path(run)));
    assert!(own.len() > steps && own == unbroken, "the events differ");
}

#[test]
fn fifty_kills_at_random_moments_change_no_bit() {
    let (sandbox, mut random) = (Sandbox::new("table_classifier"), StdRng::seed_from_u64(0));
    for _ in 0..50 {
        let mut child = start(&sandbox);
        sleep(Duration::from_micros(random.random_range(0..20_000)));
        child.kill().unwrap();
        let said = Finished::from(child.wait_with_output().unwrap()).stderr;
        assert!(!said.contains("damaged"), "{said}");
    }
    assert_ends_as_an_unbroken_run(&sandbox);
}

#[test]
fn ctrl_c_and_sigterm_save_and_exit_and_a_second_run_is_kept_out() {
    let sandbox = Sandbox::new("table_classifier");
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let child = start(&sandbox);
        let second = Finished::from(sandbox.command(RESUMING).output().unwrap());
        let kill =
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status();
        let finished = Finished::from(child.wait_with_output().unwrap());

        assert!(kill.unwrap().success());
        assert!(
            second.status == Some(1) && second.stderr.contains("another run"),
            "{}",
            second.stderr
        );
        assert_eq!(finished.status, Some(status), "{}", finished.stderr);
        let step = saved_step(&sandbox);
        assert!(
            finished
                .stderr
                .contains(&format!("after step {step}, and saved to {}", checkpoint(step)))
        );
        assert!(String::from_utf8_lossy(&sandbox.read("run/report.html")).contains("Interrupted"));
    }
    assert_ends_as_an_unbroken_run(&sandbox);
}

#[test]
fn a_truncated_checkpoint_is_reported_and_the_one_before_is_used() {
    let sandbox = Sandbox::new("table_classifier");
    sandbox.run(&format!("{RESUMING} --steps 5"));
    sandbox.write(&checkpoint(5), &sandbox.read(&checkpoint(5))[..5000]);
    let said = sandbox.run(&format!("{RESUMING} --steps 6")).stderr;
    assert!(
        said.contains(&format!("{} is damaged", checkpoint(5)))
            && said.contains("resuming at step 4"),
        "{said}"
    );
    fs::remove_file(sandbox.path(&format!("{}.damaged", checkpoint(5)))).unwrap();
    assert_ends_as_an_unbroken_run(&sandbox);
}

#[test]
fn a_full_disk_is_reported_and_costs_no_checkpoint() {
    let sandbox = Sandbox::new("table_classifier");
    sandbox.run(&format!("{RESUMING} --steps 5"));

    // A limit on the size of files fails a write halfway, as a full disk does, and needs no mount.
    let run = sandbox.command(&format!("{RESUMING} --steps 8"));
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 100; exec \"$@\"", "sh"]).arg(run.get_program());
    let finished = Finished::from(
        limited.args(run.get_args()).current_dir(sandbox.path("")).output().unwrap(),
    );

    assert_eq!(finished.status, Some(1), "{}", finished.stderr);
    assert!(
        finished.stderr.contains(&format!("last good checkpoint is still {}", checkpoint(5))),
        "{}",
        finished.stderr
    );
    assert_eq!(saved_step(&sandbox), 5);
    assert_ends_as_an_unbroken_run(&sandbox);
}

#[test]
fn a_signal_does_not_decide_what_is_averaged() {
    let sandbox = Sandbox::new("table_classifier");
    // An epoch is then long enough for the signal to come within it.
    let flags = "--batch-size 1 --average 3 --resume";
    let child = start_with(&sandbox, &format!("{flags} --out run"));
    let kill = Command::new("sh").args(["-c", &format!("kill -TERM {}", child.id())]).status();
    assert!(kill.unwrap().success());
    assert_eq!(child.wait_with_output().unwrap().status.code(), Some(143));

    let steps = saved_step(&sandbox) + 5;
    for run in ["run", "unbroken"] {
        sandbox.run(&format!("{flags} --out {run} --steps {steps}"));
    }
    assert!(sandbox.read("run/model.safetensors") == sandbox.read("unbroken/model.safetensors"));
}
