//! A user's own program on the shared flags, run in this process.

use std::fs;
use std::path::Path;

use tealight::cli::{Flags, Job, clap};
use tealight::prelude::*;

#[derive(clap::Parser)]
struct Arguments {
    #[command(flatten)]
    flags: Flags,
}

fn flags(out: &Path, more: &str) -> Flags {
    let given = ["own", "--device=cpu", "--out", out.to_str().unwrap()];
    <Arguments as clap::Parser>::parse_from(given.into_iter().chain(more.split_whitespace())).flags
}

fn data(examples: u32) -> Dataset {
    let inputs = Vec::from_iter((0..examples).map(|example| (example % 17) as f32 / 17.0));
    let labels = Vec::from_iter((0..examples).map(|example| example % 2));
    Dataset::from_arrays([Field::float_rows(inputs, &[1]).unwrap()], [Field::id_rows(labels)])
        .unwrap()
}

fn trainer(model: &SoftmaxHead) -> Trainer<'_, SoftmaxHead> {
    Trainer::new(model, Adam::new(0.1)).progress(false)
}

/// Runs the program. Returns its outcome and the number of steps that it made.
fn run(flags: &Flags, save: impl FnMut(&Path) -> Result<()>) -> (Result<History>, usize) {
    let (model, data) = (SoftmaxHead::new(1, 2), data(8));
    flags.model();
    let mut trainer = flags.configure(trainer(&model));
    (flags.fit(&mut trainer, Job::new(&data).save(save)), trainer.history().steps())
}

fn saving(name: &str, text: &str) -> impl FnMut(&Path) -> Result<()> {
    move |folder| {
        fs::create_dir_all(folder.join(name).parent().unwrap())?;
        Ok(fs::write(folder.join(name), text)?)
    }
}

#[track_caller]
fn assert_refused_at_once((outcome, steps): (Result<History>, usize), parts: &[&str]) {
    let message = outcome.unwrap_err().to_string();
    assert!(steps == 0 && parts.iter().all(|part| message.contains(part)), "{steps}: {message}");
}

#[test]
fn any_name_that_a_program_saves_is_checked_before_training() -> Result<()> {
    let out = tempfile::tempdir()?;
    let (out, name) = (out.path(), "labels/names.txt");
    saving(name, "mine")(out)?;
    assert_refused_at_once(run(&flags(out, ""), saving(name, "new")), &["names.txt"]);
    assert_eq!(fs::read_to_string(out.join(name))?, "mine");

    run(&flags(out, ""), saving("labels/other.txt", "first")).0?;
    let reading = flags(out, "--overwrite");
    let _ = reading.input(out.join("labels/other.txt"));
    let refused = run(&reading, saving("labels/other.txt", "second"));
    assert_refused_at_once(refused, &["other.txt", "inputs"]);

    run(&flags(out, "--overwrite"), saving("third.txt", "")).0?;
    assert!(out.join(name).exists() && !out.join("labels/other.txt").exists());
    Ok(())
}

#[test]
fn a_save_that_fails_halfway_leaves_the_old_model_whole() -> Result<()> {
    let out = tempfile::tempdir()?;
    let files =
        || ["model.safetensors", "names.txt"].map(|name| fs::read(out.path().join(name)).unwrap());
    run(&flags(out.path(), ""), saving("names.txt", "old")).0?;
    let old = files();
    let failing = |folder: &Path| saving("names.txt", "new")(folder).and(Err(Error::other("full")));
    assert!(run(&flags(out.path(), "--overwrite --seed 1"), failing).0.is_err() && files() == old);

    run(&flags(out.path(), "--resume --seed 1"), saving("names.txt", "new")).0?;
    assert!(files()[0] != old[0] && files()[1] == b"new");
    Ok(())
}

#[test]
fn a_hubs_model_is_known_by_its_name_and_an_unused_encoding_is_refused() -> Result<()> {
    let out = tempfile::tempdir()?;
    let resume = |more: &str| run(&flags(out.path(), &format!("--resume {more}")), |_| Ok(()));
    resume("--model owner/small").0?;
    assert_refused_at_once(resume("--model owner/large"), &["from owner/small to owner/large"]);
    resume("--model owner/small --epochs 2").0?;
    assert_refused_at_once(
        resume("--model owner/small --encoding gbk"),
        &["no use for --encoding"],
    );
    Ok(())
}

#[test]
fn a_new_run_holds_out_ten_thousand_examples_and_a_stored_one_keeps_its_fifth() -> Result<()> {
    let (all, folder) = (data(60_000), tempfile::tempdir()?);
    let fit = |name: &str, more: &str| -> Result<_> {
        let (flags, model) = (flags(&folder.path().join(name), more), SoftmaxHead::new(1, 2));
        let (train, validation) = all.split(flags.validation_fraction());
        flags.load(&model)?;
        let history = flags.fit(&mut flags.configure(trainer(&model)), Job::new(&train))?;
        Ok((validation.len().unwrap(), history.losses().to_vec()))
    };
    for steps in [2, 4] {
        assert_eq!(fit("new", &format!("--resume --steps {steps}"))?.0, 10_000);
    }

    // Like those of version 0.1, this checkpoint records no split.
    let old = folder.path().join("old");
    trainer(&SoftmaxHead::new(1, 2)).checkpoints(&old).fit_steps(&all.split(0.2).0, 2)?;
    let unbroken = fit("unbroken", "--validation 0.2 --steps 6")?;
    assert_eq!(fit("old", "--resume --steps 4")?.0, 12_000);
    assert_eq!(fit("old", "--resume --steps 6")?, unbroken);
    assert_eq!(fit("scored", &format!("--model {} --steps 0", old.display()))?.0, 12_000);
    Ok(())
}

#[test]
fn a_trial_save_never_changes_what_is_trained() -> Result<()> {
    let (out, model, data) = (tempfile::tempdir()?, SoftmaxHead::new(1, 2), data(8));
    fs::write(out.path().join("notes.txt"), "mine")?;
    let flags = flags(out.path(), "");
    let job = Job::new(&data).save(|_| {
        model.parameters()[0].set_frozen(true);
        Ok(())
    });
    let mut trainer = flags.configure(trainer(&model));
    let outcome = flags.fit(&mut trainer, job);
    assert_refused_at_once((outcome, trainer.history().steps()), &["changed the model"]);
    Ok(())
}
