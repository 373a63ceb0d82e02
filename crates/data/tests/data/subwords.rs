use std::fs;

use serde_json::{Value, json};
use tealight_data::{Batching, DataError, Result, SubwordPairs, SubwordTokenizer};
use tokenizers::Tokenizer;

use crate::support::*;

const PAIRS: &str = include_str!("../../../../examples/data/pairs.tsv");
/// Spaces, marks and scripts that a word-by-word encoder could get wrong.
const AWKWARD: [&str; 7] = [
    "The cows  are   old , aren't they?",
    "Ça va\u{a0}? Oui\u{a0} \u{a0}bien\u{2003}sûr ´ ﬁn",
    "<s> a </s> <unk> <pad>b",
    "你好，世界。 नमस्ते दुनिया 🕯️",
    "a \u{301}b \u{1} c ▁d ▁ 12,5km",
    "The",
    "We want The cups. The",
];

fn learnt() -> SubwordTokenizer {
    SubwordPairs::builder().vocabulary_limit(500).open(text(PAIRS)).unwrap().tokenizer().clone()
}

/// Another tokenizer's definition, with a model of the English letters and a few merges.
fn third_party(normalizer: Value, pre_tokenizer: Value) -> Value {
    let merges = [["h", "e"], ["T", "he"], ["▁", "The"], ["Ġ", "The"], ["Ġ", "Ġ"], ["s", "▁"]];
    let letters = ('a'..='z').chain("TW.,'▁Ġ".chars()).map(String::from);
    let pieces = letters.chain(merges.map(|pair| pair.concat()));
    let vocab = Value::Object(pieces.zip(0..).map(|(piece, id)| (piece, id.into())).collect());
    json!({
        "version": "1.0", "normalizer": normalizer, "pre_tokenizer": pre_tokenizer,
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "model": {"type": "BPE", "dropout": 0.5, "vocab": vocab, "merges": merges},
    })
}

#[test]
fn examples_are_for_teacher_forcing() -> Result<()> {
    let tokenizer = learnt();
    let pairs = SubwordPairs::builder().tokenizer(&tokenizer).open(text("My box\tMi caja es"))?;
    let (source, target) = (tokenizer.encode("My box")?, tokenizer.encode("Mi caja es")?);
    let batch = whole(&pairs.examples());

    assert_eq!((tokenizer.len(), tokenizer.start_id(), tokenizer.stop_id()), (500, 2, 3));
    assert_eq!((source.len(), target.len()), (2, 4));
    assert_eq!(sequences(&batch.inputs()[0]), [[&source[..], &[3]].concat()]);
    assert_eq!(sequences(&batch.inputs()[1]), [[&[2], &target[..]].concat()]);
    assert_eq!(sequences(&batch.targets()[0]), [[&target[..], &[3]].concat()]);
    Ok(())
}

#[test]
fn a_learnt_vocabulary_gives_any_text_back() -> Result<()> {
    let tokenizer = learnt();
    for sentence in AWKWARD {
        let ids = tokenizer.encode(sentence)?;
        assert!(ids.iter().all(|&id| id > tokenizer.stop_id()), "{sentence}");
        assert_eq!(tokenizer.decode(&ids)?, sentence.replace('\u{1}', " "));
    }
    let ids = [&[2, 0][..], &tokenizer.encode("one\nline")?, &[3], &tokenizer.encode("more")?];
    assert_eq!(tokenizer.decode(&ids.concat())?, "one line");
    Ok(())
}

