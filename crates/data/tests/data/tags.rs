//! Reading tagged texts, and cutting them into windows.

use serde_json::json;
use tealight_core::IGNORED_LABEL;
use tealight_data::{
    PretrainedTokenizer, Result, TagSet, TaggedText, TaggedTexts, TaggedTextsBuilder, WordWindows,
    word_ranges,
};

use crate::support::{Folder, assert_fails, sequences, text, whole};

const CLEAN: &str = "#\tO\nZoë\tB-PER\nNowak\tI-PER\nAl\tB-PER\n\n😀\tO\n東\tB-LOC\n京\tI-LOC\n";

fn read_with(reader: TaggedTextsBuilder, content: &str) -> Result<Vec<TaggedText>> {
    reader.open(text(content))?.texts().collect()
}

fn read(content: &str) -> Result<Vec<TaggedText>> {
    read_with(TaggedTexts::builder(), content)
}

/// `nowak` is 3 pieces, `a` has the id 3, and each further `a` of a word is a piece.
fn tokenizer() -> PretrainedTokenizer {
    let folder = Folder::new();
    let _ = folder.file("vocab.txt", "[UNK]\n[CLS]\n[SEP]\na\n##a\nno\n##wa\n##k\nzoe\n");
    PretrainedTokenizer::load(folder.path("")).unwrap()
}

#[test]
fn every_layout_and_scheme_gives_the_same_entities() -> Result<()> {
    let clean = read(CLEAN)?;
    assert_eq!(clean[0].words, ["#", "Zoë", "Nowak", "Al"]);
    let entities = clean.iter().flat_map(|text| &text.entities);
    let entities = Vec::from_iter(entities.map(|own| (&*own.label, own.words.clone())));
    assert_eq!(entities, [("PER", 1..3), ("PER", 3..4), ("LOC", 1..3)]);

    let rows = |first, second| format!("{first}\n{second}\n");
    let spans =
        json!([{"start": 12, "end": 14, "label": "PER"}, [1, 12, "PER"], [2.0, "11", "PER"]]);
    let layouts = [
        CLEAN.replace('\t', "  "),
        CLEAN.replace("\n\n", "\n\t\n").replace('\n', "\r\n"),
        CLEAN.replace("\n\n", "\n\n \n# id = 2\n# from the web\n"),
        format!("-DOCSTART- -X- O\n\n{}", CLEAN.replace('\t', " NN B-NP ")),
        CLEAN.replace("\n\n", "\n-DOCSTART-\tO\n"),
        format!("\u{feff}word\ttag\n{}", CLEAN.trim_end()),
        format!("\"{}\"", CLEAN.trim_end().replace('\t', "\"\t\"").replace('\n', "\"\n\""))
            .replace("\"\"", ""),
        // IOB1, in which an entity begins with `I-`, and BIOES.
        CLEAN.replace("ë\tB", "ë\tI").replace("B-LOC", "I-LOC"),
        CLEAN.replace("I-", "E-").replace("Al\tB", "Al\tS"),
        rows(
            json!({"tokens": clean[0].words, "ner_tags": ["O", "B-PER", "L-PER", "U-PER"]}),
            json!({"words": clean[1].words, "tags": ["O", "B-LOC", "I-LOC "], "text": "other"}),
        ),
        rows(
            json!({"text": "# Zoë Nowak Al", "spans": spans}),
            json!({"text": " 😀東京", "label": [{"start": 2, "end": 4, "type": "LOC", "text": "東京"}]}),
        ),
    ];
    for layout in layouts {
        assert_eq!(read(&layout)?, clean, "{layout}");
    }
    Ok(())
}

