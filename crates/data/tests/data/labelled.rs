use tealight_data::{
    DataError, Files, LabelType, LabelledTexts, LabelledTextsBuilder, PretrainedTokenizer, Result,
    TextRows, csv_cell,
};

use crate::support::{Folder, assert_fails, assert_warns, sequences, targets, whole};

const CLEAN: &str = "text,label\nthe ferry,sea\n\"a choir, the singers\",art\nboats,sea\n";

fn tokenizer() -> PretrainedTokenizer {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/transformers/bert");
    PretrainedTokenizer::load(folder).unwrap()
}

fn read_with(reader: LabelledTextsBuilder, name: &str, content: &str) -> Result<LabelledTexts> {
    reader.open(Folder::new().file(name, content), &tokenizer())
}

fn read(name: &str, content: &str) -> Result<LabelledTexts> {
    read_with(LabelledTexts::builder(), name, content)
}

fn with_labels(labels: &[&str]) -> String {
    "text,label\n".to_owned()
        + &String::from_iter(labels.iter().map(|own| format!("boats,{own}\n")))
}

fn floats(texts: &LabelledTexts) -> Vec<f32> {
    whole(&texts.examples()).targets()[0].as_floats().unwrap().to_vec()
}

#[test]
fn every_kind_of_file_gives_the_same_examples() -> Result<()> {
    let rows = [("the ferry", "sea"), ("a choir, the singers", "art"), ("boats", "sea")];
    let json =
        rows.map(|(text, label)| format!(r#"{{"id": 1, "Label": "{label}", "body": "{text}"}}"#));
    let tabs = rows.map(|(text, label)| format!("{label}\t {text}\r\n")).concat();
    let ids =
        rows.map(|(text, _)| tokenizer().encode(text, 30).unwrap()[0].as_ids().unwrap().to_vec());
    for (name, content) in [
        ("a.csv", CLEAN.into()),
        ("a.txt", CLEAN.into()),
        ("a.csv", format!("Ferries, 2020\n\n{CLEAN},\n")),
        ("a.tsv", format!("\u{feff}kind\ttext\r\n{tabs}")),
        ("a.jsonl", json.join("\n")),
        ("a.json", format!("[{}]", json.join(",\n"))),
    ] {
        let texts = read(name, &content)?;
        assert_eq!(texts.schema().labels, ["art", "sea"]);
        assert_eq!(targets(&texts.examples()), [1, 0, 1], "{content}");
        assert_eq!(sequences(&whole(&texts.examples()).inputs()[0]), ids);
    }
    Ok(())
}

#[test]
fn columns_are_asked_for_unless_their_names_are_plain() -> Result<()> {
    assert_fails(
        read("a.csv", "a,b\nboats,sea\n"),
        &["\"a\", \"b\"", "--text-column and --label-column"],
    );
    let two = "text,topic,rating\nboats,sea,1\nchoir,art,2\n";
    assert_fails(read("a.csv", two), &["--label-column"]);
    let named = |name: &str| LabelledTexts::builder().label_columns([name]);
    assert!(read_with(named("topic"), "a.csv", two)?.summary().contains("Not used: \"rating\""));
    assert_fails(read_with(named("stars"), "a.csv", two), &["no column \"stars\"", "\"topic\""]);

    let pairs = read("a.csv", "hypothesis,premise,label\nboats,the ferry,yes\nchoir,a bell,no\n")?;
    let first = whole(&pairs.examples()).slice(0..1);
    assert_eq!(first.inputs(), tokenizer().encode_pair("the ferry", "boats", 30)?);
    Ok(())
}

#[test]
fn several_labels_come_as_lists_as_columns_or_with_a_separator() -> Result<()> {
    let builder = LabelledTexts::builder;
    let lists = [r#"["sea", "art"]"#, "[]", r#"["sea"]"#]
        .map(|own| format!(r#"{{"text": "a", "labels": {own}}}"#));
    for texts in [
        read("a.jsonl", &lists.join("\n"))?,
        read("a.csv", &with_labels(&["['sea' 'art']", "[]", "['sea']"]))?,
        read("a.csv", &with_labels(&["\"['sea', 'art']\"", "[]", "['sea']"]))?,
        read_with(
            builder().label_separator("|"),
            "a.csv",
            &with_labels(&["sea | art", "", "sea"]),
        )?,
        read_with(
            builder().label_columns(["art", "sea"]),
            "a.csv",
            "text,sea,art\na,1,1\nb,0,0\nc,TRUE,0.0\n",
        )?,
    ] {
        assert_eq!(texts.schema().labels, ["art", "sea"]);
        assert_eq!(floats(&texts), [1.0, 1.0, 0.0, 0.0, 0.0, 1.0]);
    }
    assert_eq!(read("a.csv", &with_labels(&["[10  2]", "[2]"]))?.schema().labels, ["2", "10"]);
    assert_fails(read("a.csv", &with_labels(&["sea|art", "sea"])), &["--label-separator '|'"]);
    assert_fails(read("a.jsonl", r#"{"text": "a", "labels": [0, 1, 0]}"#), &["list of 0 and 1"]);
    Ok(())
}

#[test]
fn numbers_are_never_silently_taken_as_classes_or_as_a_number() -> Result<()> {
    let stars = with_labels(&["10", "2", "2.0"]);
    let classes = read("a.csv", &stars)?;
    assert_eq!(classes.schema().labels, ["2", "10"]);
    assert!(classes.summary().contains("--label-type number"));
    let as_number = LabelledTexts::builder().label_type(LabelType::Number);
    assert_eq!(floats(&read_with(as_number, "a.csv", &stars)?), [10.0, 2.0, 2.0]);

    let number = read("a.csv", &with_labels(&["0.5", "-3"]))?;
    assert_eq!(floats(&number), [0.5, -3.0]);
    assert!(number.summary().contains("--label-type class"));
    assert_fails(read("a.csv", &with_labels(&["0.5", "2", "high"])), &["line 4", "not a number"]);
    let years = Vec::from_iter((0..90).map(|row| (1990 + row % 30).to_string()));
    let years = with_labels(&Vec::from_iter(years.iter().map(String::as_str)));
    assert_fails(read("a.csv", &years), &["30 whole numbers", "--label-type"]);
    Ok(())
}

#[test]
fn a_bad_row_is_named_or_skipped() -> Result<()> {
    for (row, problem) in [
        (" ,sea", "is empty"),
        ("boats,", "missing"),
        ("boats,NaN", "missing"),
        ("a,b,c", "3 cells"),
    ] {
        let content = format!("{CLEAN}{row}\n");
        assert_fails(read("a.csv", &content), &["a.csv, line 5", problem]);
        let rest = read_with(LabelledTexts::builder().skip_bad_rows(true), "a.csv", &content)?;
        assert_eq!((targets(&rest.examples()), rest.skipped_rows()), (vec![1, 0, 1], 1));
    }
    assert_fails(read("a.csv", &with_labels(&["sea", "Sea"])), &["the only label"]);
    assert_fails(read("a.csv", "text,label\n"), &["no rows"]);
    let known = LabelledTexts::builder().labels(LabelType::Class, &["sea".into(), "food".into()]);
    assert_fails(read_with(known, "a.csv", CLEAN), &["line 3", "\"art\" is none of the 2"]);
    Ok(())
}

#[test]
fn spellings_are_merged_and_long_texts_cut_with_a_warning() -> Result<()> {
    let texts = read("a.csv", &with_labels(&["open sea", " Open  Sea", "art", "open sea "]))?;
    assert_eq!(texts.schema().labels, ["art", "open sea"]);
    assert_eq!(targets(&texts.examples()), [1, 1, 0, 1]);
    assert_warns(texts.warnings(), "taken as one");
    let typed = read("a.csv", &with_labels(&["C", "Ｃ", "C.", "C", "C++"]))?;
    assert_eq!(typed.schema().labels, ["C", "C++"]);

    let texts = read_with(LabelledTexts::builder().max_length(4), "a.csv", CLEAN)?;
    assert_eq!(Vec::from_iter(whole(&texts.examples()).lengths()), [4, 4, 3]);
    assert_warns(texts.warnings(), "(--max-length): 1. The first is at line 3");
    Ok(())
}

#[test]
fn a_sorted_file_holds_out_the_same_share_of_each_class() -> Result<()> {
    let sorted = with_labels(&[&["art"; 10][..], &["sea"; 5], &["rare"]].concat());
    let (_, validation) = read("a.csv", &sorted)?.examples().split(0.2);
    assert_eq!(targets(&validation), [0, 0, 2]);
    Ok(())
}

fn rows_of(reader: TextRows) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    reader.read(|row| {
        rows.push(format!("{} {}", row.line, row.texts.join("+")));
        Ok::<(), DataError>(())
    })?;
    Ok(rows)
}

#[test]
fn texts_to_predict_for_keep_their_lines() -> Result<()> {
    let folder = Folder::new();
    let table = TextRows::new(folder.file("a.csv", "id,text\n1,\"a\nb\"\n2,\n3,c\n"));
    assert_fails(rows_of(table.clone()), &["line 4", "empty"]);
    assert_eq!(rows_of(table.skip_bad_rows(true))?, ["2 a\nb", "5 c"]);
    assert_eq!(rows_of(TextRows::new(Files::from_text("text\n\na, b\n")))?, ["1 text", "3 a, b"]);
    assert_eq!(rows_of(TextRows::new(Files::from_text("a\tb")).texts_per_row(2))?, ["1 a+b"]);
    assert_fails(
        rows_of(TextRows::new(folder.file("b.csv", "boats\nchoir\n"))),
        &["--text-column"],
    );

    let parquet =
        TextRows::new(folder.file("c", include_bytes!("squad.parquet"))).columns(["question"]);
    match cfg!(feature = "parquet") {
        true => assert!(rows_of(parquet)?[0].starts_with("1 ")),
        false => assert_fails(rows_of(parquet), &["--features parquet"]),
    }
    assert_eq!(["=1+1", "-1", "a,\"b"].map(csv_cell), ["'=1+1", "-1", "\"a,\"\"b\""]);
    Ok(())
}

#[test]
fn bare_quotation_marks_in_a_tsv_file_join_no_rows() -> Result<()> {
    let folder = Folder::new();
    let rows = |content: &str| rows_of(TextRows::new(folder.file("a.tsv", content)));
    assert_eq!(rows("text\tlabel\n\"a\tx\nb\ty\nc\"\tx\n")?, ["2 \"a", "3 b", "4 c\""]);
    assert_eq!(rows("label\ttext\nx\t\"a\nb\"\ny\t\"c\n\td\"\n")?, ["2 a\nb", "4 c\n\td"]);
    Ok(())
}

#[test]
fn texts_keep_the_white_space_at_their_ends() -> Result<()> {
    let roberta = PretrainedTokenizer::load("../../tests/fixtures/encoders/roberta")?;
    let folder = Folder::new();
    let table = folder.file("a.csv", "label,text\r\n sea , the ferry \r\nart,a\r\n");
    let texts = LabelledTexts::builder().open(table.clone(), &roberta)?;
    assert_eq!(whole(&texts.examples()).slice(0..1).inputs(), roberta.encode(" the ferry ", 30)?);
    assert_eq!(rows_of(TextRows::new(table))?, ["2  the ferry ", "3 a"]);
    assert_eq!(rows_of(TextRows::new(Files::from_text(" a \r\n")))?, ["1  a "]);
    assert_eq!(rows_of(TextRows::new(Files::from_text(" a\tb ")).texts_per_row(2))?, ["1  a+b "]);
    Ok(())
}

#[test]
fn classes_that_a_model_only_numbers_are_found_by_their_numbers() -> Result<()> {
    let reader =
        LabelledTexts::builder().labels(LabelType::Class, &["LABEL_0".into(), "LABEL_1".into()]);
    let texts = read_with(reader.clone(), "a.csv", &with_labels(&["1", "0", "LABEL_1"]))?;
    assert_eq!(targets(&texts.examples()), [1, 0, 1]);
    assert_fails(read_with(reader, "a.csv", &with_labels(&["2"])), &["none of the 2"]);
    Ok(())
}
