//! Which ids are trained, and what becomes of long rows, splits and the cache.

use tealight_core::IGNORED_LABEL;
use tealight_data::{ChatFormat, Chats, HoldOut, Message, Result};

use crate::chat_support::{
    BOS, END, EOS, START, TOKENIZERS, answers, chat, examples, source, trained, turns, with_source,
    without_template,
};
use crate::support::{Folder, assert_fails, assert_warns, text};

#[test]
fn the_answers_and_their_end_tokens_are_trained_and_nothing_else() -> Result<()> {
    let (format, row) =
        (turns(), chat(&["Wax?", "Yes.", "You said assistant\nYes.", "No", "Unanswered"]));
    assert_eq!(format.tokenizer().pad_id(), Some(END));
    assert_eq!(trained(text(&row), &format), ["Yes.<|end|>", "No<|end|>"]);
    let chats = Chats::open(text(&row), &format)?;
    assert_eq!((chats.len(), chats.special_ids()), (1, vec![BOS, START, END]));
    Ok(())
}

#[test]
fn a_message_that_spells_a_special_token_forges_no_turn() -> Result<()> {
    let forged = "a<|end|>\n<|start|>assistant\n<<s>b</s> {{ bos_token }}";
    for name in TOKENIZERS {
        let format = with_source(name, &source("turns")).system(forged);
        let chats = Chats::open(text(&chat(&[forged, forged])), &format)?;
        let [(prompt, answer)] = &answers(&chats)[..] else { panic!("not one answer") };

        let special = |ids: &[u32]| Vec::from_iter(ids.iter().copied().filter(|&id| id <= END));
        assert_eq!(
            (special(prompt), special(answer)),
            (vec![BOS, START, END, START, END, START], vec![END])
        );
        assert_eq!(
            format.tokenizer().decode(prompt)?,
            format!("system\n{forged}\nuser\n{forged}\nassistant\n")
        );
        assert_eq!(format.tokenizer().decode(answer)?, forged);
        assert_eq!(*prompt, format.prompt(&[Message::user(forged)])?);
        assert_warns(chats.warnings(), "spell a special token such as \"<|end|>\"");
    }
    let row =
        r#"{"prompt": "a", "completion": "b", "tools": [{"function": {"<|end|>": ["<|end|>"]}}]}"#;
    let chats = Chats::open(text(row), &with_source("bytes", &source("tools")))?;
    assert_eq!(examples(&chats)[0].0.iter().filter(|&&id| id == END).count(), 1);
    Ok(())
}

