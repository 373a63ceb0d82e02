//! Any files of a repository, and models in shards, against a mock of the hub.

use std::fs;
use std::path::Path;

use tealight::Result;
use tealight::models::{FileSet, Hub, PretrainedDecoder};
use tempfile::TempDir;

use crate::mock_hub::{MockHub, NAME};
use crate::support::{assert_refused, in_repository};

const INDEX: &str = "model.safetensors.index.json";
const LAST_SHARD: &str = "model-00003-of-00003.safetensors";

/// A server of a copy of the tiny Llama, which is in `served` of the folder.
fn start() -> Result<(MockHub, Hub, TempDir)> {
    let (server, folder) = (MockHub::start(), tempfile::tempdir()?);
    let served = folder.path().join("served");
    fs::create_dir(&served)?;
    for file in fs::read_dir(in_repository("tests/fixtures/decoders/llama"))? {
        let file = file?;
        fs::copy(file.path(), served.join(file.file_name()))?;
    }
    server.state().family = served.to_str().unwrap().to_owned().leak();
    let hub = Hub::new(folder.path().join("cache")).endpoint(&server.endpoint).progress(false);
    Ok((server, hub, folder))
}

fn downloaded_weights(server: &MockHub) -> bool {
    server.state().downloads.iter().any(|(file, _)| file.ends_with(".safetensors"))
}

fn replace_in(path: &Path, old: &str, new: &str) -> Result<()> {
    Ok(fs::write(path, fs::read_to_string(path)?.replace(old, new))?)
}

#[test]
fn a_model_in_shards_arrives_whole_and_a_lost_shard_is_fetched_again() -> Result<()> {
    let (_server, hub, folder) = start()?;
    let pretrained = PretrainedDecoder::open_with(&hub, NAME)?;
    assert_eq!((pretrained.name(), pretrained.commit()), (NAME, Some("c0ffee")));
    for file in fs::read_dir(folder.path().join("served"))? {
        let file = file?;
        assert!(fs::read(file.path())? == fs::read(pretrained.folder().join(file.file_name()))?);
    }
    let offline = hub.clone().offline(true);
    PretrainedDecoder::open_with(&offline, NAME)?;

    fs::remove_file(pretrained.folder().join(LAST_SHARD))?;
    assert_refused(PretrainedDecoder::open_with(&offline, NAME), &["not in the cache"]);
    PretrainedDecoder::open_with(&hub, "tea/tiny@c0ffee").map(drop)
}

#[test]
fn any_file_is_downloaded_by_its_path() -> Result<()> {
    let (server, hub, folder) = start()?;
    fs::create_dir(folder.path().join("served/1_Pooling"))?;
    fs::write(folder.path().join("served/1_Pooling/config.json"), "mean")?;
    assert_eq!(fs::read_to_string(hub.download(NAME, "1_Pooling/config.json")?)?, "mean");

    let files = FileSet::new("config.json").optional(["README.md"]);
    assert!(!hub.snapshot(NAME, &files)?.join("tokenizer.json").exists());
    let files = files.required(["vocab.txt", "merges.txt"]);
    assert_refused(hub.snapshot(NAME, &files), &["has no vocab.txt or merges.txt"]);

    server.state().requests = 0;
    for file in ["../config.json", "/config.json", "", "config.json?raw"] {
        assert_refused(hub.download(NAME, file), &["no name of a file"]);
    }
    assert_eq!(server.state().requests, 0);
    Ok(())
}

#[test]
fn a_useless_model_is_refused_before_any_weights_are_downloaded() -> Result<()> {
    type Damage = fn(&MockHub, &Path) -> Result<()>;
    fn gate(server: &MockHub, file: &'static str) -> Result<()> {
        server.state().gated = Some(file);
        Ok(())
    }
    let cases: [(Damage, &[&str]); 5] = [
        (|server, _| gate(server, "config.json"), &["denies access to config.json", "HF_TOKEN"]),
        (|server, _| gate(server, LAST_SHARD), &["denies access", LAST_SHARD]),
        (|_, served| Ok(fs::remove_file(served.join(LAST_SHARD))?), &["has no", LAST_SHARD]),
        (
            |_, served| replace_in(&served.join(INDEX), LAST_SHARD, "../other.safetensors"),
            &[INDEX, "../other.safetensors", "no plain file name"],
        ),
        (|_, served| replace_in(&served.join("config.json"), "llama3", "longrope"), &["longrope"]),
    ];
    for (damage, parts) in cases {
        let (server, hub, folder) = start()?;
        damage(&server, &folder.path().join("served"))?;
        assert_refused(PretrainedDecoder::open_with(&hub, NAME), parts);
        assert!(!downloaded_weights(&server));
    }
    Ok(())
}
