//! How a table is found in a file.

use tealight_data::{Result, Table};

use crate::support::*;

const CLEAN: &str = "size,weight,colour,kind\n\
                     1.5,-20,red,apple\n\
                     2.25,30,red,apple\n\
                     7,1500,green,melon\n\
                     8.125,0.5,green,melon\n";

fn without_header(table: &str) -> &str {
    table.split_once('\n').unwrap().1
}

fn each_line(table: &str, change: impl Fn(&str) -> String) -> String {
    table.lines().map(|line| change(line) + "\n").collect()
}

#[test]
fn a_table_reads_the_same_as_any_spreadsheet_saves_it() -> Result<()> {
    let (folder, expected) = (Folder::new(), whole(&Table::open(text(CLEAN))?.examples()));
    for clean in [CLEAN, without_header(CLEAN)] {
        let european = |separator| clean.replace(',', separator).replace('.', ",");
        let texts = [
            clean.replace(',', ";"),
            clean.replace(',', "\t"),
            clean.replace(',', "|"),
            clean.replace(',', ", "),
            each_line(clean, |line| format!("  {}", line.replace(',', "   "))),
            european(";"),
            european("\t"),
            european(" "),
            each_line(&european(";"), |line| format!("\"{}\"", line.replace(';', "\",\""))),
            each_line(clean, |line| format!("{line},,")),
            each_line(clean, |line| format!("{line}\r\n,,,\r\n\r")),
            clean.replace('\n', "\r"),
            clean.replace("1500", "1.5E+03").replace('-', "−"),
            format!("\u{feff}{clean}"),
            format!("Fruit in stock,,,\n,,,\n{clean}"),
            format!("Fruit in stock\nCounted in 2020\n\n{clean}"),
            format!("sep=;\n{}", european(";")),
        ];
        let packed = [gzip(clean), utf16(&format!("\u{feff}{}", european("\t")), u16::to_le_bytes)];
        for form in texts.map(String::into_bytes).iter().chain(&packed) {
            let shown = String::from_utf8_lossy(form);
            let table = Table::open(folder.file("table", form));
            let table = table.unwrap_or_else(|error| panic!("{error}\n{shown}"));
            assert_eq!(whole(&table.examples()), expected, "{shown}");
        }
    }
    Ok(())
}

#[test]
fn quoted_cells_hold_separators_quotes_and_line_breaks() -> Result<()> {
    let table =
        Table::open(text("x,\"the\nkind\"\n1,\"a, b\"\n2,\"say \"\"c\"\"\"\n3,\"d\ne\"\n"))?;

    assert_eq!(table.schema().classes().unwrap(), ["a, b", "d\ne", "say \"c\""]);
    assert_eq!(table.schema().label_name(), Some("the\nkind"));
    Ok(())
}

#[test]
fn a_quote_that_is_not_closed_swallows_no_rows() {
    for rest in ["4,b\n", "4,\"b\n5,a\n"] {
        let table =
            Table::builder().skip_bad_rows(true).open(text(&format!("1,a\n2,b\n3,\"a\n{rest}")));
        assert_fails(table, &["line 3", "not closed"]);
    }
}

#[test]
fn a_stray_line_feed_among_carriage_returns_hides_no_row() {
    let rows = "1,a\r2,b\r".repeat(9);
    assert_fails(Table::open(text(&format!("{rows}3,a\n4,b\r"))), &["line 19", "line ends"]);
}

#[test]
fn a_bad_row_is_named_or_skipped_and_leaves_no_trace() -> Result<()> {
    let (folder, clean) = (Folder::new(), Table::open(text(CLEAN))?);
    let cases = [
        ("1,2,blue", "found 3 columns, but the header has 4"),
        ("1,2,blue,plum,9", "found 5 columns"),
        ("1,heavy,blue,plum", "column \"weight\" has \"heavy\""),
        ("1,2,blue,#DIV/0!", "column \"kind\" has no value"),
        ("size,weight,colour,kind", "repeats the header"),
        ("1,2,blue,", "column \"kind\" has no value"),
        ("1,inf,blue,plum", "\"inf\""),
        ("1,1e40,blue,plum", "\"1e40\""),
        ("1,12%,blue,plum", "no unit"),
        ("1,\"1,20,0\",blue,plum", "plain number"),
    ];
    for (row, cause) in cases {
        for (before, line) in [("1.5,", 2), ("7,", 4)] {
            let content = CLEAN.replace(&format!("\n{before}"), &format!("\n{row}\n{before}"));
            let file = folder.file("fruit.csv", content);
            assert_fails(Table::open(file.clone()), &[&format!("fruit.csv, line {line}"), cause]);

            let rest = Table::builder().skip_bad_rows(true).open(file)?;
            assert_eq!((rest.skipped_rows(), rest.schema()), (1, clean.schema()), "{row}");
            assert_eq!(whole(&rest.examples()), whole(&clean.examples()));
        }
    }
    Ok(())
}

#[test]
fn a_bad_first_row_is_not_taken_for_a_header_or_a_title() {
    for first in ["1,x,0", "1,2,", "1,2", "1"] {
        let table = Table::open(text(&format!("{first}\n3,4,1\n5,6,0\n7,8,1")));
        assert_fails(table, &["line 1"]);
    }
    assert_fails(Table::open(text("x,kind\nbad,a\n1,a\n2,b\n3,b")), &["line 2", "\"bad\""]);
}

#[test]
fn a_table_of_words_alone_may_have_a_header_or_none() -> Result<()> {
    let table = "sky,play\nsun,yes\nrain,no\nsun,yes\n";
    for content in [table, without_header(table)] {
        assert_eq!(targets(&Table::open(text(content))?.examples()), [1, 0, 1]);
    }
    Ok(())
}

#[test]
fn a_value_that_is_also_a_column_name_makes_no_header() -> Result<()> {
    let training = Table::open(text("links,spam\n9,spam\n0,ham"))?;
    let headless = Table::builder().schema(training.schema()).open(text("8,spam\n1,ham"))?;

    assert_eq!(targets(&headless.examples()), [1, 0]);
    Ok(())
}

#[test]
fn several_files_may_differ_in_separator_and_order_of_columns() -> Result<()> {
    let folder = Folder::new();
    let _ = folder.file("first", &CLEAN[..CLEAN.find("7,").unwrap()]);
    let second = "Kind;Colour;Size;Weight\nmelon;green;7;1500\nmelon;green;8,125;0,5";
    let _ = (folder.file("second", gzip(second)), folder.file("third", "size,kind\n1,apple"));
    let joined = Table::open(folder.files(&["first", "second"]))?;

    assert_eq!(whole(&joined.examples()), whole(&Table::open(text(CLEAN))?.examples()));
    assert_fails(Table::open(folder.files(&["first", "third"])), &["third", "\"weight\""]);
    Ok(())
}

#[test]
fn what_is_no_table_is_refused() {
    let cases = [
        ("\n \n", "no rows"),
        ("size,kind\n", "only one row"),
        ("size,kind\n3,a\n```\n4,b", "The first is \"```\""),
        ("1\n2\n3\n", "no column to learn from"),
        ("x,y\n1,a\n2,a\n", "only the class \"a\""),
    ];
    for (content, cause) in cases {
        assert_fails(Table::open(text(content)), &["<text>", cause]);
    }
    assert_fails(Table::builder().label_column("kind").open(text("x,y,kind")), &["no rows"]);
    let wide = text(&format!("1,a\n2,b\n{}", "3,".repeat(99))).line_limit_bytes(50);
    assert_fails(Table::open(wide), &["line 3", "50 bytes"]);
}
