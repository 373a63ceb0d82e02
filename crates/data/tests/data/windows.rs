//! A pretrained model's tokenizer, and the windows that it cuts.

use std::fs;

use serde_json::{Value, json};
use tealight_data::{PretrainedTokenizer, Result, SlidingWindows, Squad, Window};

use crate::squad::row;
use crate::support::{Folder, assert_fails, sequences, text, whole};

const CLS: u32 = 2;
const SEP: u32 = 3;
const WHO: u32 = 4;
/// The id of the word `w0`, which `w1` to `w49` follow.
const FIRST_WORD: u32 = 11;

fn tokenizer_in(folder: &Folder) -> PretrainedTokenizer {
    let known = "[PAD] [UNK] [CLS] [SEP] who cafe won play ##ing 北 京";
    fs::write(folder.path("vocab.txt"), format!("{known} {}", words(50)).replace(' ', "\n"))
        .unwrap();
    PretrainedTokenizer::load(folder.path("")).unwrap()
}

fn windows(max_length: usize, stride: usize) -> Result<SlidingWindows> {
    SlidingWindows::new(&tokenizer_in(&Folder::new()), max_length, stride)
}

fn words(count: usize) -> String {
    Vec::from_iter((0..count).map(|number| format!("w{number}"))).join(" ")
}

fn ids(window: &Window) -> Vec<u32> {
    window.example().inputs()[0].as_ids().unwrap().into()
}

/// The windows of one labelled question.
fn labelled(windows: &SlidingWindows, context: &str, answer: (&str, usize)) -> Vec<Window> {
    let squad = Squad::open(text(&row("1", "who", context, &[answer]))).unwrap();
    windows.cut_all(&squad).next().unwrap().unwrap().1
}

#[test]
fn every_token_is_in_some_window_whatever_the_tokenizer_file_asks_for() -> Result<()> {
    let folder = Folder::new();
    tokenizer_in(&folder).save(folder.path(""))?;
    let mut file: Value =
        serde_json::from_slice(&fs::read(folder.path("tokenizer.json")).unwrap()).unwrap();
    file["truncation"] = json!({"max_length": 8, "strategy": "LongestFirst", "stride": 0});
    file["padding"] = json!({
        "strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]",
    });
    fs::write(folder.path("tokenizer.json"), file.to_string()).unwrap();

    let tokenizer = PretrainedTokenizer::load(folder.path(""))?;
    let windows = SlidingWindows::new(&tokenizer, 10, 2)?.cut("who", &words(50))?;

    // Six tokens of context fit, so each window starts four after the one before.
    let expected = (0..48).step_by(4).map(|first| {
        let context = (first..first + 6).map(|word| FIRST_WORD + word);
        Vec::from_iter([CLS, WHO, SEP].into_iter().chain(context).chain([SEP]))
    });
    assert_eq!(Vec::from_iter(windows.iter().map(ids)), Vec::from_iter(expected));
    assert_eq!(ids(windows.last().unwrap())[8], FIRST_WORD + 49);
    Ok(())
}

#[test]
fn answers_are_cut_from_the_original_text() -> Result<()> {
    let cases = [
        ("Café 😀 won", ("won", 7), "won"),
        ("Café 😀 won", ("Café", 0), "Café"),
        ("Cafe\u{301} 😀 WON", ("😀 WON", 6), "😀 WON"),
        ("在北京 won", ("京", 2), "京"),
        ("won playing", ("ing", 8), "ing"),
    ];
    for (context, answer, expected) in cases {
        let window = &labelled(&windows(20, 2)?, context, answer)[0];
        let [first, last] = window.labels();
        assert_eq!(&context[window.bytes(first, last).unwrap()], expected);
    }
    Ok(())
}

#[test]
fn a_long_context_has_the_tokens_and_places_of_its_parts() -> Result<()> {
    for (phrase, tokens) in [("playing won ", [7, 8, 6]), ("北won京", [9, 6, 10])] {
        let context = phrase.repeat(2000);
        let [window] = &windows(7000, 2)?.cut("who", &context)?[..] else { panic!("it fits one") };
        assert!(ids(window)[window.context()] == tokens.repeat(2000));
        let last = window.context().end - 1;
        assert_eq!(&context[window.bytes(last - 2, last).unwrap()], phrase.trim());
    }
    Ok(())
}

