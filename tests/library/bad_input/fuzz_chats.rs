//! Fuzzes the reader of chats, chat templates, and a language model's tokenizer.

use std::fs;
use std::path::Path;

use tealight::IGNORED_LABEL;
use tealight::data::{ChatFormat, ChatTemplate, Chats, PretrainedTokenizer, Prompts};
use tealight::prelude::*;

use super::fuzzer::fuzz;
use super::{capped, fixture, whole};

const MESSAGES: &str = r#"{"messages": [{"role": "user", "content": "Wax? <|end|>"}, {"role": "assistant", "content": [{"text": "Soy"}]}]}
{"messages": [{"role": "user", "content": "é"}, {"role": "assistant", "content": "蜡", "weight": 1}]}"#;
const ALPACA: &str = r#"[{"instruction": "Light", "input": "it", "output": "Lit", "system": "Hi"},
 {"instruction": "a", "history": [["b", "c"]], "output": 7}]"#;
const MAX_LENGTH: usize = 96;

fn tokenizer() -> Result<PretrainedTokenizer> {
    Ok(PretrainedTokenizer::load(fixture("../chats/pieces"))?)
}

fn template(name: &str) -> Result<String> {
    Ok(fs::read_to_string(fixture(&format!("../chats/templates/{name}.jinja")))?)
}

/// Every example fits, has a target, and each target is the next input.
fn check(files: impl Into<Files>, format: &ChatFormat) -> Result<Chats> {
    let chats = Chats::builder().max_length(MAX_LENGTH).open(files, format)?;
    let batch = whole(&chats.examples());
    for index in 0..batch.len() {
        let one = batch.slice(index..index + 1);
        let [ids, targets] = [&one.inputs()[0], &one.targets()[0]].map(|it| it.as_ids().unwrap());
        assert!(ids.len() <= MAX_LENGTH && ids.len() == targets.len());
        assert!(targets.iter().zip(&ids[1..]).all(|(it, next)| it == next || *it == IGNORED_LABEL));
        assert_ne!(targets[targets.len() - 1], IGNORED_LABEL);
    }
    assert!(!chats.first_example().unwrap().contains(['\x1b', '\r', '\0']));
    Ok(chats)
}

#[test]
fn chats() -> Result<()> {
    capped(|| {
        let format =
            ChatFormat::new(&tokenizer()?).template(ChatTemplate::new(template("turns")?)?);
        let read = |path: &Path| {
            // Whatever a message spells, each turn that starts also ends, but for the answer's.
            for reference in check(path, &format)?.references(9).unwrap() {
                let count = |token| {
                    let id = format.tokenizer().token_to_id(token);
                    reference.prompt.iter().filter(|&&found| Some(found) == id).count()
                };
                assert_eq!(count("<|start|>"), count("<|end|>") + 1);
            }
            Prompts::open(path, &format)?.iter().for_each(|prompt| drop(prompt.unwrap()));
            Ok(())
        };
        fuzz("chats", &[MESSAGES, ALPACA, "The wax\n\nmelts. 蜡烛</s>"], read);
        fuzz(
            "chats.csv",
            &["prompt,completion\n\"a,\n\"\"b\",c\nd, e\n", "text\tid\nwax\t1\n"],
            read,
        );
        Ok(())
    })
}

#[test]
fn chat_templates() -> Result<()> {
    capped(|| {
        let seeds = [template("thinking")?, template("tools")?, template("brackets")?];
        let format = ChatFormat::new(&tokenizer()?);
        fuzz("template.jinja", &seeds, |path| {
            let format = format.clone().template(ChatTemplate::new(fs::read_to_string(path)?)?);
            check(Files::from_text(MESSAGES), &format).map(drop)
        });
        Ok(())
    })
}

#[test]
fn tokenizers_of_language_models() -> Result<()> {
    capped(|| {
        let seeds =
            ["bytes", "pieces"].map(|name| fixture(&format!("../chats/{name}/tokenizer.json")));
        fuzz("model/tokenizer.json", &seeds.map(|path| fs::read(path).unwrap()), |path| {
            let tokenizer = PretrainedTokenizer::load(path.parent().unwrap())?;
            let tokens = tokenizer.tokenize("<s>The wax melts 蜡")?;
            assert!(tokens.ids().iter().all(|&id| (id as usize) < tokenizer.vocabulary_size()));
            let mut stream = tokenizer.decode_stream();
            Ok(tokens.ids().iter().try_for_each(|&id| stream.push(id).map(drop))?)
        });
        Ok(())
    })
}
