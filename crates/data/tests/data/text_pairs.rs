//! Pairs and triplets for an embedding model, and questions that are yet to be answered.

use tealight_data::{PretrainedTokenizer, PromptedTokenizer, Result, Squad, TextPairs};

use crate::support::{Folder, assert_fails, assert_warns, sequences, whole};

fn tokenizer() -> PretrainedTokenizer {
    PretrainedTokenizer::load("../../tests/fixtures/transformers/bert").unwrap()
}

fn tokenizers() -> [PromptedTokenizer; 2] {
    [(); 2].map(|()| PromptedTokenizer::new(&tokenizer(), "", 6, false).unwrap())
}

fn open(name: &str, content: &str, columns: &[&str]) -> Result<TextPairs> {
    let folder = Folder::new();
    TextPairs::builder()
        .columns(columns.iter().copied())
        .open(folder.file(name, content), &tokenizers())
}

/// Each column's texts, with commas between them.
fn columns(pairs: &TextPairs) -> Vec<String> {
    let (batch, tokenizer) = (whole(&pairs.examples()), tokenizer());
    let text = |ids: &&[u32]| tokenizer.decode(ids).unwrap();
    batch
        .inputs()
        .iter()
        .map(|field| Vec::from_iter(sequences(field).iter().map(text)).join(","))
        .collect()
}

#[test]
fn every_format_gives_the_same_pairs() -> Result<()> {
    let expected = ["the bell,a map", "a mill,the inn"];
    for (name, content, chosen) in [
        ("a.tsv", "the bell\ta mill\r\n\na map\tthe inn\t\n", &[][..]),
        ("a.txt", "Positive\tAnchor\na mill\tthe bell\nPositive\tAnchor\nthe inn\ta map", &[]),
        ("a.tsv", "Pairs\nquery\tanswer\nthe bell\ta mill\na map\tthe inn", &[]),
        ("a.tsv", "en\tde\nthe bell\ta mill\na map\tthe inn", &[]),
        ("a.tsv", "1\ta mill\tthe bell\n2\tthe inn\ta map", &["3", "2"]),
        ("a.csv", "the bell,a mill\n\"a\nmap\",the inn\n", &[]),
        ("a.csv", "id,en,de\n1,the bell,a mill\n2,a map,the inn\n", &[]),
        ("a.csv", "x,y,z\nno,the bell,a mill\nno,a map,the inn\n", &["y", "z"]),
        (
            "a.jsonl",
            "{\"z\":\"the bell\",\"a\":\"a mill\"}\n{\"a\":\"the inn\",\"z\":\"a map\"}",
            &[],
        ),
    ] {
        assert_eq!(columns(&open(name, content, chosen)?), expected, "{content}");
    }
    let folder = Folder::new();
    let (left, right) = (folder.file("a", "the bell\na map"), folder.file("b", "a\tmill\nthe inn"));
    assert_eq!(columns(&TextPairs::builder().open_parallel(left, right, &tokenizers())?), expected);
    Ok(())
}

#[test]
fn a_third_column_is_a_negative_unless_it_is_a_note_or_a_label() -> Result<()> {
    let rows = |third: &dyn Fn(usize) -> String| {
        String::from_iter((0..120).map(|at| format!("the bell\ta mill\t{}\n", third(at))))
    };
    let triplets = open("a.tsv", &rows(&|at| format!("map {at}")), &[])?;
    assert!(triplets.has_negatives() && triplets.examples().len() == Some(120));
    let noted = open("a.tsv", &rows(&|at| format!("Licence 2.0, by writer {at}")), &[])?;
    assert!(!noted.has_negatives());
    assert_warns(noted.warnings(), "column 3");
    assert_fails(open("a.tsv", &rows(&|at| format!("0.{at}")), &[]), &["labels", "--columns"]);
    assert_fails(open("a.tsv", &rows(&|at| ["yes", "no"][at % 2].into()), &[]), &["labels"]);
    assert_fails(open("a.csv", "sentence1,sentence2,score\na,b,0", &[]), &["score", "--columns"]);
    Ok(())
}

#[test]
fn a_bad_row_is_named_or_skipped_and_a_long_text_is_counted() -> Result<()> {
    for bad in ["a map", "a map\tthe\tinn", " \tthe inn"] {
        let content = format!("the bell\ta mill\n{bad}\nthe inn\ta bell\n");
        assert_fails(open("a.tsv", &content, &[]), &["a.tsv", "line 2"]);
        let folder = Folder::new();
        let reader = TextPairs::builder().skip_bad_rows(true);
        assert_eq!(reader.open(folder.file("a.tsv", content), &tokenizers())?.skipped_rows(), 1);
    }
    assert_fails(open("a.txt", "the bell\na map\n", &[]), &["one column", "--targets"]);
    assert_fails(open("a.tsv", "a\tb\n", &["1", "3"]), &["no column", "3"]);
    let long = open("a.tsv", "the bell in the mill\tthe bell in it\n", &[])?;
    assert_eq!(columns(&long), ["the bell in the", "the bell in it"]);
    assert_warns(long.warnings(), "over 6 tokens; cut at the end: 1");
    Ok(())
}

