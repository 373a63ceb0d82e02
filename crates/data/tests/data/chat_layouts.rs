//! The files and layouts that chats come in, and rows that cannot be used.

use tealight_data::{Chats, Files, Message, Prompts, Result};

use crate::chat_support::{chat, examples, trained, turns};
use crate::support::{Folder, assert_fails, gzip, text, utf16};

const QUESTION: &str = "Name a wax,\n\nnot \"soy\"";
const ANSWER: &str = " 42";
/// One chat in each layout. `Q` and `A` stand for the question and the answer.
const LAYOUTS: [&str; 8] = [
    r#"{"id": 1, "messages": [{"role": "user", "content": Q, "name": null}, {"role": "assistant", "content": A, "tool_calls": []}], "text": "x"}"#,
    r#"{"messages": [{"role": "User", "content": [{"type": "text", "text": Q}]}, {"role": "assistant", "content": [{"text": " 4"}, {"text": "2"}]}]}"#,
    r#"{"conversations": [{"from": "human", "value": Q}, {"from": "gpt", "value": A}], "system": "", "tools": "[]"}"#,
    r#"{"instruction": Q, "input": "", "output": A, "text": "x"}"#,
    r#"{"instruction": "Name a wax,", "input": "not \"soy\"", "output": A}"#,
    r#"{"instruction": "Name a wax,", "context": "not \"soy\"", "response": A}"#,
    r#"{"Prompt": Q, "Completion": A}"#,
    r#"{"prompt": [{"role": "user", "content": Q}], "completion": [{"role": "assistant", "content": A}]}"#,
];
/// Two rows of `messages` with the question and the answer, written by `pyarrow`.
const PARQUET: &[u8] = include_bytes!("chats.parquet");

#[track_caller]
fn assert_is_the_chat_twice(files: Files) {
    let (format, rows) = (turns(), chat(&[QUESTION, ANSWER]).repeat(2));
    let expected = examples(&Chats::open(text(&rows), &format).unwrap());
    assert_eq!(examples(&Chats::open(files.clone(), &format).unwrap()), expected);
    let prompts: Result<Vec<_>> = Prompts::open(files, &format).unwrap().iter().collect();
    assert_eq!(prompts.unwrap(), vec![format.prompt(&[Message::user(QUESTION)]).unwrap(); 2]);
}

#[test]
fn every_layout_of_json_gives_the_same_examples() {
    let folder = Folder::new();
    for layout in LAYOUTS {
        let row = layout
            .replace(": Q", &format!(": {QUESTION:?}"))
            .replace(": A", &format!(": {ANSWER:?}"));
        let spread = row.replacen('{', "{\n", 1);
        assert_is_the_chat_twice(text(&format!("{row}\r\n\r\n{row}")));
        assert_is_the_chat_twice(text(&format!("{spread}\n{spread}")));
        assert_is_the_chat_twice(
            folder.file("rows.gz", gzip(format!("\u{feff}[\n{spread},{row}]"))),
        );
    }
}

#[test]
fn tables_give_the_same_examples() {
    let (folder, question) = (Folder::new(), format!("\"{}\"", QUESTION.replace('"', "\"\"")));
    let messages = chat(&[QUESTION, ANSWER])
        .replace("{\"messages\":", "")
        .replace("]}\n", "]")
        .replace('"', "\"\"");
    for (name, header, row) in [
        ("a.csv", "prompt,completion\n", format!("{question}, 42\n")),
        ("b.CSV", "Candles;;\r\n\"Output\";Instruction;\r\n", format!(" 42;{question};\r\n;;\r\n")),
        ("c.txt", "\tprompt\tcompletion\n", format!("7\t{question}\t 42\n\tprompt\tcompletion\n")),
        ("spaced.csv", "completion, prompt\n", format!(" 42, {question}\n")),
        ("d.csv", "messages\n", format!("\"{messages}\"\n")),
    ] {
        assert_is_the_chat_twice(folder.file(name, format!("{header}{row}{row}")));
        assert_is_the_chat_twice(
            folder.file(name, utf16(&format!("\u{feff}{header}{row}{row}"), u16::to_le_bytes)),
        );
    }
    let quotation = folder.file("e.tsv", "prompt\tcompletion\na\t\"Yes\", she said\n");
    assert_eq!(trained(quotation, &turns()), ["\"Yes\", she said<|end|>"]);
}