#[test]
fn only_a_window_with_the_whole_answer_points_at_it() -> Result<()> {
    let windows = labelled(&windows(10, 2)?, &words(14), ("w5 w6", 15));
    assert_eq!(Vec::from_iter(windows.iter().map(Window::labels)), [[0, 0], [4, 5], [0, 0]]);
    Ok(())
}

#[test]
fn stored_examples_are_the_windows_with_their_segments_and_labels() -> Result<()> {
    let squad = Squad::open(text(&row("1", "who", &words(7), &[("w6", 18)])))?;
    let batch = whole(&squad.examples(&windows(10, 2)?)?);

    assert_eq!(sequences(&batch.inputs()[0])[1], [CLS, WHO, SEP, 15, 16, 17, SEP]);
    assert_eq!(sequences(&batch.inputs()[1])[1], [0, 0, 0, 1, 1, 1, 1]);
    assert_eq!(sequences(&batch.targets()[0]), [[0, 0], [5, 5]]);
    Ok(())
}

#[test]
fn cached_windows_are_not_used_for_another_length() -> Result<()> {
    let (folder, question) = (Folder::new(), row("1", "who", &words(10), &[("w0", 0)]));
    let squad = Squad::open(folder.file("many.jsonl", question.repeat(1000)))?;
    for (max_length, count) in [(10, 2000), (20, 1000), (10, 2000)] {
        assert_eq!(squad.examples(&windows(max_length, 2)?)?.len(), Some(count));
    }
    Ok(())
}

#[test]
fn a_stride_that_cannot_advance_is_refused() {
    assert_fails(windows(10, 6), &["cannot advance", "--stride", "--max-length"]);
    assert_fails(windows(10, usize::MAX), &["cannot advance"]);
    assert_eq!(windows(10, 5).unwrap().cut("who", &words(8)).unwrap().len(), 3);
}

#[test]
fn an_overlong_question_is_named() -> Result<()> {
    let squad = Squad::open(text(&row("q9", &words(5), &words(9), &[("w0", 0)])))?;
    let phrases = ["question q9 has 5 tokens", "Shorten the question", "--max-length"];
    assert_fails(squad.examples(&windows(10, 2)?), &phrases);
    assert_fails(windows(10, 2)?.check(&squad), &phrases);
    assert_fails(windows(10, 2)?.cut(&words(40), "w0"), &["the question has 40 tokens"]);
    Ok(())
}

#[test]
fn texts_for_a_classifier_are_cut_to_length_the_longer_first() -> Result<()> {
    let tokenizer = tokenizer_in(&Folder::new());
    let [single, _] = tokenizer.encode(&words(9), 4)?;
    assert_eq!(single.as_ids().unwrap(), [CLS, 11, 12, SEP]);

    let [pair, segments] = tokenizer.encode_pair(&words(9), "who", 7)?;
    assert_eq!(pair.as_ids().unwrap(), [CLS, 11, 12, 13, SEP, WHO, SEP]);
    assert_eq!(segments.as_ids().unwrap(), [0, 0, 0, 0, 0, 1, 1]);
    assert_fails(tokenizer.encode_pair("who", "who", 3), &["leaves no room"]);
    Ok(())
}

#[test]
fn a_cased_tokenizer_stays_cased_when_saved() -> Result<()> {
    let (folder, copy) = (Folder::new(), Folder::new());
    fs::write(folder.path("tokenizer_config.json"), r#"{"do_lower_case": false}"#).unwrap();
    tokenizer_in(&folder).save(copy.path(""))?;

    let [ids, _] = PretrainedTokenizer::load(copy.path(""))?.encode("Who who", 9)?;
    assert_eq!(ids.as_ids().unwrap(), [CLS, 1, WHO, SEP]);
    Ok(())
}

#[test]
fn a_missing_or_broken_tokenizer_is_refused() {
    let folder = Folder::new();
    let open = || PretrainedTokenizer::load(folder.path(""));
    assert_fails(open(), &["no tokenizer.json or vocab.txt"]);
    fs::write(folder.path("vocab.txt"), "a\nb\n").unwrap();
    assert_fails(open(), &["vocab.txt", "no [UNK]"]);
    fs::write(folder.path("tokenizer.json"), r#"{"model": {"#).unwrap();
    assert_fails(open(), &["tokenizer.json", "not a tokenizer"]);
}
