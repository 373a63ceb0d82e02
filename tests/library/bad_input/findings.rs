//! Regression tests for bugs that fuzzing and reading the parsers have found.

use std::fs;

use serde_json::{Value, json};
use tealight::data::{PretrainedTokenizer, Schema, Squad, SubwordTokenizer, WordTokenizer};
use tealight::models::BertConfig;
use tealight::prelude::*;

use super::fuzz_data::TABLE;
use super::{Folder, assert_refused, capped, fixture, utf16, whole};
use crate::support::{language_model, lines};

fn edit(path: &std::path::Path, change: impl FnOnce(&mut Value)) {
    let mut value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    change(&mut value);
    fs::write(path, value.to_string()).unwrap();
}

#[test]
fn a_very_wide_table_is_matched_by_name_in_linear_time_and_warns_briefly() -> Result<()> {
    const WIDTH: usize = 50_000;
    let table = |name: &str, cells: [&str; 3]| {
        let names = String::from_iter((0..WIDTH).map(|column| format!("{name}{column},")));
        let rows =
            cells.iter().zip(["a", "b", "a"]).map(|(cell, class)| cell.repeat(WIDTH) + class);
        format!("{names}kind\n{}", Vec::from_iter(rows).join("\n"))
    };
    capped(|| {
        let folder = Folder::new();
        let lower = Table::open(folder.files("lower.csv", table("gene", ["1,", "2,", "3,"])))?;
        let upper = folder.files("upper.csv", table("GENE", ["1,", "2,", "3,"]));
        let upper = Table::builder().schema(lower.schema()).open(upper)?;
        assert_eq!(whole(&upper.examples()), whole(&lower.examples()));
        drop((lower, upper));

        let mixed = folder.files("mixed.csv", table("gene", ["1,", "x,", "y,"]));
        assert_eq!(Table::builder().header(true).open(mixed)?.warnings().len(), 101);
        Ok(())
    })
}

#[test]
fn a_table_is_the_same_data_under_its_own_schema_and_below_a_title() -> Result<()> {
    let table = Table::open(Files::from_text(TABLE))?;
    let (train, _, schema) = table.split(0.3)?;
    let read =
        |text: &str| Table::builder().schema(&schema).open(Files::from_text(text))?.split(0.3);
    assert_eq!(read(TABLE)?.0.fingerprint(), train.fingerprint());
    assert_eq!(read(&format!("Candles\n\n{TABLE}"))?.0.fingerprint(), train.fingerprint());
    assert_ne!(read(&TABLE.replacen("soy", "bees", 1))?.0.fingerprint(), train.fingerprint());
    Ok(())
}

#[test]
fn a_schema_that_no_scan_wrote_is_refused() -> Result<()> {
    let (folder, table) = (Folder::new(), Table::open(Files::from_text(TABLE))?);
    let path = folder.path("schema.json");
    for (place, value, flaw) in [
        ("/features", json!([]), "no column"),
        ("/features/0/column", json!(2), "a column twice"),
        ("/features/0/column", json!(3), "its table lacks"),
        ("/features/1/encoding/categories", json!([]), "is empty"),
        ("/label/kind/word_classes", json!(["soy", "soy"]), "a value twice"),
    ] {
        table.schema().save(&path)?;
        edit(&path, |schema| *schema.pointer_mut(place).unwrap() = value);
        assert_refused(Schema::load(&path), &["schema.json", flaw]);
    }
    Ok(())
}

#[test]
fn a_question_with_a_column_called_data_is_not_dropped() -> Result<()> {
    let row = json!({"context": "wax", "question": "What?", "answers": [], "data": []});
    let other = json!({"context": "wick", "question": "What?", "answers": []});
    assert_eq!(Squad::open(Files::from_text(&format!("{row}\n{other}")))?.len(), 2);
    Ok(())
}

#[test]
fn a_long_context_is_not_held_once_for_each_of_its_questions() -> Result<()> {
    capped(|| {
        let mut questions = vec![json!({"question": "What?", "answers": []}); 2000];
        questions[1] = json!({"answers": []});
        let paragraph = json!({"context": "wax ".repeat(50_000), "qas": questions});
        let files = Folder::new();
        assert_refused(
            Squad::open(files.files("squad.json", paragraph.to_string())),
            &["#2 has no"],
        );
        Ok(())
    })
}

#[test]
fn a_tokenizer_with_a_huge_id_is_refused() -> Result<()> {
    capped(|| {
        let (folder, ids) = (Folder::new(), json!({"a": 0, "b": u32::MAX - 9}));
        let model = json!({"type": "WordLevel", "vocab": ids, "unk_token": "a"});
        let path = folder.write("tokenizer.json", json!({"model": model}).to_string());
        assert_refused(SubwordTokenizer::load(path), &["tokenizer.json", "among 2 tokens"]);
        Ok(())
    })
}

