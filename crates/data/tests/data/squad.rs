//! Reading questions, and scoring guesses.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tealight_data::{Question, Result, Squad};

use crate::support::{Folder, assert_fails, assert_warns, gzip, text, utf16};

const OFFICIAL: &str = r#"{"version": "v2.0", "data": [{"title": "T", "paragraphs": [
  {"qas": [
    {"id": "a", "question": " What did it do? ", "is_impossible": false,
     "answers": [{"text": "won", "answer_start": 7}, {"text": "😀 won", "answer_start": 5}]},
    {"id": "b", "question": "Who lost?", "is_impossible": true, "answers": [],
     "plausible_answers": [{"text": "Café", "answer_start": 0}]}
  ], "context": "Café 😀 won"}]}]}"#;
const FLAT: &str = r#"{"id": "a", "context": "Café 😀 won", "question": "What did it do?", "answers": {"text": ["won", "😀 won"], "answer_start": [7, 5]}}
{"id": "b", "context": "Caf\u00e9 \ud83d\ude00 won", "question": "Who lost?", "answers": {"text": [], "answer_start": []}}
"#;
/// The rows of [`FLAT`] in the hub's schema, written by `pyarrow`.
const PARQUET: &[u8] = include_bytes!("squad.parquet");

/// A line of JSON Lines.
pub fn row(id: &str, question: &str, context: &str, answers: &[(&str, usize)]) -> String {
    let answers = answers.iter().map(|(text, start)| json!({"text": text, "answer_start": start}));
    let answers = Value::from_iter(answers);
    format!("{}\n", json!({"id": id, "question": question, "context": context, "answers": answers}))
}

fn questions(squad: &Squad) -> Vec<Question> {
    squad.questions().collect::<Result<_>>().unwrap()
}

fn with_answers(context: &str, answers: &[&str]) -> Question {
    let start = |answer: &str| context[..context.find(answer).unwrap()].chars().count();
    let answers = Vec::from_iter(answers.iter().map(|&answer| (answer, start(answer))));
    Squad::open(text(&row("1", "?", context, &answers))).unwrap().question(0).unwrap()
}

#[test]
fn offsets_count_characters_and_impossible_questions_have_no_answer() -> Result<()> {
    let squad = Squad::open(text(OFFICIAL))?;
    let [first, second] = &questions(&squad)[..] else { panic!("{squad:?}") };

    assert_eq!(
        (first.id(), first.text(), first.context()),
        ("a", "What did it do?", "Café 😀 won")
    );
    assert_eq!(Vec::from_iter(first.answers()), ["won", "😀 won"]);
    assert_eq!(second.answers().len(), 0);
    assert!(squad.has_unanswerable() && squad.warnings().is_empty());
    Ok(())
}

