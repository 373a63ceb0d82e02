//! Rows that are not data: headers and totals.

use tealight_data::{Result, Table};

use crate::support::*;

fn rows(count: usize, row: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| row(index) + "\n").collect()
}

#[test]
fn a_row_of_totals_is_named_or_skipped() -> Result<()> {
    let clean = [
        "city,area,rent",
        "Bonn,10,100",
        "Bonn,25,210",
        "Bonn,20,190",
        "Kiel,30,330",
        "Kiel,15,140",
        "Kiel,20,230",
    ];
    let reader = Table::builder().regression(true);
    let expected = whole(&reader.open(text(&clean.join("\n")))?.examples());
    let cases = [
        (8, "Total,120,1200"),
        (8, ",120,1200"),
        (8, "Yhteensä,120,1200"),
        (8, "合计：,,1200"),
        (8, "Average,20,200"),
        (2, "TOTAL,120,1200"),
        (5, "Bonn total,18.3,500"),
        (8, "Kiel小计,65,1200"),
    ];
    for (line, row) in cases {
        let mut lines = clean.to_vec();
        lines.insert(line - 1, row);
        let file = text(&lines.join("\n"));
        assert_fails(reader.open(file.clone()), &[&format!("line {line}:"), "rows"]);
        let rest = reader.clone().skip_bad_rows(true).open(file)?;
        assert_eq!(whole(&rest.examples()), expected, "{row}");
    }
    let above_a_note = text(&format!("{}\n,120,1200\nSource: the office,,", clean.join("\n")));
    assert_eq!(whole(&reader.skip_bad_rows(true).open(above_a_note)?.examples()), expected);
    Ok(())
}

#[test]
fn a_row_that_only_resembles_totals_is_data() -> Result<()> {
    let brands = "brand,price,y\nEsso,3,a\nTotal,5,b\nShell,8,a\nEsso,4,b\nShell,2,a\nTotal,6,b";
    let table = Table::open(text(brands))?;
    assert_eq!(table.examples().len(), Some(6));
    let new = text("Esso,3\nShell,8\nEsso,4\nShell,2\nEsso,2\nTotal,6");
    let new = Table::builder().schema(table.schema()).unlabelled(true).open(new)?;
    assert_eq!(new.examples().len(), Some(6));

    let small_counts = Table::open(text("1,a\n0,b\n1,a\n0,b\n0,a\n2,b"))?;
    assert_eq!(small_counts.examples().len(), Some(6));
    Ok(())
}

#[test]
fn an_ambiguous_first_row_needs_the_header_option() -> Result<()> {
    let small = rows(20, |row| format!("{},{},{},{}", row % 7, row % 3, row % 5, row % 2));
    let large =
        rows(20, |row| format!("{},{},{},{}", row * 500, 9000 - row * 400, row * 333, row % 2));
    let graded = rows(20, |row| format!("{},{},{}", row % 7, row % 3, ["a", "b"][row % 2]));
    let cases = [
        ("2021,2022,2023,2024", &small),
        ("1990,2005,2010,2020", &large),
        ("400,410,420,430", &large),
        ("850,620,940,77", &small),
        ("5,1,grade", &graded),
    ];
    for (first, rest) in cases {
        let file = text(&format!("{first}\n{rest}"));
        assert_fails(Table::open(file.clone()), &["line 1", "--header", "--no-header"]);
        let table = Table::builder().header(true).open(file.clone())?;
        assert_eq!(whole(&table.examples()), whole(&Table::open(text(rest))?.examples()));
        assert_eq!(Table::builder().header(false).open(file.clone())?.examples().len(), Some(21));
        // The schema has the names, so the header is no longer ambiguous.
        assert_eq!(Table::builder().schema(table.schema()).open(file)?.examples().len(), Some(20));
    }
    assert_fails(Table::open(text("2021,2022\n7,0\n3,1")), &["line 1", "--no-header"]);
    assert_fails(Table::open(text("id,2021,y\n7,5,0\n3,4,1\n9,2,0")), &["line 1", "--header"]);
    Ok(())
}

#[test]
fn a_header_is_found_by_known_names_or_unique_words() -> Result<()> {
    let graded = "0.5,1,2,a\n1.5,3,4,b\n".repeat(10);
    assert_eq!(Table::open(text(&format!("0,1,2,3\n{graded}")))?.examples().len(), Some(20));
    let named = Table::builder().label_column("grade");
    assert_eq!(
        named.open(text(&format!("2022,2023,2024,grade\n{graded}")))?.examples().len(),
        Some(20)
    );

    let answers = "yes,no,flu\nno,no,cold\nyes,yes,cold\n".repeat(2);
    let table = Table::open(text(&format!("cough,fever,flu\n{answers}")))?;
    assert_eq!(whole(&table.examples()), whole(&Table::open(text(&answers))?.examples()));
    assert_fails(Table::open(text(&format!("cough,fever,flu\n{answers}").repeat(2))), &["line 8"]);
    Ok(())
}

#[test]
fn a_first_row_of_rare_or_known_words_is_data() -> Result<()> {
    let late = format!("5,rare\n{}6,rare", "1,a\n9,b\n".repeat(150));
    assert_eq!(Table::open(text(&late))?.examples().len(), Some(302));

    let training = Table::open(text(&"sun,warm,yes\nrain,cold,no\n".repeat(2)))?;
    let new = Table::builder().schema(training.schema()).unlabelled(true);
    assert_eq!(new.open(text("sun,warm\nrain,cold"))?.examples().len(), Some(2));
    Ok(())
}

#[test]
fn a_header_may_lack_a_cell_above_the_rows_names() -> Result<()> {
    let expected = Table::open(text("x,y,kind\n0.5,3,a\n0.7,1,b\n0.2,2,a"))?;
    let from_r = "\"x\" \"y\" \"kind\"\n\"4\" 0.5 3 \"a\"\n\"1\" 0.7 1 \"b\"\n\"9\" 0.2 2 \"a\"";
    for content in [from_r.to_owned(), from_r.replace(' ', ","), from_r.replace(' ', "\t")] {
        let table = Table::open(text(&content))?;
        assert_eq!(whole(&table.examples()), whole(&expected.examples()), "{content}");
        assert_eq!(table.schema().label_name(), Some("kind"));
    }
    Ok(())
}