#[test]
fn a_tokenizer_whose_parts_disagree_is_an_error_and_no_panic() {
    let (folder, ids) = (Folder::new(), json!({"a": 0, "b": 1, "ab": 2}));
    let model =
        json!({"type": "BPE", "vocab": ids, "merges": ["a b"], "continuing_subword_prefix": "##"});
    let path = folder.write("tokenizer.json", json!({"model": model}).to_string());
    assert_refused(SubwordTokenizer::load(path), &["tokenizer.json"]);
}

#[test]
fn files_that_powershell_has_written_in_utf16_are_read() -> Result<()> {
    let folder = Folder::new();
    for name in ["config.json", "vocab.txt"] {
        let text = fs::read_to_string(fixture("bert").join(name))?;
        folder.write(name, utf16(&text.replace('\n', "\r\n")));
    }
    let read = |folder: std::path::PathBuf| -> Result<_> {
        let ids = PretrainedTokenizer::load(&folder)?.encode("the candle is lit", 20)?;
        Ok((BertConfig::load(folder.join("config.json"))?.width(), ids))
    };
    assert_eq!(read(folder.path(""))?, read(fixture("bert"))?);
    Ok(())
}

#[test]
fn a_later_version_is_named_whatever_else_has_changed() -> Result<()> {
    let folder = Folder::new();
    let path = folder.write("file.json", r#"{"columns": "new", "format": "tealight-table-3"}"#);
    assert_refused(Schema::load(&path), &["version 3", "Upgrade"]);
    TextCorpus::from_text("a b")?.tokenizer().save(&path)?;
    edit(&path, |tokenizer| tokenizer["version"] = json!("2.0"));
    assert_refused(WordTokenizer::load(&path), &["version 2.0", "Upgrade"]);
    Ok(())
}

#[test]
fn a_later_checkpoint_is_refused_and_not_set_aside_as_damaged() -> Result<()> {
    let (folder, model) = (Folder::new(), language_model(0.0));
    let fit = || {
        let checkpoints = Checkpoints::new(folder.path("")).resume(true);
        Trainer::new(&model, Sgd::new(0.1))
            .progress(false)
            .checkpoints(checkpoints)
            .fit(&lines(&[2]), 1)
    };
    fit()?;
    let path = folder.path("checkpoints/step-0000000001.safetensors");
    let mut bytes = fs::read(&path)?;
    let [version, checksum] = [r#""tealight_checkpoint":""#, r#""checksum":""#].map(|key| {
        bytes.windows(key.len()).position(|found| found == key.as_bytes()).unwrap() + key.len()
    });
    bytes[version] = b'9';
    bytes[checksum..][..16].fill(b'0');
    let digits = format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&bytes));
    bytes[checksum..][..16].copy_from_slice(digits.as_bytes());
    fs::write(&path, bytes)?;

    assert_refused(fit(), &["version 9", "Upgrade"]);
    assert!(path.exists());
    Ok(())
}

#[test]
fn a_special_token_outside_the_vocabulary_is_refused() -> Result<()> {
    let folder = Folder::new();
    PretrainedTokenizer::load(fixture("bert"))?.save(folder.path(""))?;
    edit(&folder.path("tokenizer.json"), |file| file["post_processor"]["cls"][1] = json!(1001));
    assert_refused(PretrainedTokenizer::load(folder.path("")), &["tokenizer.json", "id 1001"]);
    Ok(())
}

#[test]
fn spaces_after_the_words_of_a_vocabulary_are_no_part_of_them() -> Result<()> {
    let folder = Folder::new();
    folder.write("vocab.txt", "[UNK] \n[CLS]\n[SEP]\t\nwax  \rwick\r\n");
    let [ids, _] = PretrainedTokenizer::load(folder.path(""))?.encode("wick wax", 9)?;
    assert_eq!(ids.as_ids().unwrap(), [1, 4, 3, 2]);
    Ok(())
}

#[test]
fn a_separator_after_each_lone_label_is_no_part_of_it() -> Result<()> {
    for labels in ["kind,\nsoy,\nbees,\nsoy,\n", "kind;;\nsoy;;\nbees;;\nsoy;;\n"] {
        let reader = Table::builder().targets(Files::from_text(labels));
        let table = reader.open(Files::from_text("a,b\n1,2\n3,4\n5,6\n"))?;
        assert_eq!(table.schema().classes().unwrap(), ["bees", "soy"]);
    }
    Ok(())
}

#[test]
fn an_exports_quoting_is_taken_off_and_that_of_dialogue_stays() -> Result<()> {
    let keeps_marks = |text: &str| {
        let pairs = SentencePairs::open(Files::from_text(text))?;
        let source = pairs.vocabularies().source();
        Result::<_>::Ok(source.decode(&source.encode("\"")) == "\"")
    };
    let quoted = "\"Go.\"\t\"Geh.\"\n\"Wait!\"\t\"Warte!\"\n";
    assert!(!keeps_marks(quoted)?);
    assert!(keeps_marks(&format!("{quoted}She went.\tSie ging.\n"))?);
    Ok(())
}
