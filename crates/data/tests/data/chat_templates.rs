//! Chat templates, beside `transformers`, and those that go wrong.

use serde_json::json;
use tealight_data::{ChatDate, ChatFormat, ChatTemplate, Chats, Message, Prompts, Result};

use crate::chat_support::{
    BOS, TOKENIZERS, answers, chat, expected, fixture, source, trained, turns, with_source,
    without_template,
};
use crate::support::{Folder, assert_fails, text};

#[test]
fn each_answer_follows_the_prompt_that_transformers_renders() -> Result<()> {
    for (name, case) in TOKENIZERS.into_iter().flat_map(|name| {
        expected()["chats"].as_array().unwrap().clone().into_iter().map(move |case| (name, case))
    }) {
        let template = case["template"].as_str().unwrap();
        let format = with_source(name, &source(template)).date("2026-03-07".parse()?);
        let (tokenizer, row) = (format.tokenizer(), text(case["row"].as_str().unwrap()));
        let found = answers(&Chats::open(row.clone(), &format)?);
        let expected: Vec<[String; 2]> = serde_json::from_value(case["answers"].clone()).unwrap();

        assert_eq!(found.len(), expected.len());
        for ((prompt, answer), [before, whole]) in found.iter().zip(&expected) {
            assert_eq!(&tokenizer.decode_with_special_tokens(prompt)?, before);
            assert_eq!(prompt, tokenizer.tokenize(before)?.ids());
            // The template with brackets drops the system prompt once there is an answer.
            let both = tokenizer.decode_with_special_tokens(&[&prompt[..], answer].concat())?;
            assert_eq!(both.replace("Be brief | ", ""), whole.trim_end());
            assert_eq!(answer.last(), format.stop_ids()?.first());
        }
        assert_eq!(Prompts::open(row, &format)?.get(0)?, found[found.len() - 1].0);
    }
    Ok(())
}

#[test]
fn there_is_one_bos_in_training_and_in_generation() -> Result<()> {
    let (format, plain) = (turns(), without_template("bytes"));
    let prompt = format.prompt(&[Message::user("Wax?")])?;
    assert_eq!(prompt, answers(&Chats::open(text(&chat(&["Wax?", "Soy"])), &format)?)[0].0);
    for ids in [prompt, plain.continuation("Wax")?, plain.continuation("<s>Wax")?] {
        assert_eq!((ids[0], ids.iter().filter(|&&id| id == BOS).count()), (BOS, 1));
    }
    Ok(())
}

#[test]
fn the_date_is_the_one_that_was_stored() -> Result<()> {
    let stored = serde_json::to_string(&"2031-12-09".parse::<ChatDate>()?).unwrap();
    let format =
        with_source("bytes", &source("tools")).date(serde_json::from_str(&stored).unwrap());
    let prompt = format.tokenizer().decode(&format.prompt(&[Message::user("When?")])?)?;
    assert!(prompt.starts_with("It is 09 Dec 2031, Tuesday."), "{prompt}");
    assert_fails("9 Dec".parse::<ChatDate>(), &["9 Dec", "2025-01-31"]);
    Ok(())
}

#[test]
fn rows_with_tools_take_the_template_of_that_name() -> Result<()> {
    let folder = Folder::new();
    let named = |name, template| json!({"name": name, "template": source(template)});
    let settings =
        json!({"chat_template": [named("default", "turns"), named("tool_use", "tools")]});
    std::fs::copy(fixture("bytes/tokenizer.json"), folder.path("tokenizer.json")).unwrap();
    std::fs::write(folder.path("tokenizer_config.json"), settings.to_string()).unwrap();
    let format = ChatFormat::load(folder.path(""))?;

    let rows = r#"{"prompt": "a", "tools": []}
                  {"prompt": "a", "tools": [{"function": {}}]}"#;
    let prompts = Prompts::open(text(rows), &format)?;
    assert!(format.tokenizer().decode(&prompts.get(0)?)?.starts_with("user"));
    assert!(format.tokenizer().decode(&prompts.get(1)?)?.starts_with("It is"));
    Ok(())
}

#[test]
fn a_template_that_fails_or_never_ends_is_an_error_that_skipping_does_not_hide() {
    assert_fails(ChatTemplate::new("\n{% for %}"), &["chat template", "line 2"]);
    for (source, phrase) in [
        ("{{ messages[0].wax.wick }}", "line 1"),
        ("{{ raise_exception('No chats') }}", "No chats"),
        ("{{ strftime_now('%Q') }}", "%Q"),
        (
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "never ends",
        ),
        (
            "{% set it = namespace(a='a') %}{% for _ in range(99) %}{% set it.a = it.a ~ it.a %}{% endfor %}",
            "never ends",
        ),
        ("{{ 'a' * 90000000 }}", "never ends"),
        ("{{ ([['a' * 99999] * 999] * 999) | tojson }}", "never ends"),
        ("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}", "recursion"),
        ("{% include 'tokenizer.json' %}", "tokenizer.json"),
        ("Hello", "leaves the answers out"),
    ] {
        let (format, reader) = (with_source("bytes", source), Chats::builder().skip_bad_rows(true));
        assert_fails(reader.open(text(&chat(&["a", "b"])), &format), &["chat template", phrase]);
    }
}

#[test]
fn what_a_template_refuses_or_would_lose_is_a_bad_row() {
    let only_two =
        "{% for it in messages if it.role != 'system' %}{{ it.content }}<|end|>{% endfor %}";
    let twice = r#"{"messages": [{"role": "user", "content": "a"}, {"role": "user", "content": "b"}, {"role": "assistant", "content": "c"}]}"#;
    for (source, row, phrase) in [
        (&*source("brackets"), twice, "must take turns"),
        (
            only_two,
            r#"{"system": "Be brief", "prompt": "a", "completion": "b"}"#,
            "leaves out the system",
        ),
        (only_two, r#"{"tools": [{}], "prompt": "a", "completion": "b"}"#, "no place for `tools`"),
    ] {
        assert_fails(Chats::open(text(row), &with_source("bytes", source)), &["line 1", phrase]);
    }
}

#[test]
fn an_answer_goes_on_from_a_prompt_that_opens_its_reasoning() {
    let source = "{% for it in messages %}<|start|>{{ it.content.split('</think>')[-1] }}<|end|>{% endfor %}\
                  {{ '<|start|><think>\n' if add_generation_prompt }}";
    let format = with_source("bytes", source);
    assert_eq!(trained(text(&chat(&["a", "<think>\nb</think>c"])), &format), ["b</think>c<|end|>"]);
    assert_fails(Chats::open(text(&chat(&["a", "c"])), &format), &["line 1", "<think>"]);
}

#[test]
fn eos_ends_an_answer_that_the_template_does_not_end() -> Result<()> {
    let source = "{% for it in messages %}{{ it.role }}: {{ it.content }}\n\n{% endfor %}\
                  {{ 'assistant:' if add_generation_prompt }}";
    for name in TOKENIZERS {
        let rows = text(&chat(&["a", "the wax", "c", "d"]));
        assert_eq!(trained(rows, &with_source(name, source)), [" the wax</s>", " d</s>"]);
    }
    Ok(())
}

#[test]
fn a_model_without_a_template_takes_only_text_to_continue() {
    let format = without_template("bytes");
    let advice = ["the model has none", "instruct", "chat_template.jinja"];
    assert_fails(
        Chats::builder().skip_bad_rows(true).open(text(&chat(&["a", "b"])), &format),
        &advice,
    );
    assert_fails(format.system("Be brief").prompt(&[Message::user("a")]), &advice);
}