#[test]
fn questions_need_no_answers_in_any_format() -> Result<()> {
    let folder = Folder::new();
    for (name, content) in [
        ("a.csv", "ID,Question,Context\n7,Who?,\"Zoë, of course\"\n"),
        ("a.jsonl", r#"{"id": 7, "question": "Who?", "context": "Zoë, of course", "answers": 1}"#),
        (
            "a.json",
            r#"{"data": [{"paragraphs": [{"context": "Zoë, of course", "qas": [{"id": "7", "question": "Who?"}]}]}]}"#,
        ),
    ] {
        let question = Squad::builder().open_unanswered(folder.file(name, content))?.question(0)?;
        assert_eq!(
            [question.id(), question.text(), question.context()],
            ["7", "Who?", "Zoë, of course"]
        );
    }
    let empty = folder.file("b.csv", "question,context\nWho?, \n");
    assert_fails(Squad::builder().open_unanswered(empty), &["line 2", "context"]);
    Ok(())
}

#[test]
fn later_files_are_read_by_the_names_of_the_first() -> Result<()> {
    let (folder, reader) = (Folder::new(), TextPairs::builder());
    let first = folder.file("a.csv", "title,body\nthe bell,a mill\na map,the inn\n");
    let like = reader.clone().like(&reader.open(first, &tokenizers())?);
    for (name, content) in [
        ("b.csv", "body,title\ninn,map\n"),
        ("b.jsonl", r#"{"body": "inn", "title": "map"}"#),
        ("b.tsv", "positive\tanchor\ninn\tmap\n"),
    ] {
        assert_eq!(columns(&like.open(folder.file(name, content), &tokenizers())?), ["map", "inn"]);
        let both = reader.open(folder.files(&["a.csv", name]), &tokenizers())?;
        assert_eq!(columns(&both), ["the bell,a map,map", "a mill,the inn,inn"]);
    }
    let other = folder.file("c.jsonl", r#"{"text": "inn", "title": "map"}"#);
    assert_fails(like.open(other, &tokenizers()), &["c.jsonl", "\"title\", \"body\""]);
    Ok(())
}

#[test]
fn labels_and_further_negatives_are_passed_over_only_on_request() -> Result<()> {
    let graded =
        "premise,hypothesis,verdict\n".to_owned() + &"a,b,follows\nc,d,does not\n".repeat(4);
    assert_fails(open("a.csv", &graded, &[]), &["\"verdict\"", "labels"]);
    assert!(!open("a.csv", &graded, &["1", "2"])?.has_negatives());
    let negatives = "anchor,positive,negative_1,negative_2\na,b,c,d\n";
    assert_fails(open("a.csv", negatives, &[]), &["\"negative_2\"", "--columns"]);
    Ok(())
}

#[test]
fn pairs_keep_the_white_space_at_their_ends() -> Result<()> {
    let roberta = PretrainedTokenizer::load("../../tests/fixtures/encoders/roberta")?;
    let tokenizers = [(); 2].map(|()| PromptedTokenizer::new(&roberta, "", 20, false).unwrap());
    let (folder, reader) = (Folder::new(), TextPairs::builder());
    for pairs in [
        reader.open(folder.file("a.tsv", " a\t b \t\r\n"), &tokenizers)?,
        reader.open(folder.file("b.tsv", "\" a\"\t\" b \"\n"), &tokenizers)?,
        reader.open(folder.file("a.csv", " a, b \n"), &tokenizers)?,
        reader.open_parallel(folder.file("a", " a\n"), folder.file("b", " b \r\n"), &tokenizers)?,
    ] {
        for (found, text) in whole(&pairs.examples()).inputs().iter().zip([" a", " b "]) {
            assert_eq!(found.as_ids(), roberta.encode(text, 20)?[0].as_ids());
        }
    }
    Ok(())
}

#[test]
fn a_table_of_answers_is_refused_with_the_formats_that_are_read() {
    let folder = Folder::new();
    let table = folder.file("a.csv", "question,context,answer\nWho?,Zoë did,Zoë\n");
    assert_fails(Squad::open(table), &["CSV", "JSON Lines or Parquet"]);
}
