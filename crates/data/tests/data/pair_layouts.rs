use tealight_data::{PairColumns, Result, SentencePairs, SubwordPairs};

use crate::support::*;

fn fingerprint(content: &str) -> Result<u64> {
    Ok(SentencePairs::open(text(content))?.examples().fingerprint())
}

/// The fingerprint of `content` when its quotation marks are read as text.
fn as_raw(content: &str) -> Result<u64> {
    Ok(SentencePairs::builder().quoted(false).open(text(content))?.examples().fingerprint())
}

fn rows(row: impl Fn(usize) -> String) -> String {
    (0..12).map(|number| row(number) + "\n").collect()
}

#[test]
fn a_column_of_ids_is_named_and_others_can_be_chosen() -> Result<()> {
    let plain = rows(|n| format!("Take {n}.\tToma {n}."));
    for (content, cause, choice) in [
        (rows(|n| format!("\tTake {n}.\tToma {n}.")), "column 1 holds empty cells", "2,3"),
        (rows(|n| format!("{n}\tTake {n}.\t9{n}\tToma {n}.")), "column 1 holds numbers", "2,4"),
        (
            rows(|n| format!("Take {n}.\tdoc_{n}\tToma {n}.")),
            "column 2 holds numbers or ids",
            "1,3",
        ),
        (
            rows(|n| format!("en\tTake {n}.\tes\tToma {n}.")),
            "column 1 holds \"en\" in every",
            "2,4",
        ),
    ] {
        let (message, columns) =
            ([cause, &format!("--columns {choice}")], choice.parse::<PairColumns>()?);
        assert_fails(fingerprint(&content), &message);
        assert_fails(SubwordPairs::builder().skip_bad_rows(true).open(text(&content)), &message);

        let characters = SentencePairs::builder().columns(columns).open(text(&content))?;
        assert_eq!(characters.examples().fingerprint(), fingerprint(&plain)?);
        let subwords = SubwordPairs::builder().columns(columns).open(text(&content))?;
        let expected = SubwordPairs::open(text(&plain))?;
        assert_eq!(subwords.examples().fingerprint(), expected.examples().fingerprint());
    }
    Ok(())
}

#[test]
fn a_third_column_of_credits_and_a_task_of_numbers_need_no_choice() -> Result<()> {
    let credited = rows(|n| format!("Take {n}.\tToma {n}.\tCC-BY 2.0 #{n}"));
    assert_eq!(fingerprint(&credited)?, fingerprint(&rows(|n| format!("Take {n}.\tToma {n}.")))?);
    let numbers = SentencePairs::open(text("1\tone\t\n2\ttwo\t\n3\tthree\t\n"))?;
    assert_eq!(numbers.examples().len(), Some(3));
    Ok(())
}

#[test]
fn columns_that_are_not_there_are_refused() {
    for given in ["2", "0,1", "2,2", "a,b", "1,2,3"] {
        assert_fails(given.parse::<PairColumns>(), &[given, "2,4"]);
    }
    let reader = SentencePairs::builder().columns(PairColumns::new(1, 3));
    assert_fails(reader.open(text("a\tb\tc\nd\te\n")), &["line 2", "2 columns", "column 3"]);
    assert_fails(reader.open_parallel(text("a"), text("b")), &["parallel"]);
}

#[test]
fn a_spreadsheets_quoting_is_taken_off() -> Result<()> {
    let early = "Go.\tVe.\n".repeat(2000);
    for (saved, raw) in [
        (early.clone() + "\"Say \"\"no\"\".\"\tDi no.", early + "Say \"no\".\tDi no."),
        ("\"Go.\"\t\"Ve.\"\t7\n\"No.\"\t\"No.\"\t8".into(), "Go.\tVe.\nNo.\tNo.".into()),
        ("\"a\tb\"\tc\nd\te".into(), "a b\tc\nd\te".into()),
        ("a\t\"b\nc\nd\"\n\"e\nf\"\tg".into(), "a\tb c d\ne f\tg".into()),
        ("\"A, b\"\t\"C, d\"\n\"E, f\"\tG".into(), "A, b\tC, d\nE, f\tG".into()),
        ("\"\"\"A\"\"\"\t\"b\tc\"\r\n\"d\ne\"\tf".into(), "\"A\"\tb c\nd e\tf".into()),
    ] {
        assert_eq!(fingerprint(&saved)?, as_raw(&raw)?, "{saved}");
    }
    let parallel =
        SentencePairs::builder().open_parallel(text("\"\"\"A\"\" b\"\nc"), text("x\ny\""))?;
    assert_eq!(parallel.examples().fingerprint(), as_raw("\"A\" b\tx\nc\ty\"")?);
    Ok(())
}

#[test]
fn a_raw_files_quotation_marks_stay_text() -> Result<()> {
    for raw in [
        "\"Go.\"\t\"Ve.\"\nStop.\tPara.",
        "\"Yes, sir.\"\t\"Sí, señor.\"\nStop.\tPara.",
        "\"Go,\" he said.\t\"Ve\", dijo.\n\"A \"\"b\"\"\"\tc",
        "a\t\"It begins\nand ends.\"\tb",
        "\"It begins\ta\nand ends.\"\tb",
    ] {
        assert_eq!(fingerprint(raw)?, as_raw(raw)?, "{raw}");
    }
    Ok(())
}

#[test]
fn quoting_that_is_partly_undone_is_not_guessed() {
    let quoted = "\"A \"\"b\"\"\"\t\"C \"\"d\"\"\"\n";
    assert_fails(fingerprint(&format!("{quoted}A \"b\" c\td")), &["line 2", "--quoted"]);
    assert_fails(fingerprint(&format!("{quoted}\"e\tf\n{quoted}")), &["line 2", "not closed"]);
}
