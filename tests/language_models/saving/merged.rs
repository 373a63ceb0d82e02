//! Merged folders, and what any export does to the files around it.

use std::cell::Cell;
use std::path::Path;
use std::process::Command;
use std::{env, fs, thread};

use tealight::models::{Export, GgufType, PretrainedDecoder};
use tealight::prelude::*;
use tealight_sys::platform;
use tempfile::tempdir;

use super::{FAMILIES, contents, copy_of, decoder, frozen, logits, quantize, read_json, tuned};
use crate::library_support::{assert_close, assert_refused, lines};

fn logits_in(folder: impl AsRef<Path>) -> Result<Vec<f32>> {
    logits(&PretrainedDecoder::open(folder)?.model()?)
}

fn bytes_under(folder: &Path) -> u64 {
    let size = |path: &Path| {
        if path.is_dir() { bytes_under(path) } else { path.metadata().unwrap().len() }
    };
    folder.read_dir().unwrap().flatten().map(|entry| size(&entry.path())).sum()
}

#[test]
fn a_merged_folder_computes_what_the_base_and_its_adapters_did() -> Result<()> {
    for (family, is_nf4) in
        FAMILIES.map(|family| (family, false)).into_iter().chain([("qwen2", true)])
    {
        let ((pretrained, model), out) = (tuned(&decoder(family), 0.1)?, tempdir()?);
        if is_nf4 {
            quantize(&model)?;
        }
        Export::new(&pretrained, &model).extra_file("README.md", "A bot").merged(&out)?;
        assert!(model.block_weights().iter().all(Parameter::is_in_file));
        assert_close(family, &logits_in(&out)?, &logits(&model)?, 1e-5);

        let (written, given) = (contents(out.path())?, contents(&decoder(family))?);
        for name in ["tokenizer.json", "chat_template.jinja", "generation_config.json"] {
            assert!(written[name] == given[name], "{name}");
        }
        let config = read_json(&out.path().join("config.json"));
        assert!(config["rope_theta"].is_number() && config["rope_parameters"].is_object());
        assert_eq!(written["README.md"], b"A bot");
    }
    Ok(())
}

#[test]
fn by_default_a_light_fine_tune_is_not_rounded_away_and_a_plain_model_keeps_its_type() -> Result<()>
{
    let (base, out) = (decoder("qwen2"), tempdir()?);
    let dtype = || read_json(&out.path().join("config.json"))["dtype"].clone();
    let (pretrained, model) = tuned(&base, 0.003)?;
    let (plain, expected) = (logits_in(&base)?, logits(&model)?);
    let change =
        |logits: &[f32]| Vec::from_iter(logits.iter().zip(&plain).map(|(own, plain)| own - plain));
    Export::new(&pretrained, &model).merged(&out)?;
    assert_eq!(dtype(), "float32");
    assert_close("the change", &change(&logits_in(&out)?), &change(&expected), 0.05);

    Export::new(&pretrained, &model).dtype(DType::F16).merged(&out)?;
    assert_eq!(dtype(), "float16");
    assert_close("in 16 bits", &logits_in(&out)?, &expected, 1e-2);

    Export::new(&pretrained, &frozen(&base)?.1).merged(&out)?;
    assert_eq!((dtype(), logits_in(&out)?), ("bfloat16".into(), plain));
    Ok(())
}

#[test]
fn an_export_replaces_an_earlier_one_in_other_shards_and_keeps_the_users_files() -> Result<()> {
    let ((pretrained, model), out) = (tuned(&decoder("llama"), 0.1)?, tempdir()?);
    for (shard_bytes, files) in [(60_000, 3), (usize::MAX, 1), (100_000, 2)] {
        Export::new(&pretrained, &model).shard_bytes(shard_bytes).merged(&out)?;
        let names = Vec::from_iter(contents(out.path())?.into_keys());
        assert_eq!(names.iter().filter(|name| name.ends_with(".safetensors")).count(), files);
        assert_eq!(out.path().join("model.safetensors.index.json").exists(), files > 1);
        assert_close("logits", &logits_in(&out)?, &logits(&model)?, 1e-5);
        fs::write(out.path().join(format!("notes-{files}.txt")), "mine")?;
    }
    assert!(out.path().join("notes-3.txt").exists());
    Ok(())
}

