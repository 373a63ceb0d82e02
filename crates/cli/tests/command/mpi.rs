//! The command under Open MPI's `mpirun`.

use std::process::Command;

use crate::support::{Finished, Sandbox, TRAIN, assert_close, finish, losses};
use crate::{embed_and_qa, images};

fn in_two_processes(sandbox: &Sandbox, lines: [&str; 2]) -> Finished {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--oversubscribe", "--allow-run-as-root", "--timeout", "120"]);
    // Probing for network cards takes most of a second.
    mpirun.args("--mca pml ob1 --mca btl self,vader --mca mtl ^ofi,psm,psm2".split(' '));
    for (index, one) in lines.map(|line| sandbox.command(line)).iter().enumerate() {
        mpirun.args((index > 0).then_some(":")).args(["-n", "1"]);
        mpirun.arg(one.get_program()).args(one.get_args());
    }
    sandbox.enter(&mut mpirun);
    finish(mpirun, b"")
}

#[test]
fn two_processes_train_as_one_and_must_have_the_same_flags() {
    let sandbox = Sandbox::new();
    let line = format!("{TRAIN} --steps 3 --report report.json");
    let said = in_two_processes(&sandbox, [&line, &line]);
    assert_eq!((said.status, said.stdout.lines().count()), (Some(0), 1), "{}", said.stderr);
    assert_eq!(sandbox.path("runs").read_dir().unwrap().count(), 1);
    let together = losses(&sandbox.json("report.json"));
    assert_close(&together, &losses(&sandbox.report(&format!("{TRAIN} --steps 3"))));

    let said = in_two_processes(&sandbox, [&line, &format!("{line} --lora 2")]);
    assert!(said.status == Some(1) && said.stderr.contains("--lora"), "{}", said.stderr);
}

#[test]
fn two_processes_embed_and_answer_as_one() {
    let sandbox = embed_and_qa::sandbox();
    for job in [embed_and_qa::EMBED, embed_and_qa::QA] {
        let line = format!("{job} --steps 2 --report report.json");
        let said = in_two_processes(&sandbox, [&line, &line]);
        assert_eq!(said.status, Some(0), "{}", said.stderr);
        let together = losses(&sandbox.json("report.json"));
        assert_close(&together, &losses(&sandbox.report(&format!("{job} --steps 2"))));
    }
}

#[test]
fn two_processes_train_on_pictures_as_one() {
    let sandbox = images::sandbox();
    let alone = format!("{} --steps 3 --batch-norm frozen", images::TRAIN);
    let line = format!("{alone} --report report.json");
    let said = in_two_processes(&sandbox, [&line, &line]);
    assert_eq!(said.status, Some(0), "{}", said.stderr);
    let together = losses(&sandbox.json("report.json"));
    assert_close(&together, &losses(&sandbox.report(&alone)));
}