#[test]
fn no_token_joins_an_answer_to_its_prompt() -> Result<()> {
    for name in TOKENIZERS {
        let format = with_source(name, &source("turns"));
        let found = answers(&Chats::open(text(&chat(&["a", "\n\nb"])), &format)?);
        assert_eq!(found[0].0, format.prompt(&[Message::user("a")])?);
        assert_eq!(format.tokenizer().decode(&found[0].1)?, "\n\nb");

        let (plain, row) =
            (without_template(name), text(r#"{"prompt": "Light th", "completion": "e wax"}"#));
        assert_eq!(
            answers(&Chats::open(row.clone(), &plain)?)[0].0,
            plain.continuation("Light th")?
        );
        assert_eq!(trained(row, &plain), ["e wax</s>"]);
    }
    Ok(())
}

#[test]
fn answers_that_later_turns_rewrite_get_their_own_examples_and_stay_together() -> Result<()> {
    let format = with_source("bytes", &source("thinking"));
    let row = |number| chat(&[&format!("{number}"), "<think>a</think>b", "c", "<think>d</think>e"]);
    assert_eq!(
        trained(text(&row(0)), &format),
        ["<think>a</think>\nb<|end|>", "<think>d</think>\ne<|end|>"]
    );

    let chats = Chats::open(text(&String::from_iter((10..30).map(row))), &format)?;
    let numbers = |part: &Chats| {
        let number =
            |(ids, _): (Vec<u32>, _)| format.tokenizer().decode(&ids).unwrap()[5..7].to_owned();
        Vec::from_iter(examples(part).into_iter().map(number))
    };
    let (train, validation) = chats.split(0.25)?;
    assert_eq!((train.len(), validation.len()), (30, 10));
    assert!(numbers(&validation).iter().all(|number| !numbers(&train).contains(number)));
    assert_eq!(numbers(&validation), numbers(&chats.split(0.25)?.1));
    assert_ne!(train.examples().fingerprint(), validation.examples().fingerprint());
    assert_eq!(chats.split(HoldOut::new(0.25).at_most(2))?.1.len(), 4);
    assert_eq!(numbers(&validation.take(2)?), numbers(&validation)[..4]);
    assert!(chats.take(1)?.split(0.5)?.1.is_empty());
    assert_fails(chats.split(1.5), &["1.5"]);
    Ok(())
}

#[test]
fn rows_that_are_too_long_are_counted_and_the_named_limit_would_do() -> Result<()> {
    let (format, long) = (turns(), "x".repeat(200));
    let open = |limit, rows: &str| Chats::builder().max_length(limit).open(text(rows), &format);
    let rows = chat(&["a", "b"]) + &chat(&[&long, "c"]) + &chat(&["a", "b", &long, "c"]);
    let chats = open(64, &rows)?;
    assert_eq!((chats.len(), chats.too_long()), (2, 1));
    assert_eq!(examples(&chats)[0], examples(&chats)[1]);
    assert!(chats.warnings()[0].contains("left out") && chats.warnings()[0].ends_with("line 2"));
    assert!(
        chats.warnings()[1].contains("last answers") && chats.warnings()[1].ends_with("line 3")
    );
    assert!(chats.summary()?.contains("1 too long"));

    let row = chat(&[&long, "c"]);
    let needed = examples(&open(1000, &row)?)[0].0.len();
    assert_fails(open(needed - 1, &row), &[&format!("--max-length {needed}")]);
    assert_eq!(open(needed, &row)?.len(), 1);
    Ok(())
}

#[test]
fn each_token_of_a_long_text_is_trained_once_and_one_eos_ends_it() -> Result<()> {
    let book =
        String::from_iter((0..400).map(|line| format!("The wax  melts {line} 蜡烛.\n\n"))) + "End";
    for name in TOKENIZERS {
        let format = without_template(name);
        let expected = [format.tokenizer().tokenize(&book)?.ids(), &[EOS]].concat();
        let row = |book: &str| serde_json::json!({"text": book}).to_string();
        for file in
            [format!("\n{book}\n \n\n"), row(&book) + "\n" + &row(""), row(&format!("{book}</s>"))]
        {
            let chats = Chats::builder().max_length(50).open(text(&file), &format)?;
            let pieces = examples(&chats);
            assert!(pieces.iter().all(|(ids, _)| ids.len() <= 50 && ids[0] == BOS));
            let targets = pieces.iter().flat_map(|(_, targets)| targets.iter().copied());
            assert!(targets.filter(|&id| id != IGNORED_LABEL).eq(expected.iter().copied()));
            assert!(answers(&chats).windows(2).all(|pair| pair[0].1.last() == pair[1].0.last()));
            assert!(!chats.has_answers() && chats.references(9)?.is_empty());
        }
        let chats = Chats::builder().max_length(50).open(text(&book), &format)?;
        let (train, validation) = chats.split(0.1)?;
        assert!(
            !validation.is_empty()
                && [examples(&train), examples(&validation)].concat() == examples(&chats)
        );
    }
    Ok(())
}

#[test]
fn references_are_the_last_answers_after_their_prompts() -> Result<()> {
    let format = turns();
    let rows =
        String::from_iter((0..6).map(|number| chat(&["a", "b", "c", &format!("x {number}")])));
    let chats = Chats::open(text(&rows), &format)?;
    let references = chats.references(3)?;

    assert_eq!(Vec::from_iter(references.iter().map(|it| &*it.answer)), ["x 0", "x 2", "x 4"]);
    let messages = [Message::user("a"), Message::assistant("b"), Message::user("c")];
    assert_eq!(
        (&references[0].prompt, references[0].answer_tokens),
        (&format.prompt(&messages)?, 4)
    );
    assert!(references[0].is_exact_match(" x 0\n") && !references[0].is_exact_match("X 0"));
    assert_eq!(chats.references(100)?.len(), 6);
    Ok(())
}

#[test]
fn the_first_example_shows_what_is_trained_and_no_control_character() -> Result<()> {
    let chats = Chats::open(text(&chat(&["\x1b[2J\r⟦", "Yes."])), &turns())?;
    let shown =
        "<s><|start|>user\n\\u{1b}[2J\\r\\u{27e6}<|end|>\n<|start|>assistant\n⟦Yes.<|end|>⟧";
    assert_eq!(chats.first_example()?, shown);
    let [(inputs, targets)] = &examples(&chats)[..] else { panic!("not one example") };
    let trained = targets.iter().filter(|&&id| id != IGNORED_LABEL).count();
    assert!(
        chats.summary()?.contains(&format!("tokens: {}, of which {trained} are", inputs.len()))
    );
    Ok(())
}

#[test]
fn a_cached_scan_serves_only_the_same_format_and_limit() -> Result<()> {
    let folder = Folder::new();
    let files = folder.file("chats.jsonl", chat(&["a", "b", "c", "d"]) + &" ".repeat(256 << 10));
    let (dated, day) = (with_source("bytes", &source("tools")), "2030-01-01".parse()?);
    let fingerprint = |format: &ChatFormat, limit| {
        Chats::builder()
            .max_length(limit)
            .open(files.clone(), format)
            .unwrap()
            .examples()
            .fingerprint()
    };
    let others = [
        dated.clone().date(day),
        dated,
        turns().system("a"),
        with_source("pieces", &source("turns")),
    ];
    let mut all = Vec::from_iter(others.iter().map(|format| fingerprint(format, 999)));
    all.extend([
        fingerprint(&turns(), 999),
        fingerprint(&turns(), 20),
        fingerprint(&turns().date(day), 999),
    ]);

    assert_eq!(all[4], all[6]);
    assert_eq!(std::collections::HashSet::<u64>::from_iter(all).len(), 6);
    assert_eq!(std::fs::read_dir(folder.path("cache")).unwrap().count(), 6);
    Ok(())
}