#[test]
fn an_export_never_replaces_a_base_a_run_or_a_users_file() -> Result<()> {
    let (base, run, exported) = (copy_of(&decoder("qwen2"))?, tempdir()?, tempdir()?);
    let (pretrained, model) = tuned(base.path(), 0.1)?;
    let checkpoints = Checkpoints::new(run.path()).handle_signals(false);
    Trainer::new(&model, Adam::new(0.01))
        .checkpoints(checkpoints)
        .progress(false)
        .fit(&lines(&[3]), 1)?;
    let export = Export::new(&pretrained, &model);
    export.merged(&exported)?;
    fs::write(exported.path().join("chat_template.jinja"), "my own")?;
    let all = || [&base, &run, &exported].map(|folder| contents(folder.path()).unwrap());
    let before = all();

    assert_refused(export.merged(&base), &["the model that is being exported"]);
    assert_refused(export.merged(&run), &["no earlier export"]);
    assert_refused(export.merged(&exported), &["chat_template.jinja", "new folder"]);
    assert_refused(export.merged(base.path().join("config.json")), &["no folder"]);
    for path in [base.path().join("model.safetensors"), run.path().into()] {
        assert_refused(export.gguf(path, GgufType::F16), &["no earlier export"]);
    }
    let (reopened, model) = frozen(exported.path())?;
    assert_refused(Export::new(&reopened, &model).merged(&exported), &["being exported"]);
    let (other, _) = frozen(&decoder("qwen3"))?;
    assert_refused(Export::new(&other, &model).merged(tempdir()?), &["configuration"]);
    assert!(all() == before);
    Ok(())
}

#[test]
fn an_export_that_is_refused_or_fails_half_way_leaves_nothing() -> Result<()> {
    let ((pretrained, model), root) = (tuned(&decoder("qwen2"), 1000.0)?, tempdir()?);
    let [folder, file] = ["merged", "bot.gguf"].map(|name| root.path().join(name));
    let export = || Export::new(&pretrained, &model);
    assert_refused(export().memory("1MiB").merged(&folder), &["does not fit", "--memory"]);
    assert_refused(export().memory("1MiB").gguf(&file, GgufType::F16), &["does not fit"]);
    assert_refused(export().dtype(DType::F16).merged(&folder), &["layers.0", "too large"]);
    assert_refused(export().gguf(&file, GgufType::F16), &["blk.0", "too large"]);
    assert_refused(export().extra_file("../notes", "").merged(&folder), &["../notes"]);
    assert_eq!(root.path().read_dir()?.count(), 0);
    Ok(())
}

#[test]
fn until_its_last_weight_an_export_has_written_nothing_that_a_kill_would_leave() -> Result<()> {
    let ((pretrained, model), out) = (tuned(&decoder("llama"), 0.1)?, tempdir()?);
    Export::new(&pretrained, &frozen(&decoder("llama"))?.1).merged(&out)?;
    let (old, old_bytes) = (contents(out.path())?, bytes_under(out.path()));
    let (has_unnamed_files, has_ended) =
        (platform().create_unnamed(out.path()).is_ok(), Cell::new(false));
    let check = |done, total| {
        assert!(old.iter().all(|(name, old)| fs::read(out.path().join(name)).unwrap() == *old));
        assert!(bytes_under(out.path()) < old_bytes + 20_000 || !has_unnamed_files);
        has_ended.set(done == total);
    };
    let export = Export::new(&pretrained, &model).shard_bytes(60_000).progress(check);
    export.gguf(out.path().join("bot.gguf"), GgufType::F16)?;
    fs::remove_file(out.path().join("bot.gguf"))?;
    export.merged(&out)?;
    assert!(has_ended.get());
    Ok(())
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_the_earlier_export() -> Result<()> {
    const FOLDER: &str = "TEALIGHT_TEST_FULL_DISK";
    let (pretrained, model) = tuned(&decoder("llama"), 0.1)?;
    let export = Export::new(&pretrained, &model);
    if let Some(root) = env::var_os(FOLDER) {
        assert_refused(export.merged(Path::new(&root).join("merged")), &["cannot write", "merged"]);
        let file = Path::new(&root).join("bot.gguf");
        assert_refused(export.gguf(file, GgufType::F16), &["cannot write", "bot.gguf"]);
        return Ok(());
    }
    let root = tempdir()?;
    export.merged(root.path().join("merged"))?;
    export.gguf(root.path().join("bot.gguf"), GgufType::Q4_0)?;
    let all = || {
        (
            contents(root.path()).unwrap(),
            contents(&root.path().join("merged")).unwrap(),
            bytes_under(root.path()),
        )
    };
    let before = all();
    // This test again, in a process whose writes fail past 25 or 50 KB, as the shell counts.
    let output = Command::new("sh")
        .args(["-c", r#"trap '' XFSZ && ulimit -f 50 && exec "$@""#, "sh"])
        .arg(env::current_exe()?)
        .args(["--exact", thread::current().name().unwrap()])
        .env(FOLDER, root.path())
        .output()?;
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
    assert!(all() == before);
    Ok(())
}