#[test]
fn the_scan_gives_the_ids_that_tokenizers_gives() -> Result<()> {
    let folder = Folder::new();
    let metaspace = |scheme, split| json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
    let bert = json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "lowercase": true,
    });
    let definitions = [
        serde_json::from_str(learnt().as_json()).unwrap(),
        third_party(json!({"type": "NFKC"}), metaspace("always", true)),
        third_party(Value::Null, metaspace("first", true)),
        third_party(Value::Null, metaspace("never", true)),
        third_party(Value::Null, metaspace("always", false)),
        third_party(Value::Null, bytes),
        third_party(bert, json!({"type": "BertPreTokenizer"})),
        third_party(json!({"type": "Prepend", "prepend": "▁"}), json!({"type": "Whitespace"})),
    ];
    let sentences = Vec::from_iter(PAIRS.split(['\t', '\n']).take(60).chain(AWKWARD));
    let lines = String::from_iter(sentences.iter().map(|line| format!("{line}\t{line}\n")));

    for (number, definition) in definitions.iter().enumerate() {
        let tokenizer = SubwordTokenizer::from_json(&definition.to_string())?;
        tokenizer.save(folder.path("tokenizer.json"))?;
        let mut reference = Tokenizer::from_file(folder.path("tokenizer.json")).unwrap();
        reference.set_encode_special_tokens(true);
        let pairs = SubwordPairs::builder().tokenizer(&tokenizer).open(text(&lines))?;
        let references = pairs.references(&pairs.examples(), usize::MAX)?;

        assert_eq!(references.len(), sentences.len());
        for ((ids, translation), sentence) in references.iter().zip(&sentences) {
            let expected = reference.encode(*sentence, false).unwrap();
            assert_eq!(ids, expected.get_ids(), "{sentence} by tokenizer {number}");
            assert_eq!(translation.replace('\u{1}', " "), sentence.replace('\u{1}', " "));
        }
        assert_eq!(
            SubwordTokenizer::load(folder.path("tokenizer.json"))?.as_json(),
            tokenizer.as_json()
        );
    }
    Ok(())
}

#[test]
fn a_loaded_tokenizer_drops_no_character_silently() -> Result<()> {
    let definition = third_party(Value::Null, json!({"type": "Whitespace"}));
    let tokenizer = SubwordTokenizer::from_json(&definition.to_string())?;
    let pairs = SubwordPairs::builder().tokenizer(&tokenizer).open(text("a ß\tb\nc\td"))?;

    assert_eq!(tokenizer.decode(&tokenizer.encode("The ß a b")?)?, "The <unk> a b");
    assert_eq!(
        [tokenizer.start_id(), tokenizer.stop_id()].map(|id| tokenizer.len() - id as usize),
        [2, 1]
    );
    assert_warns(pairs.warnings(), "sentences with its unknown token: 1");
    let reader = SubwordPairs::builder().tokenizer(&tokenizer);
    assert_fails(reader.open(text("a\t喝 茶 b")), &["2 of its 3 target subwords"]);
    let lines = tokenizer.encode_lines(&text("喝 茶 b"), 9, |_| Ok::<_, DataError>(()));
    assert_fails(lines, &["2 of its 3 subwords"]);
    Ok(())
}

#[test]
fn ids_past_sixteen_bits_are_kept() -> Result<()> {
    let vocab = json!({"<unk>": 0, "<s>": 1, "</s>": 2, "low": 3, "high": 70_000});
    let definition = json!({
        "version": "1.0", "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "unk_token": "<unk>", "vocab": vocab},
    });
    let tokenizer = SubwordTokenizer::from_json(&definition.to_string())?;
    let pairs = SubwordPairs::builder().tokenizer(&tokenizer).open(text("low\thigh low"))?;

    assert_eq!(targets(&pairs.examples()), [70_000, 3, 2]);
    Ok(())
}

#[test]
fn every_reader_of_a_corpus_learns_the_same_vocabulary() -> Result<()> {
    let (shared, apart, corpus) = (Folder::new(), Folder::new(), PAIRS.repeat(5));
    let files = shared.file("pairs", &corpus);
    let opened = std::thread::scope(|scope| {
        [files.clone(), files.clone(), files.clone(), apart.file("pairs", &corpus)]
            .map(|files| scope.spawn(|| SubwordPairs::open(files).unwrap()))
            .map(|thread| thread.join().unwrap())
    });
    opened[0].tokenizer().save(shared.path("tokenizer.json"))?;
    let saved = SubwordTokenizer::load(shared.path("tokenizer.json"))?;
    let reopened = SubwordPairs::builder().tokenizer(&saved).open(files)?;

    for pairs in &opened {
        assert_eq!(pairs.tokenizer().as_json(), saved.as_json());
        assert_eq!(pairs.examples().fingerprint(), reopened.examples().fingerprint());
    }
    // One scan for the vocabulary and one for the ids, which the saved tokenizer reused.
    assert_eq!(fs::read_dir(shared.path("cache")).unwrap().count(), 2);
    Ok(())
}

