//! Opening, refusing and saving folders.

use std::fs;

use serde_json::{Value, json};
use tealight::models::ImageClassifier;
use tealight::prelude::*;
use tempfile::{TempDir, tempdir};

use super::{
    CLASSES, Tensors, assert_close, assert_refused, classifiers, fixture, infer, labelled, open,
    pattern, read_json, tensors,
};

/// A copy of a fixture, with the setting at this JSON pointer changed.
fn with_setting(name: &str, pointer: &str, value: Value) -> TempDir {
    let (folder, mut config) = (tempdir().unwrap(), read_json(&fixture(name).join("config.json")));
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    config.pointer_mut(parent).unwrap()[key] = value;
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::copy(fixture(name).join("model.safetensors"), folder.path().join("model.safetensors"))
        .unwrap();
    folder
}

#[test]
fn what_is_not_implemented_or_does_not_fit_the_weights_is_refused_by_name() {
    for (name, pointer, value, words) in [
        ("timm-basic", "/architecture", json!("resnet18d"), "\"resnet18d\""),
        ("timm-basic", "/model_args/stem_type", json!("deep"), "`stem_type`"),
        ("timm-basic", "/model_args/cardinality", json!(2), "`cardinality`"),
        ("timm-basic", "/model_args/global_pool", json!("max"), "`global_pool`"),
        ("timm-basic", "/model_args/layers", json!([1, 1, 1]), "4 stages"),
        ("timm-basic", "/model_args/layers", json!([1, 1, 1, 1]), "it has `layer2.1."),
        ("timm-basic", "/model_args/layers", json!([2, 2, 1, 1]), "lacks `layer1.1.conv1.weight`"),
        ("timm-basic", "/label_names", json!(["ant"]), "1 names for 3 classes"),
        ("timm-resnext", "/model_args/base_width", json!(1), "0 channels"),
        ("resnet-basic", "/model_type", json!("convnext"), "\"convnext\""),
        ("resnet-basic", "/model_type", Value::Null, "no `model_type`"),
        ("resnet-basic", "/hidden_act", json!("mish"), "\"mish\""),
        ("resnet-basic", "/depths", json!([2]), "`hidden_sizes` has 2"),
        ("resnet-basic", "/depths", json!([1000, 1000]), "limit is 1000"),
        ("resnet-basic", "/hidden_sizes", json!([5, 1u64 << 60]), "`hidden_sizes`"),
        ("resnet-basic", "/id2label", json!({"0": "ant"}), "`classifier.1.weight` is [3, 6]"),
        ("vit", "/qkv_bias", json!(false), "`qkv_bias`"),
        ("vit", "/head_dim", json!(16), "`head_dim`"),
        ("vit", "/patch_size", json!(64), "no patch"),
        ("vit", "/image_size", json!(64), "position_embeddings"),
        ("vit-bare", "/num_hidden_layers", json!(1), "it has `layers.1."),
    ] {
        let folder = with_setting(name, pointer, value);
        assert_refused(ImageClassifier::open(folder.path()), &["config.json", words]);
    }
}

#[test]
fn bad_options_and_images_are_refused() -> Result<()> {
    assert_refused(open("timm-basic")?.lora(4), &["LoRA", "ResNet"]);
    assert_refused(open("vit")?.with_classes(["ant", "ant"]), &["\"ant\"", "once"]);
    assert_refused(open("vit")?.with_classes([""; 0]), &["number of classes"]);
    assert_refused(ImageClassifier::builder().dropout(1.0).open(fixture("vit")), &["dropout"]);
    assert_refused(infer(&open("vit")?, &pattern("resnet", 1)?), &["32, 30", "45, 38"]);
    Ok(())
}

#[test]
fn a_head_is_kept_only_for_the_same_classes_by_name() -> Result<()> {
    for name in ["timm-basic", "resnet-basic", "vit"] {
        let (model, image) = (open(name)?, pattern(name, 1)?);
        assert!(model.classes() == CLASSES && !model.has_new_head());
        let [ant, bee, cat] = infer(&model, &image)?[..] else { panic!("three logits") };

        let reordered = model.with_classes(["cat", "ant", "bee"])?;
        assert!(reordered.classes() == ["cat", "ant", "bee"] && !reordered.has_new_head());
        assert_close(name, &infer(&reordered, &image)?, &[cat, ant, bee]);

        let other = open(name)?.with_classes(["ant", "bee", "dog"])?;
        assert!(other.has_new_head() && (infer(&other, &image)?[0] - ant).abs() > 1e-3);
        assert!(open(name)?.with_classes(["ant", "bee"])?.has_new_head());
    }
    assert!(open("vit-bare")?.has_new_head());
    Ok(())
}

#[test]
fn a_saved_folder_has_the_layout_that_the_model_came_in() -> Result<()> {
    let layout = |tensors: Tensors| {
        let is_count = |tensor: &tealight::candle_core::Tensor| tensor.dtype().is_int();
        Vec::from_iter(
            tensors.into_iter().map(|(name, own)| (name, own.dims().to_vec(), is_count(&own))),
        )
    };
    for name in classifiers() {
        let (model, folder) = (open(name)?.with_classes(["x", "y", "z"])?, tempdir().unwrap());
        let (images, saved) = (pattern(name, 4)?, folder.path());
        let trainer = Trainer::new(&model, Sgd::new(0.01)).device(Device::cpu()).progress(false);
        trainer.batch_size(4).fit_steps(&labelled(&images)?, 2)?;
        model.save_pretrained(saved)?;

        let [before, after] =
            [&fixture(name), saved].map(|own| tensors(&own.join("model.safetensors")));
        for (_, count) in after.iter().filter(|(name, _)| name.ends_with("num_batches_tracked")) {
            assert_eq!(count.to_scalar::<i64>().unwrap(), 7 + 2);
        }
        assert_eq!(layout(after), layout(before));
        let [before, after] = [&fixture(name), saved].map(|own| match name.starts_with("timm") {
            true => read_json(&own.join("config.json"))["pretrained_cfg"].clone(),
            false => read_json(&own.join("preprocessor_config.json")),
        });
        assert_eq!(after, before);

        let reopened = ImageClassifier::open(saved)?;
        assert!(reopened.classes() == ["x", "y", "z"] && !reopened.has_new_head());
        assert_eq!(infer(&reopened, &images)?, infer(&model, &images)?);
    }
    Ok(())
}

#[test]
fn a_vit_is_saved_with_its_adapters_merged_and_under_the_names_that_it_came_with() -> Result<()> {
    let (model, folder) = (open("vit-bare")?.with_classes(CLASSES)?, tempdir().unwrap());
    let (images, saved) = (pattern("vit", 4)?, folder.path());
    let features =
        |model: &ImageClassifier| Pass::inference().run(|| model.features(&images))?.to_vec();
    let before = features(&model)?;
    model.lora(2)?.apply(&model)?;
    let trainer = Trainer::new(&model, Adam::new(0.05)).device(Device::cpu()).progress(false);
    trainer.batch_size(4).fit_steps(&labelled(&images)?, 3)?;
    assert!((features(&model)?[0] - before[0]).abs() > 1e-3);
    model.save_pretrained(saved)?;

    let stored = tensors(&saved.join("model.safetensors"));
    assert!(
        stored.contains_key("vit.layers.1.mlp.fc2.weight")
            && stored.contains_key("classifier.bias")
    );
    assert!(saved.join("adapter/adapter_model.safetensors").is_file());
    assert_close(
        "merged",
        &infer(&ImageClassifier::open(saved)?, &images)?,
        &infer(&model, &images)?,
    );
    Ok(())
}
