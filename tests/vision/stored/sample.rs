//! The images job's run in `tests/fixtures/formats`. The tests and `tools/write_format_fixtures.rs`
//! share it.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use image::{Rgb, RgbImage};
use serde_json::json;
use tealight::cli::Flags;
use tealight::cli::clap::{Args, Command, FromArgMatches};
use tealight::jobs::{ImageModel, ImageTraining};
use tealight::prelude::*;

pub const MODEL: [&str; 4] =
    [".tealight.json", "config.json", "model.safetensors", "tealight_job.json"];
pub const CHECKPOINT: [&str; 1] = ["checkpoints/step-0000000002.safetensors"];
const STEPS: usize = 4;

/// BMP has no compression, so the files' bytes do not change with the encoder.
fn write_photos(folder: &Path) -> Result<()> {
    for (class, channel) in [("blue", 2), ("red", 0)] {
        fs::create_dir_all(folder.join(class))?;
        for number in 0..6 {
            let pixel = |x: u32, y: u32| {
                let mut colour = [((5 * x + y * y + 9 * number) % 90) as u8; 3];
                colour[channel] += 150;
                Rgb(colour)
            };
            let path = folder.join(format!("{class}/{number}.bmp"));
            RgbImage::from_fn(20, 14, pixel).save(path).unwrap();
        }
    }
    Ok(())
}

/// Trains `model` in `folder` as the command does with these flags, and returns the losses.
pub fn train(model: &Path, folder: &Path, flags: &str) -> Result<Vec<f32>> {
    let photos = tempfile::tempdir()?;
    write_photos(photos.path())?;
    let line = format!("images --device cpu {flags} --out");
    let words = line.split(' ').map(OsStr::new).chain([folder.as_os_str()]);
    let matches = Flags::augment_args(Command::new("images")).get_matches_from(words);
    let flags = Flags::from_arg_matches(&matches).unwrap().with_resumed_defaults()?;

    let options = ImageTraining::builder().hold_out(0.0).learning_rate(flags.learning_rate());
    let options = options.checkpoints(flags.checkpoints().unwrap().handle_signals(false));
    let training = options.open(model, photos.path())?;
    let trainer = flags.configure(training.trainer()).progress(false);
    let mut trainer = trainer.checkpoints(training.checkpoints().unwrap().clone());
    Ok(training.fit_steps(&mut trainer, STEPS)?.losses().to_vec())
}

/// The probabilities that the run in `folder` gives to a picture.
pub fn predictions(folder: &Path) -> Result<Vec<f32>> {
    let photos = tempfile::tempdir()?;
    write_photos(photos.path())?;
    let model = ImageModel::open(folder)?.device(Device::cpu());
    Ok(model.classify([photos.path().join("red/0.bmp")])?[0].scores().to_vec())
}

pub fn copy(names: &[&str], from: &Path, to: &Path) -> Result<()> {
    for name in names {
        fs::create_dir_all(to.join(name).parent().unwrap())?;
        fs::copy(from.join(name), to.join(name))?;
    }
    Ok(())
}

/// A finished model, and a checkpoint of a run that trains it on with other flags than the defaults.
/// That run replaces its own model, so it can be resumed in any folder.
pub fn write_run(folder: &Path) -> Result<()> {
    // A copy, so that the stored run names no folder of this checkout.
    let (base, run) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let fixture = Path::new("tests/fixtures/image_models/timm-basic");
    copy(&["config.json", "model.safetensors"], fixture, base.path())?;
    train(base.path(), run.path(), "--batch-size 6")?;
    copy(&MODEL, run.path(), folder)?;

    let flags = "--learning-rate 0.002 --batch-size 4 --seed 3 --checkpoint-every 2 --overwrite";
    let losses = train(run.path(), run.path(), flags)?;
    copy(&CHECKPOINT, run.path(), folder)?;
    let expected = json!({"losses": losses, "predictions": predictions(folder)?});
    Ok(fs::write(folder.join("expected.json"), format!("{expected}\n"))?)
}