#[test]
fn long_pairs_are_dropped_or_get_a_batch_to_themselves() -> Result<()> {
    let (tokenizer, long) = (learnt(), "box ".repeat(9));
    let lines = format!("box\tes\n{long}\tes\nbox\t{long}\nbox\tes");
    let reader = SubwordPairs::builder().tokenizer(&tokenizer);
    let all = reader.clone().max_length(9).open(text(&lines))?;
    let short = reader.clone().max_length(8).open(text(&lines))?;
    let batches = epoch(&all.examples(), &Batching::tokens(6), 0);
    let mut sizes = Vec::from_iter(batches.iter().map(|batch| (batch.len(), batch.tokens())));
    sizes.sort();

    assert_eq!(sizes, [(1, 10), (1, 10), (2, 4)]);
    assert_eq!((short.examples().len(), short.too_long()), (Some(2), 2));
    assert_warns(short.warnings(), "over 8 subwords long; dropped: 2");
    assert_fails(reader.max_length(1).open(text("a box\tcaja")), &["every pair is longer"]);
    Ok(())
}

#[test]
fn parallel_files_stay_aligned_and_bad_ones_are_refused() -> Result<()> {
    let (folder, reader) = (Folder::new(), SubwordPairs::builder());
    let sources = folder.file("sources", "a\n\nc\nd\n");
    let pairs = reader.open_parallel(sources.clone(), folder.file("targets", "w\nx\n\nz\n\n"))?;
    let expected = [(pairs.tokenizer().encode("a")?, "w"), (pairs.tokenizer().encode("d")?, "z")];

    assert_eq!(
        pairs.references(&pairs.examples(), 9)?,
        expected.map(|(ids, text)| (ids, text.into()))
    );
    assert_warns(pairs.warnings(), "one side blank; dropped: 2");
    assert_fails(reader.open_parallel(sources, folder.file("short", "w\n")), &["line 3", "short"]);
    assert_fails(reader.open(text("\n\n")), &["no rows"]);
    assert_fails(reader.clone().skip_bad_rows(true).open(text("a")), &["every row is bad"]);
    assert_fails(reader.vocabulary_limit(259).open(text(PAIRS)), &["259", "from 260"]);
    for (name, content) in [("list", "[]"), ("words", "a\nb"), ("other", r#"{"model": 1}"#)] {
        fs::write(folder.path(name), content).unwrap();
        assert_fails(SubwordTokenizer::load(folder.path(name)), &[name, "tokenizer"]);
    }
    Ok(())
}

#[test]
fn references_are_those_of_the_part_held_out() -> Result<()> {
    let pairs = SubwordPairs::open(text(PAIRS))?;
    let (_, held_out) = pairs.examples().split(0.02);
    let batch = whole(&held_out);
    let expected = sequences(&batch.targets()[0]).into_iter().step_by(3);
    let expected = expected.map(|ids| pairs.tokenizer().decode(ids)).collect::<Result<Vec<_>>>()?;
    let found = pairs.references(&held_out, 10)?.into_iter().map(|(_, translation)| translation);

    assert_eq!(Vec::from_iter(found), expected);
    assert_fails(pairs.references(&numbered(3), 10), &["not of these pairs"]);
    Ok(())
}

#[test]
fn lines_to_translate_keep_their_order_and_blanks() -> Result<()> {
    let (tokenizer, mut lengths) = (learnt(), Vec::new());
    let mut read = |content: &str, max_length| {
        tokenizer.encode_lines(&text(content), max_length, |ids| {
            lengths.push(ids.len());
            Ok::<_, DataError>(())
        })
    };
    read("My box\r\n\r\n box \r\n", 2)?;

    assert_fails(read("\nMy box", 1), &["line 2 has 2 subwords", "limit is 1"]);
    assert_eq!(lengths, [2, 0, 1, 0]);
    Ok(())
}
