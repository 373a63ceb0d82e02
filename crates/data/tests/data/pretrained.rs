//! The tokenizer of a language model, beside `transformers` and the `tokenizers` library.

use std::fs;

use serde_json::{Value, json};
use tealight_data::{ChatFormat, Message, PretrainedTokenizer, Result, SlidingWindows};

use crate::chat_support::{BOS, END, EOS, START, TOKENIZERS, expected, fixture, source};
use crate::support::{Folder, assert_fails};

/// A folder with the `bytes` tokenizer and these other files.
fn folder_with(files: &[(&str, Value)]) -> Folder {
    let folder = Folder::new();
    fs::copy(fixture("bytes/tokenizer.json"), folder.path("tokenizer.json")).unwrap();
    for (name, content) in files {
        let text = content.as_str().map_or_else(|| content.to_string(), String::from);
        fs::write(folder.path(name), text).unwrap();
    }
    folder
}

#[test]
fn ids_offsets_and_text_are_those_of_transformers() -> Result<()> {
    for name in TOKENIZERS {
        let tokenizer = PretrainedTokenizer::load(fixture(name))?;
        for case in expected()["texts"][name].as_array().unwrap() {
            let tokens = tokenizer.tokenize(case["text"].as_str().unwrap())?;
            let offsets =
                Value::from_iter(tokens.offsets().map(|bytes| vec![bytes.start, bytes.end]));
            assert_eq!(
                (&json!(tokens.ids()), &offsets),
                (&case["ids"], &case["offsets"]),
                "{name}"
            );
            assert_eq!(tokenizer.decode(tokens.ids())?, case["decoded"]);
        }
    }
    Ok(())
}

#[test]
fn a_long_text_has_the_ids_that_the_library_gives_it_whole() -> Result<()> {
    let texts = ["the wax  melts.\n\n<|end|>the ", "蜡烛🕯the", "thecandle", " "];
    for (name, text) in TOKENIZERS.into_iter().flat_map(|name| texts.map(|text| (name, text))) {
        let text = text.repeat(13_000 / text.len());
        let library =
            tokenizers::Tokenizer::from_file(fixture(name).join("tokenizer.json")).unwrap();
        let whole = library.encode(&*text, false).unwrap();
        let tokens = PretrainedTokenizer::load(fixture(name))?.tokenize(&text)?;
        assert!(
            tokens.ids() == whole.get_ids(),
            "{name}: {}",
            &text[..text.floor_char_boundary(30)]
        );
        assert!(tokens.offsets().eq(whole.get_offsets().iter().map(|&(start, end)| start..end)));
    }
    Ok(())
}

#[test]
fn every_kind_of_model_is_read_as_the_library_reads_it_even_if_unnamed() -> Result<()> {
    let ids = json!({"?": 0, "a": 1, "b": 2, "ab": 3, "##b": 4, "b.": 5});
    let scores = json!([["?", 0.0], ["a", -1.0], ["b", -1.0], ["ab", -1.5]]);
    let pieces = json!({
        "vocab": ids, "unk_token": "?", "continuing_subword_prefix": "##", "max_input_chars_per_word": 3,
    });
    for (kind, mut model) in [
        ("Unigram", json!({"vocab": scores, "unk_id": 0})),
        ("WordPiece", pieces),
        ("WordLevel", json!({"vocab": ids, "unk_token": "?"})),
        ("BPE", json!({"vocab": ids, "merges": ["a b"], "unk_token": "?", "fuse_unk": true})),
        (
            "BPE",
            json!({"vocab": ids, "merges": [], "ignore_merges": true, "end_of_word_suffix": "."}),
        ),
    ] {
        let file = |model: &Value| json!({"model": model, "pre_tokenizer": {"type": "Whitespace"}});
        let unnamed = file(&model);
        model["type"] = kind.into();
        let library = tokenizers::Tokenizer::from_bytes(file(&model).to_string()).unwrap();
        let text = "ab abb bab abbb xxa";
        for file in [file(&model), unnamed] {
            let tokenizer =
                PretrainedTokenizer::load(folder_with(&[("tokenizer.json", file)]).path(""))?;
            assert_eq!(
                tokenizer.tokenize(text)?.ids(),
                library.encode(text, false).unwrap().get_ids()
            );
        }
    }
    Ok(())
}

#[test]
fn a_stream_gives_the_whole_text_and_never_half_a_character() -> Result<()> {
    for name in TOKENIZERS {
        let tokenizer = PretrainedTokenizer::load(fixture(name))?;
        let ids = tokenizer.tokenize("the 蜡烛🕯 wax<|end|> the  wick")?.ids().to_vec();
        let mut stream = tokenizer.decode_stream();
        let pieces = ids.iter().map(|&id| stream.push(id)).collect::<Result<Vec<_>>>()?;
        assert_eq!(pieces.concat() + &stream.finish()?, "the 蜡烛🕯 wax the  wick");
        assert!(pieces.contains(&"蜡".into()) && pieces.contains(&"🕯".into()), "{pieces:?}");

        let half = tokenizer.tokenize("<s>蜡")?.ids()[1];
        assert_eq!(
            [stream.push(half)?, stream.push(1 << 20)?, stream.finish()?],
            ["", "", "\u{fffd}"]
        );
    }
    Ok(())
}

