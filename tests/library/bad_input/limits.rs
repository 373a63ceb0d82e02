//! Oversized input is refused, in a process whose memory is too small to hold it.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use flate2::Compression;
use flate2::write::GzEncoder;
use tealight::data::{Lines, PretrainedTokenizer, Schema, Squad, SubwordPairs, SubwordTokenizer};
use tealight::models::{BertConfig, TransformerConfig};
use tealight::prelude::*;

use super::{Folder, assert_refused, capped};

/// A gzip file of about 1 MiB that unpacks to `start` and then 1 GiB of `filler`.
fn bomb(folder: &Folder, start: &str, filler: &str) -> Files {
    let gzip = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    let mebibyte = gzip(&filler.repeat((1 << 20) / filler.len()));
    folder.files("bomb.gz", [gzip(start), mebibyte.repeat(1024)].concat())
}

/// A sparse file of `start` and then zeros, which take no room on most disks.
fn sparse(folder: &Folder, name: &str, start: &[u8], bytes: u64) -> Result<PathBuf> {
    let path = folder.write(name, start);
    File::options().write(true).open(&path)?.set_len(bytes)?;
    Ok(path)
}

#[test]
fn a_line_without_end_is_refused_by_every_reader() -> Result<()> {
    capped(|| {
        let (folder, limit) = (Folder::new(), ["bomb.gz, line 1", "limit of 4194304 bytes"]);
        let files = bomb(&folder, "", "w");
        assert_refused(TextCorpus::open(files.clone()), &limit);
        assert_refused(Table::open(files.clone()), &limit);
        assert_refused(SentencePairs::open(files.clone()), &limit);
        assert_refused(SubwordPairs::open(files.clone()), &limit);
        assert_refused(Squad::open(files.clone()), &limit);
        assert_refused(Lines::builder().open(files, |_| Err("never seen".into())), &limit);
        Ok(())
    })
}

#[test]
fn a_row_without_end_is_refused_however_short_its_lines() -> Result<()> {
    capped(|| {
        let folder = Folder::new();
        for filler in ["words\n".into(), format!("\"{}\"\n", ",".repeat(1000))] {
            let files = bomb(&folder, "a,b\n1,2\n3,\"\n", &filler).line_limit_bytes(1 << 20);
            assert_refused(Table::open(files), &["line 3", "not closed"]);
        }
        Ok(())
    })
}

#[test]
fn a_paragraph_without_end_is_refused() -> Result<()> {
    capped(|| {
        let folder = Folder::new();
        for (start, filler) in [(r#"[{"context": ""#, "word "), (r#"{"qas": ["#, "123456789,\n")] {
            let limit = ["bomb.gz", "one paragraph or row", "4194304 bytes"];
            assert_refused(Squad::open(bomb(&folder, start, filler)), &limit);
        }
        Ok(())
    })
}

#[test]
fn deep_nesting_is_refused_wherever_json_is_read() -> Result<()> {
    capped(|| {
        let (folder, limit) = (Folder::new(), ["recursion limit"]);
        let nested = |start: &str| format!("{start}{}", "[".repeat(100_000));
        assert_refused(Squad::open(folder.files("squad.json", nested(""))), &limit);
        assert_refused(Squad::open(folder.files("squad.json", nested(r#"{"qas":"#))), &limit);
        let rows = Lines::builder()
            .open_json(folder.files("rows", nested("")), |_: serde_json::Value| {
                Err("never seen".into())
            });
        assert_refused(rows, &limit);

        let path = folder.write("tokenizer.json", nested(r#"{"key":"#));
        assert_refused(BertConfig::load(&path), &limit);
        assert_refused(TransformerConfig::load(&path), &limit);
        assert_refused(SubwordTokenizer::load(&path), &limit);
        assert_refused(PretrainedTokenizer::load(folder.path("")), &limit);
        let header = fs::read(&path)?;
        let weights = [&(header.len() as u64).to_le_bytes()[..], &header].concat();
        assert_refused(Dense::new(1, 1).load(folder.write("weights", weights)), &limit);
        Ok(())
    })
}

#[test]
fn huge_headers_and_settings_are_refused_unread() -> Result<()> {
    capped(|| {
        let (folder, model) = (Folder::new(), Dense::new(1, 1));
        let claiming = |bytes: u64| sparse(&folder, "weights", &bytes.to_le_bytes(), 200_000_000);
        assert_refused(model.load(claiming(100_000_001)?), &["100000001", "limit is 100000000"]);
        assert_refused(model.load(claiming(u64::MAX)?), &["limit is 100000000"]);
        assert_refused(model.load(claiming(100_000_000)?), &["damaged"]);

        let path = sparse(&folder, "large.json", b"{", (1 << 30) + 1)?;
        assert_refused(BertConfig::load(&path), &["large.json", "64.0 MiB"]);
        assert_refused(TransformerConfig::load(&path), &["large.json", "64.0 MiB"]);
        assert_refused(Schema::load(&path), &["large.json", "1.0 GiB"]);
        assert_refused(SubwordTokenizer::load(&path), &["large.json", "1.0 GiB"]);
        Ok(())
    })
}

#[test]
#[cfg(unix)]
fn a_pipe_is_refused_and_not_waited_for() -> Result<()> {
    let (folder, refusal) = (Folder::new(), ["a pipe or a device"]);
    let pipe = folder.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status()?.success());
    assert_refused(Table::open(&pipe), &refusal);
    assert_refused(Schema::load(&pipe), &refusal);
    assert_refused(BertConfig::load(&pipe), &refusal);
    assert_refused(Dense::new(1, 1).load(&pipe), &refusal);
    Ok(())
}
