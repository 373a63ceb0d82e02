//! Published models and saved folders, against Python itself.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;
use tealight::models::ImageClassifier;
use tealight::prelude::*;
use tempfile::tempdir;

use super::reference::{Differences, compare};
use super::{assert_close, floats, infer, labelled, open, pattern, read_json, tensors};

const PUBLISHED: [&str; 3] =
    ["timm/resnet18.a1_in1k", "microsoft/resnet-50", "google/vit-base-patch16-224"];

#[test]
#[ignore = "needs a Python with timm, transformers and PEFT, named in PYTHON, and the hub"]
fn python_agrees_on_published_models_and_opens_saved_folders() -> Result<()> {
    let (folder, mut models) = (tempdir().unwrap(), Vec::new());
    for name in PUBLISHED {
        models.push(ImageClassifier::open(name)?.with_classes(["ünï", "two words"])?);
    }
    for name in ["timm-resnext", "vit", "vit-bare"] {
        let model = open(name)?.with_classes(["x", "y", "z", "w"])?;
        model.lora(2).into_iter().try_for_each(|lora| lora.apply(&model))?;
        let trainer = Trainer::new(&model, Adam::new(0.02)).device(Device::cpu()).progress(false);
        trainer.batch_size(4).fit_steps(&labelled(&pattern(name, 4)?)?, 3)?;
        models.push(model);
    }
    let saved =
        Vec::from_iter((0..models.len()).map(|index| folder.path().join(format!("saved{index}"))));
    models.iter().zip(&saved).try_for_each(|(model, path)| model.save_pretrained(path))?;

    let mut python = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()));
    python.args(["scripts/image_model_reference.py", "reference"]).arg(folder.path());
    let output = python.args(&saved).args(PUBLISHED).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let result = |index: usize| -> PathBuf { folder.path().join(format!("{index}.safetensors")) };
    for (index, model) in models.into_iter().enumerate() {
        let expected = tensors(&result(index));
        assert_eq!(read_json(&result(index).with_extension("json")), json!(model.classes()));
        let found = infer(&model, &Tensor::from_candle(&expected["images"])?)?;
        assert_close(model.name(), &found, &floats(&expected["logits"]));
    }
    for (index, name) in (saved.len()..).zip(PUBLISHED) {
        let expected = tensors(&result(index));
        let images = Tensor::from_candle(&expected["images"])?;
        let found = compare(&ImageClassifier::open(name)?, Device::cpu(), &images, &expected)?;
        eprintln!("{name}: {found:?}");
        let Differences { logits, gradient_norms, gradients, statistics } = found;
        // Of a ResNet's millions of ReLUs, rounding puts a few on the other side of zero. That moves
        // PyTorch's own float32 gradients by up to 0.8% in a norm and 8% in an element.
        let (in_norms, in_elements) = if name.contains("vit") { (2e-4, 5e-3) } else { (1e-2, 0.1) };
        assert!(logits.max(statistics) < 1e-4);
        assert!(gradient_norms < in_norms && gradients < in_elements);
    }
    Ok(())
}