#[test]
fn every_form_of_a_file_gives_the_same_questions() -> Result<()> {
    let (folder, expected) = (Folder::new(), questions(&Squad::open(text(OFFICIAL))?));
    let forms = [
        FLAT.into(),
        format!("[{}]", FLAT.trim().replace('\n', ",")).into(),
        format!("\u{feff}{}", FLAT.replace('\n', "\r\n\r\n")).into(),
        gzip(OFFICIAL),
        utf16(&format!("\u{feff}{OFFICIAL}"), u16::to_le_bytes),
    ];
    for form in forms {
        assert_eq!(questions(&Squad::open(folder.file("squad", form))?), expected);
    }
    let one_long_line = text(&OFFICIAL.replace('\n', "")).line_limit_bytes(40);
    assert_eq!(questions(&Squad::open(one_long_line)?), expected);
    Ok(())
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_gives_the_same_questions_and_a_cut_file_is_refused() -> Result<()> {
    let folder = Folder::new();
    let squad = Squad::open(folder.file("whole.parquet", PARQUET))?;
    assert_eq!(questions(&squad), questions(&Squad::open(text(FLAT))?));

    let cut = folder.file("cut.parquet", &PARQUET[..PARQUET.len() / 2]);
    assert_fails(Squad::open(cut), &["cut.parquet", "Get a whole copy"]);
    Ok(())
}

#[cfg(not(feature = "parquet"))]
#[test]
fn parquet_names_the_feature_that_reads_it() {
    let folder = Folder::new();
    assert_fails(Squad::open(folder.file("train", PARQUET)), &["--features parquet"]);
}

#[test]
fn an_answer_near_its_offset_is_repaired_with_a_warning() -> Result<()> {
    let wide = format!("{} won", "雪".repeat(20));
    let rows = row("near", "?", "It won, and won.", &[("won", 10)])
        + &row("in bytes", "?", &wide, &[("won", 61)]);
    let squad = Squad::open(text(&rows))?;

    assert_warns(squad.warnings(), "Questions repaired: 2. The first is near");
    let exact = row("near", "?", "It won, and won.", &[("won", 12)])
        + &row("in bytes", "?", &wide, &[("won", 21)]);
    assert_eq!(questions(&squad), questions(&Squad::open(text(&exact))?));
    Ok(())
}

#[test]
fn an_answer_far_from_its_offset_names_the_question_or_is_skipped() -> Result<()> {
    let context = "The race was long, but Ann won.";
    let good = row("good", "?", context, &[("Ann", 23)]);
    let far = good.clone() + &row("q17", "?", context, &[("Ann", 2)]);
    assert_fails(
        Squad::open(text(&far)),
        &["line 2", "question q17", "character 23", "--skip-bad-rows"],
    );
    let absent = good + &row("q18", "?", context, &[("Bob", 23)]);
    assert_fails(Squad::open(text(&absent)), &["question q18", "not in its context"]);

    let squad = Squad::builder().skip_bad_rows(true).open(text(&far))?;
    assert_eq!((squad.len(), squad.skipped_rows()), (1, 1));
    Ok(())
}

fn case(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/cases").join(name)
}

fn answers(squad: &Squad) -> Vec<Vec<String>> {
    questions(squad).iter().map(|own| own.answers().map(String::from).collect()).collect()
}

#[test]
fn answers_that_are_only_scored_need_not_be_in_the_context() -> Result<()> {
    let squad = Squad::open(case("later-answer.json"))?;
    let expected =
        [&["1840", "in 1840."][..], &["rye", "rye"], &["two hours", "2 hours", "two hours"]];
    assert_eq!(answers(&squad), expected);
    assert!(squad.question(2)?.is_exact_match("2 hours") && squad.warnings().is_empty());

    let strict = Squad::builder().strict_answers(true).skip_bad_rows(true);
    assert_eq!(strict.open(case("later-answer.json"))?.len(), 1);
    Ok(())
}

#[test]
fn an_answer_without_an_offset_is_found_if_it_has_one_place() -> Result<()> {
    let open = |answers: Value| {
        let row =
            json!({"question": "?", "context": "In 1840 or in 1902 or so", "answers": answers});
        Squad::open(text(&row.to_string()))
    };
    let found = open(json!({"text": ["about 1840", 1840], "answer_start": [-1, -1]}))?;
    assert_eq!(answers(&found), [["1840", "about 1840"]]);
    assert_eq!(answers(&open(json!({"text": ["1902"]}))?), [["1902"]]);
    assert_fails(open(json!([{"text": "or"}])), &["several times", "`answer_start`"]);
    assert_fails(open(json!([{"text": "1900", "answer_start": -1}])), &["not in its context"]);
    Ok(())
}

#[test]
fn an_answer_may_differ_from_its_context_in_white_space() -> Result<()> {
    let squad = Squad::open(case("answer-spaces.jsonl"))?;
    assert_eq!(answers(&squad), [["red  sandstone"], ["three\neggs and a little salt"]]);
    assert!(squad.question(0)?.is_exact_match("red sandstone") && squad.warnings().is_empty());
    Ok(())
}

#[test]
fn the_summary_counts_the_questions_and_shows_one() -> Result<()> {
    assert_eq!(
        Squad::open(text(OFFICIAL))?.summary()?,
        "questions: 2, of which 1 have no answer\n\
         for example: \"What did it do?\" about \"Café 😀 won\" → \"won\""
    );
    Ok(())
}

#[test]
fn scripts_without_spaces_are_scored_by_characters() -> Result<()> {
    let [guesses, gold] =
        ["train", "gold"].map(|name| Squad::open(case(&format!("chinese-f1-{name}.jsonl"))));
    let (guesses, gold) = (answers(&guesses?), questions(&gold?));
    let sum: f64 = gold.iter().zip(guesses).map(|(question, guess)| question.f1(&guess[0])).sum();
    assert_eq!(format!("{:.2}", 50.0 * sum), "76.36");

    let chinese =
        with_answers("他在1990年读了《红楼梦》，用的是iPad Pro。", &["《红楼梦》", "1990"]);
    assert!(chinese.is_exact_match("红楼 梦。") && chinese.is_exact_match("“1990”"));
    assert_eq!(chinese.f1("1990年"), 2.0 / 3.0);
    assert_eq!(with_answers("他用的是iPad Pro平板", &["iPad Pro平板"]).f1("ipad"), 0.4);
    assert_eq!(with_answers("東京タワーに行く", &["東京タワー"]).f1("タワー"), 0.75);
    assert_eq!(with_answers("ฉันกินข้าว", &["กินข้าว"]).f1("ข้าว"), 8.0 / 11.0);

    let english = with_answers("The code of the Yuan was called 大元通制 by all.", &["大元通制"]);
    assert_eq!(english.f1("大元"), 0.0);
    Ok(())
}

#[test]
fn what_is_not_squad_is_refused() {
    let cases = [
        (&OFFICIAL[..60], "cut short"),
        ("id,question\n1,why\n", "Give SQuAD's JSON"),
        (r#"{"data": []}"#, "no rows"),
        (r#"{"text": "hello"}"#, "has no `question`, only {text}"),
        (r#"{"question": "?", "context": "c"}"#, "no list of `answers`"),
        (r#"{"question": "?", "context": " ", "answers": []}"#, "empty `context`"),
        (&"[".repeat(10_000), "recursion limit"),
    ];
    for (content, phrase) in cases {
        assert_fails(Squad::open(text(content)), &[phrase]);
    }
}

#[test]
fn a_split_keeps_the_questions_of_a_paragraph_together() -> Result<()> {
    let rows = (0..20).map(|id| row(&id.to_string(), "?", &format!("c{}", id / 2), &[("c", 0)]));
    let (rest, test) = Squad::open(text(&String::from_iter(rows)))?.split(0.2)?;
    let (train, validation) = rest.split(0.25)?;
    assert_eq!([train.len(), validation.len(), test.len()], [12, 4, 4]);

    let all = [&train, &validation, &test].map(questions).concat();
    assert!(all.chunks(2).all(|pair| pair[0].context() == pair[1].context()));
    assert_eq!(BTreeSet::from_iter(all.iter().map(Question::id)).len(), 20);
    Ok(())
}

#[test]
fn guesses_are_scored_as_the_official_script_scores_them() {
    let question =
        with_answers("On the U.S. east coast, in New York", &["the U.S. east coast", "New York"]);
    assert!(question.is_exact_match("  us EAST\tcoast!") && question.is_exact_match("A new york"));
    assert!(!question.is_exact_match("New-York") && !question.is_exact_match(""));
    assert_eq!(question.f1("east coast"), 0.8);
    assert_eq!(question.f1("York York York"), 0.4);
    assert_eq!(question.f1(""), 0.0);

    // Only whole articles and ASCII punctuation are removed.
    assert!(!with_answers("theatre", &["theatre"]).is_exact_match("atre"));
    assert!(!with_answers("1990–1995", &["1990–1995"]).is_exact_match("19901995"));

    let unanswerable = with_answers("Nothing", &[]);
    assert_eq!((unanswerable.f1(""), unanswerable.f1("Nothing")), (1.0, 0.0));
    assert!(unanswerable.is_exact_match(""));
}
