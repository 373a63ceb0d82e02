//! The reader of pictures under a trainer, with a model of one's own and in the images job.

use std::fs;
use std::path::Path;

use image::{Rgb, RgbImage};
use tealight::data::{ImageProcessor, Images};
use tealight::jobs::{ImageModel, ImageTraining};
use tealight::layers::BatchStatistics;
use tealight::prelude::*;

/// Ten red and ten blue pictures, of which one lies in the wrong folder.
fn write_photos(folder: &Path) {
    for (class, channel) in [("blue", 2), ("red", 0)] {
        fs::create_dir_all(folder.join(class)).unwrap();
        for number in 0..10 {
            let pixel = |x: u32, y: u32| {
                let mut colour = [((5 * x + y * y + 9 * number) % 90) as u8; 3];
                colour[channel] += 150;
                Rgb(colour)
            };
            let path = folder.join(format!("{class}/{number}.png"));
            RgbImage::from_fn(20, 14, pixel).save(path).unwrap();
        }
    }
    fs::rename(folder.join("red/9.png"), folder.join("blue/misplaced.png")).unwrap();
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let is_close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close && found.len() == expected.len(), "{found:?} for {expected:?}");
}

fn model() -> Sequential {
    Sequential::new()
        .add(Conv2d::new(3, 4, 3))
        .add(Lambda::new(Tensor::relu))
        .add(AdaptiveAvgPool2d::new(1))
        .add(Flatten::new())
        .add(SoftmaxHead::new(4, 2))
}

fn trainer(model: &Sequential) -> Trainer<'_, Sequential> {
    Trainer::new(model, Adam::new(0.05)).batch_size(7).progress(false)
}

#[test]
fn a_model_of_ones_own_learns_and_its_page_shows_the_misplaced_picture() -> Result<()> {
    let (folder, processor) = (tempfile::tempdir()?, ImageProcessor::new(8, 8));
    write_photos(folder.path());
    let photos = Images::builder().open(folder.path(), &processor)?;
    let (model, page) = (model(), folder.path().join("report.html"));
    let mut trainer = trainer(&model)
        .validation(&photos.augmented())
        .class_names(photos.classes())
        .html_report(&page);
    let history = trainer.fit(&photos.augmented(), 8)?;

    let plain = trainer.evaluate(&photos.examples())?;
    assert_eq!(history.validation().map(|metrics| metrics.loss()), Some(plain.loss()));
    let page = fs::read_to_string(page)?;
    assert_eq!(page.matches("<img").count(), 1);
    assert!(page.contains("misplaced.png") && page.contains("answer: red"));
    let new = Example::unlabelled(processor.read(folder.path().join("red/0.png"))?);
    assert!(trainer.predict(&Dataset::from_examples([new])?)?.to_vec()?[1] > 0.5);
    Ok(())
}

#[test]
fn two_workers_and_micro_batches_see_the_same_crops() -> Result<()> {
    let folder = tempfile::tempdir()?;
    write_photos(folder.path());
    let data = Images::builder().open(folder.path(), &ImageProcessor::new(8, 8))?.augmented();
    let [alone, shared, split] = [model(), model(), model()];
    let expected = trainer(&alone).fit(&data, 2)?;
    for mut other in [trainer(&shared).devices([Device::cpu(); 2]), trainer(&split).micro_batch(2)]
    {
        assert_close(other.fit(&data, 2)?.losses(), expected.losses());
    }
    Ok(())
}

#[test]
fn the_job_trains_on_two_workers_as_on_one() -> Result<()> {
    let (photos, runs) = (tempfile::tempdir()?, tempfile::tempdir()?);
    write_photos(photos.path());
    let train = |workers: usize, statistics: BatchStatistics| -> Result<_> {
        let run = runs.path().join(format!("{workers}-{statistics}"));
        let options = ImageTraining::builder().checkpoints(&run).batch_statistics(statistics);
        // With none held out, no picture is left alone in a group.
        let options = options.validation(photos.path());
        let training = options.open("tests/fixtures/image_models/timm-basic", photos.path())?;
        let trainer = training.trainer().devices(vec![Device::cpu(); workers]).progress(false);
        let mut trainer = trainer.batch_size(8).html_report(run.join("report.html"));
        let history = training.fit_steps(&mut trainer, 3)?;
        let predictions = ImageModel::open(run)?.classify([photos.path().join("red/0.png")])?;
        Ok([history.losses(), predictions[0].scores()].concat())
    };
    let groups = BatchStatistics::Groups(4);
    assert_close(&train(2, groups)?, &train(1, groups)?);
    let refusal = train(2, BatchStatistics::WholeBatch).unwrap_err().to_string();
    assert!(refusal.contains("--batch-norm"), "{refusal}");
    Ok(())
}