#[test]
fn columns_and_numbered_tags_can_be_named() -> Result<()> {
    let (content, reader) = ("1\ta\t1\t_\n2\tb\t0\t_\n", TaggedTexts::builder().label_column("3"));
    assert_fails(read(&content.replace('_', "O")), &["counts the words", "--text-column 2"]);
    let reader = reader.text_column("2");
    assert_fails(read_with(reader.clone(), content), &["line 1", "--tag-names"]);
    assert_fails(read_with(reader.clone().tag_names(["O"]), content), &["line 1", "0 to 0"]);
    assert_eq!(read_with(reader.tag_names(["O", "B-X"]), content)?, read("a B-X\nb O")?);
    let reader = TaggedTexts::builder().text_column("w").label_column("t");
    assert_eq!(read_with(reader, r#"{"w": ["a"], "t": ["B-X"]}"#)?, read("a B-X")?);
    Ok(())
}

#[test]
fn a_bad_line_is_named_or_its_text_is_skipped() -> Result<()> {
    let good = r#"{"text": "a", "spans": []}"#;
    let spans = |spans| format!("{good}\n{}", json!({"text": "Zoë Nowak", "spans": spans}));
    let cases = [
        ("a O\n\nb O\nc\nd O".into(), ["line 4", "found 1 column, but line 1 has 2"]),
        ("a O\n\nNew York B-LOC".into(), ["line 3", "found 3 columns"]),
        ("a\tO\n\n#\tPER".into(), ["line 3", "\"PER\" is not O"]),
        ("a B-PER\n\nb B-Per".into(), ["line 3", "only in case"]),
        (spans(json!([[0, 9, "A"], [4, 9, "B"]])), ["line 2", "overlap"]),
        (spans(json!([[4, 7, "A"]])), ["line 2", "inside the word \"Nowak\""]),
        (spans(json!([[5, 10, "A"]])), ["line 2", "9 characters"]),
        (spans(json!([[3, 4, "A"]])), ["line 2", "no word"]),
        (
            spans(json!([{"start": 0, "end": 3, "label": "A", "text": "Zo"}])),
            ["line 2", "code points"],
        ),
        (spans(json!([[0, 3]])), ["line 2", "a span is"]),
        (spans(json!(null)), ["line 2", "\"spans\""]),
        (format!("{good}\n{}", good.replace("\"a\"", "\" \"")), ["line 2", "empty"]),
        (
            format!("{good}\n{}", json!({"tokens": ["a"], "tags": []})),
            ["line 2", "1 words and 0 tags"],
        ),
    ];
    for (content, phrases) in cases {
        assert_fails(read(&content), &phrases);
        let texts = TaggedTexts::builder().skip_bad_rows(true).open(text(&content))?;
        assert_eq!((texts.len(), texts.skipped_rows()), (1, 1), "{content}");
    }
    let reader = TaggedTexts::builder().known_types(["PER"]);
    assert_fails(read_with(reader, CLEAN), &["line 6", "\"LOC\"", "training has only PER"]);
    let endless = text(&"a O\n".repeat(99)).line_limit_bytes(100);
    assert_fails(TaggedTexts::builder().open(endless), &["blank line"]);
    Ok(())
}

#[test]
fn raw_text_is_split_at_spaces_and_marks_and_between_ideographs() {
    let text = "O'Neil’s e\u{301}te\u{301}\u{a0}x2\u{200e},北京ok Hund\u{ad}e 서울 नमस्ते\u{0}";
    let words = Vec::from_iter(word_ranges(text).map(|word| &text[word]));
    assert_eq!(
        words.join("|"),
        "O|'|Neil|’|s|e\u{301}te\u{301}|x2|,|北|京|ok|Hund\u{ad}e|서울|नमस्ते"
    );
}

#[test]
fn a_word_has_one_target_on_its_first_piece_even_if_it_has_no_token() -> Result<()> {
    let texts = TaggedTexts::builder().open(text("Nowak B-P\nNowak I-P\n\u{200b} O\nZoë B-P"))?;
    let (windows, none) = (WordWindows::new(&tokenizer(), 16, 4)?, IGNORED_LABEL);
    let batch = whole(&texts.examples(&windows, &TagSet::of_types(texts.types()))?);
    assert_eq!(sequences(&batch.inputs()[0]), [[1, 5, 6, 7, 5, 6, 7, 0, 8, 2]]);
    assert_eq!(sequences(&batch.targets()[0]), [[none, 1, none, none, 2, none, none, 0, 1, none]]);

    let batch = whole(&texts.examples(&windows, &TagSet::new(["S-P", "E-P", "I-P", "B-P", "O"]))?);
    assert_eq!(sequences(&batch.targets()[0]), [[none, 3, none, none, 1, none, none, 4, 0, none]]);
    Ok(())
}

#[test]
fn each_word_of_a_long_text_is_labelled_in_one_window() -> Result<()> {
    let tokenizer = tokenizer();
    // A word's length, and so its pieces, tell it from its neighbours.
    let lengths = Vec::from_iter((0..40).map(|word| 1 + word * word % 11 % 7));
    for (room, stride) in (1..14).flat_map(|room| (0..room).map(move |stride| (room, stride))) {
        let cut = WordWindows::new(&tokenizer, room + 2, stride)?;
        let windows = cut.cut(lengths.iter().map(|&length| "a".repeat(length)))?;
        let mut found = Vec::new();
        for window in &windows {
            let ids = window.ids();
            assert!(ids.len() <= room + 2 && !window.first_pieces().is_empty());
            for &first in window.first_pieces() {
                assert_eq!(ids[first], 3);
                found.push(1 + ids[first + 1..].iter().take_while(|&&id| id == 4).count());
            }
        }
        assert_eq!(found, Vec::from_iter(lengths.iter().map(|&length| length.min(room))));
    }
    let windows = WordWindows::new(&tokenizer, 10, 4)?.cut(["a"; 16])?;
    let labelled = Vec::from_iter(windows.iter().map(|window| window.first_pieces()));
    assert_eq!(labelled, [&[1, 2, 3, 4, 5, 6][..], &[3, 4, 5, 6], &[3, 4, 5, 6, 7, 8]]);
    assert_fails(WordWindows::new(&tokenizer, 10, 8), &["--stride"]);
    Ok(())
}

#[test]
fn a_split_keeps_each_text_whole_and_in_one_part() -> Result<()> {
    let content = String::from_iter((0..20).map(|number| format!("{number:02} O\nx B-X\n\n")));
    let (train, held_out) = TaggedTexts::builder().open(text(&content))?.split(0.25)?;
    let mut all = train.texts().chain(held_out.texts()).collect::<Result<Vec<_>>>()?;
    all.sort_by_key(|text| text.words.clone());
    assert_eq!((held_out.len(), all), (5, read(&content)?));
    Ok(())
}

#[test]
fn a_column_of_ids_is_never_taken_for_the_words() -> Result<()> {
    let rows = "1\tAl\tB-PER\n1\twon\tO\n";
    for header in ["id\tword\ttag\n", "\tToken\tlabel\n"] {
        assert_eq!(read(&format!("{header}{rows}"))?[0].words, ["Al", "won"]);
    }
    assert_fails(read(&format!("id\tWort\ttag\n{rows}")), &["header", "--text-column 2"]);
    assert_fails(read(rows), &["--text-column 2"]);
    Ok(())
}