#[test]
fn special_tokens_are_found_in_each_of_their_spellings() -> Result<()> {
    let (settings, map) = ("tokenizer_config.json", "special_tokens_map.json");
    let object = json!({"eos_token": {"content": "<|end|>", "lstrip": false}});
    let older = json!({"eos_token": "</s>", "pad_token": null, "add_bos_token": true});
    let newer = json!({"eos_token": "<|end|>", "added_tokens_decoder": {}});
    for files in [
        vec![(settings, object.clone())],
        vec![(map, object.clone())],
        vec![(settings, older.clone()), (map, object)],
        vec![(settings, newer), (map, older)],
    ] {
        let (folder, copy) = (folder_with(&files), Folder::new());
        PretrainedTokenizer::load(folder.path(""))?.save(copy.path(""))?;
        let tokenizer = PretrainedTokenizer::load(copy.path(""))?;
        assert_eq!((tokenizer.eos_id(), tokenizer.pad_id()), (Some(END), None), "{files:?}");
    }
    for others in [
        json!({"additional_special_tokens": ["ax"]}),
        json!({"extra_special_tokens": {"wax_token": "ax"}}),
    ] {
        let tokenizer = PretrainedTokenizer::load(folder_with(&[(settings, others)]).path(""))?;
        assert_eq!(tokenizer.decode(tokenizer.tokenize("waxy")?.ids())?, "wy");
    }
    Ok(())
}

#[test]
fn the_template_is_read_from_its_file_or_its_key_and_is_saved() -> Result<()> {
    let key = |template: Value| ("tokenizer_config.json", json!({"chat_template": template}));
    let file = ("chat_template.jinja", json!("file"));
    let list =
        json!([{"name": "rag", "template": "other"}, {"name": "default", "template": "key"}]);
    for (files, found) in [
        (vec![file.clone()], Some("file")),
        (vec![key(json!("key"))], Some("key")),
        (vec![key(json!("key")), file], Some("file")),
        (vec![key(list)], Some("key")),
        (vec![key(Value::Null)], None),
    ] {
        let (folder, copy) = (folder_with(&files), Folder::new());
        let tokenizer = PretrainedTokenizer::load(folder.path(""))?;
        tokenizer.save(copy.path(""))?;
        for tokenizer in [tokenizer, PretrainedTokenizer::load(copy.path(""))?] {
            assert_eq!(tokenizer.chat_template().map(|it| it.source()), found);
        }
        assert_eq!(fs::read_to_string(copy.path("chat_template.jinja")).ok().as_deref(), found);
    }
    Ok(())
}

#[test]
fn generation_stops_at_the_end_of_a_turn_and_at_each_listed_id() -> Result<()> {
    let folder = folder_with(&[
        ("chat_template.jinja", source("turns").into()),
        ("tokenizer_config.json", json!({"bos_token": "<s>", "eos_token": "</s>"})),
        ("generation_config.json", json!({"eos_token_id": [EOS, 40, 1 << 20]})),
        ("config.json", json!({"eos_token_id": 41})),
    ]);
    let format = ChatFormat::load(folder.path(""))?;
    assert_eq!(format.stop_ids()?, [END, EOS, 40, 41]);
    assert_eq!(format.template_ids()?, [BOS, START, END]);
    assert_eq!(format.template(None).stop_ids()?, [EOS, 40, 41]);
    Ok(())
}

#[test]
fn a_tokenizer_without_a_leading_token_serves_chats_but_not_questions() -> Result<()> {
    let mut file: Value =
        serde_json::from_slice(&fs::read(fixture("bytes/tokenizer.json")).unwrap()).unwrap();
    file["post_processor"] = Value::Null;
    file["truncation"] = json!({"max_length": 2, "strategy": "LongestFirst", "stride": 0});
    let format = ChatFormat::load(folder_with(&[("tokenizer.json", file)]).path(""))?;
    let tokenizer = format.tokenizer();

    let prompt = format.prompt(&[Message::user("a b c d")])?;
    assert_eq!(tokenizer.decode_with_special_tokens(&prompt)?, "a b c d");
    assert_fails(SlidingWindows::new(tokenizer, 32, 4), &["[CLS]"]);
    Ok(())
}

#[test]
fn a_file_that_changed_since_loading_is_not_saved_as_the_tokenizer() -> Result<()> {
    let (folder, copy) = (folder_with(&[]), Folder::new());
    let tokenizer = PretrainedTokenizer::load(folder.path(""))?;
    fs::write(folder.path("tokenizer.json"), "{}").unwrap();
    assert_fails(tokenizer.save(copy.path("")), &["tokenizer.json", "changed"]);
    assert!(!copy.path("tokenizer.json").exists());
    Ok(())
}