#[test]
fn parquet_gives_the_same_examples_or_names_its_feature() {
    let folder = Folder::new();
    let files = folder.file("train", PARQUET);
    if cfg!(feature = "parquet") {
        assert_is_the_chat_twice(files);
    } else {
        assert_fails(Chats::open(files, &turns()), &["--features parquet"]);
    }
}

#[test]
fn a_system_prompt_is_added_only_where_a_row_has_none() -> Result<()> {
    let rows = r#"{"instruction": "a", "output": "b"}
                  {"instruction": "a", "output": "b", "system": "Own"}"#;
    let format = turns().system("Given");
    let texts = examples(&Chats::open(text(rows), &format)?)
        .into_iter()
        .map(|(ids, _)| format.tokenizer().decode(&ids));
    let expected =
        ["Given", "Own"].map(|system| format!("system\n{system}\nuser\na\nassistant\nb"));
    assert_eq!(texts.collect::<Result<Vec<_>>>()?, expected);
    Ok(())
}

#[test]
fn a_greeting_a_weightless_answer_and_one_in_the_prompt_are_not_trained() {
    let (user, old) =
        (r#"{"role": "user", "content": "a"}"#, r#"{"role": "assistant", "content": "old"}"#);
    let (weightless, new) = (old.replace('}', r#", "weight": 0}"#), old.replace("\"old\"", "7"));
    for row in [
        format!(r#"{{"messages": [{old}, {user}, {new}]}}"#),
        format!(r#"{{"messages": [{user}, {weightless}, {user}, {new}]}}"#),
        format!(r#"{{"prompt": [{user}, {old}, {user}], "completion": [{new}]}}"#),
    ] {
        assert_eq!(trained(text(&row), &turns()), ["7<|end|>"]);
    }
    let history = r#"{"history": [["a", "b"]], "instruction": "c", "output": "d"}"#;
    assert_eq!(trained(text(history), &turns()), ["b<|end|>", "d<|end|>"]);
}

#[test]
fn a_bad_row_is_named_or_skipped() -> Result<()> {
    let (format, good) = (turns(), chat(&["a", "b"]));
    let picture = r#"[{"type": "image_url", "image_url": "a.png"}]"#;
    for (row, phrase) in [
        (good.replace("assistant", "narrator"), "role \"narrator\""),
        (good.replace("\"role\"", "\"who\""), "no `role`"),
        (good.replace("\"a\"", picture), "image_url"),
        (good.replace("\"b\"", "null"), "message 2, there is no `content`"),
        (chat(&["a"]), "no answer"),
        (chat(&["a", " "]), "empty answer"),
        (chat(&["a\u{fdd0}", "b"]), "U+FDD0"),
        (good.replace("]}", "]"), "not valid JSON"),
        (good.replace("]}", r#"], "chosen": "b", "rejected": "c"}"#), "preference"),
        (r#"{"chosen": "b", "rejected": "c"}"#.into(), "preference"),
        (r#"{"prompt": "a", "completion": "b"}"#.into(), "line 1 has `messages`"),
        (r#"{"question": "a", "answer": "b"}"#.into(), "\"question\", \"answer\""),
        (r#"{"messages": "[{'role': 'user'}]"}"#.into(), "not a list in JSON"),
        ("7".into(), "a number"),
    ] {
        let file = text(&format!("{good}\n{}\n{good}", row.trim()));
        assert_fails(Chats::open(file.clone(), &format), &["<text>, line 3", phrase]);
        let chats = Chats::builder().skip_bad_rows(true).open(file, &format)?;
        assert_eq!((chats.len(), chats.skipped_rows()), (2, 1));
    }
    Ok(())
}

#[test]
fn a_damaged_file_is_refused_with_its_line() {
    let (folder, good) = (Folder::new(), chat(&["a", "b"]));
    for (name, content, phrases) in [
        ("a.json", format!("[{good},\n{}]", chat(&["a"])), ["a.json, line 3", "no answer"]),
        ("b.json", format!("[{good},{good}"), ["b.json", "cut short"]),
        ("c.json", format!("[{{\"text\": \"{}", "a ".repeat(3 << 20)), ["c.json", "limit"]),
        ("d.jsonl", "prompt: a\n".into(), ["d.jsonl, line 1", "not valid JSON"]),
        (
            "e.csv",
            "question,answer\na,b\n".into(),
            ["question,answer", "`prompt` and `completion`"],
        ),
        ("f.csv", "prompt,completion\na,b\nc,d,e\n".into(), ["line 3", "3 cells"]),
        ("g.csv", "prompt,completion\n\"a,b\n\"c\",d\n".into(), ["line 2", "quotation mark"]),
        ("h.csv", "prompt,reply\na,b\n".into(), ["no answer", "\"reply\""]),
        ("i.csv", "prompt,completion,label\na,b,False\n".into(), ["line 2", "preference"]),
        ("k.csv", "prompt,completion\r\"a\nb\",c\r".into(), ["k.csv", "end in CR"]),
        ("j.txt", " \n\n".into(), ["j.txt", "no rows"]),
    ] {
        assert_fails(Chats::open(folder.file(name, content), &turns()), &phrases);
    }
}

#[test]
fn each_line_of_plain_text_is_a_prompt() -> Result<()> {
    let (format, file) = (turns(), text("[Wax]?\r\n\r\nWick?\n"));
    let prompts = Prompts::open(file.clone(), &format)?;
    assert_eq!((prompts.len(), prompts.get(2)?), (3, format.prompt(&[Message::user("Wick?")])?));
    assert!(prompts.get(1)?.is_empty());
    let texts = Prompts::builder().continuation(true).open(file, &format)?;
    assert_eq!(texts.get(0)?, format.continuation("[Wax]?")?);
    assert_fails(texts.get(3), &["no prompt 3"]);
    assert_fails(Prompts::open(text(r#"{"messages": []}"#), &format), &["line 1", "no message"]);
    Ok(())
}

#[test]
fn no_part_of_a_row_is_dropped_in_silence() -> Result<()> {
    let (format, good) = (turns(), chat(&["a", "b"]));
    let answer_with = |field: &str| good.replace("\"b\"", &format!("\"b\", {field}"));
    for (row, phrase) in [
        (r#"{"prompt": "a", "input": "x", "completion": "b"}"#.into(), "`input` beside `prompt`"),
        (
            r#"{"instruction": "a", "input": "x", "context": "y", "output": "b"}"#.into(),
            "both `input`",
        ),
        (r#"{"instruction": "a", "output": "b", "response": "c"}"#.into(), "both `output`"),
        (r#"{"text": "a", "response": "b"}"#.into(), "`response` beside `text`"),
        (good.replace("]}", r#"], "history": [["x", "y"]]}"#), "`history`"),
        (answer_with(r#""function_call": {"name": "w"}"#), "`function_call`"),
        (answer_with(r#""reasoning_content": "why""#), "`reasoning_content`"),
        (good.replace('"', "'"), "Python"),
    ] {
        assert_fails(Chats::open(text(&row), &format), &[phrase]);
    }
    let history = r#"{"history": [["a", "b"]], "prompt": "c d", "input": "d", "response": "e"}"#;
    assert_eq!(trained(text(history), &format), ["b<|end|>", "e<|end|>"]);
    let row = answer_with(r#""mood": "calm""#).replace("]}", r#"], "id": 7}"#);
    assert!(Chats::open(text(&row), &format)?.summary()?.ends_with(r#"ignored: "id", "mood""#));
    Ok(())
}

#[test]
fn a_message_far_past_the_limit_is_left_out_before_it_is_rendered() -> Result<()> {
    // Rendering would refuse this character.
    let long = format!("{}\u{fdd0}", "wax ".repeat(20_000));
    let rows = [chat(&[&long, "a"]), chat(&["b", "c", &long, "d"]), chat(&["e", &long])].concat();
    let chats = Chats::builder().max_length(99).open(text(&rows), &turns())?;
    assert_eq!((chats.len(), chats.too_long()), (1, 2));
    Ok(())
}
