//! What a table's columns become.

use tealight_data::{Result, Schema, Slot, Table};

use crate::support::*;

const FRUIT: &str = "kind,colour,size\nplum,red,10\nfig,green,30\nplum,green,10\nfig,red,30\n";

fn fruit() -> Result<Table> {
    Table::builder().label_column("kind").open(text(FRUIT))
}

#[test]
fn numbers_are_scaled_and_words_are_one_hot() -> Result<()> {
    for column in ["kind", " KIND", "1"] {
        let table = Table::builder().label_column(column).open(text(FRUIT))?;

        assert_eq!(inputs(&table.examples()), [1., 0., -1., 0., 1., 1., 0., 1., -1., 1., 0., 1.]);
        assert_eq!(targets(&table.examples()), [1, 0, 1, 0]);
        assert_eq!(table.schema().input_width(), 3);
        assert_eq!(table.examples().id_limits().largest(Slot::Target(0)), Some(1));
    }
    Ok(())
}

#[test]
fn a_column_that_is_not_there_is_refused_with_those_that_are() {
    let open = |column, content| Table::builder().label_column(column).open(text(content));
    assert_fails(open("price", FRUIT), &["\"price\"", "\"kind\", \"colour\", \"size\""]);
    assert_fails(open("0", FRUIT), &["from 1 to 3"]);
    assert_fails(open("price", "1,2\n3,4"), &["no header"]);
    assert_fails(open("a", "a,a,b\n1,2,3"), &["several columns"]);
}

#[test]
fn classes_sort_as_numbers_and_codes_keep_their_spelling() -> Result<()> {
    let cases: [(_, &[&str]); 4] = [
        (["10", "9", "9.0", "-1"], &["-1", "9", "10"]),
        (["007", "010", "007", "100"], &["007", "010", "100"]),
        (["18-24", "25-34", "65+", "65+"], &["18-24", "25-34", "65+"]),
        (["+", "-", "-", "+"], &["+", "-"]),
    ];
    for (labels, classes) in cases {
        let table = Table::open(text(&labels.map(|label| format!("1,{label}\n")).concat()))?;
        assert_eq!(table.schema().classes().unwrap(), classes);
    }
    Ok(())
}

#[test]
fn a_regression_target_keeps_its_units() -> Result<()> {
    let table = Table::builder().regression(true).open(text("x;price\n5;1,5\n5;-200"))?;
    assert_eq!(table.schema().target_mean_and_deviation(), Some((-99.25, 100.75)));
    let batch = whole(&table.examples());

    assert_eq!(batch.inputs()[0].as_floats(), Some(&[0.0, 0.0][..]));
    assert_eq!(batch.targets()[0].as_floats(), Some(&[1.5, -200.0][..]));
    assert_eq!((batch.targets()[0].row_shape(), table.schema().classes()), (&[1][..], None));
    Ok(())
}

#[test]
fn columns_can_be_left_out_or_declared_as_categories() -> Result<()> {
    let file = text("zip,region,kind,day\n1000,NA,a,2020-01-01\n2000,EU,b,2020-01-02\n");
    let table = Table::builder().ignore(["day"]).categories(["zip", "2"]).open(file.clone())?;

    assert_eq!(inputs(&table.examples()), [1., 0., 1., 0., 0., 1., 0., 1.]);
    assert_eq!(table.schema().label_name(), Some("kind"));
    let again = Table::builder().schema(table.schema()).open(file)?;
    assert_eq!(whole(&again.examples()), whole(&table.examples()));
    Ok(())
}

/// A name, and the cell in each row.
type Column<T> = (&'static str, fn(usize) -> T);

fn rows(count: usize, row: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| row(index) + "\n").collect()
}

#[test]
fn what_trains_but_may_be_a_mistake_gets_a_warning() -> Result<()> {
    let cases = [
        (",x,kind\n0,5,a\n1,6,b\n", "row numbers"),
        ("x,y,kind\n1,low,a\n2,low,b\n3,7,a\n", "more words than numbers in column \"y\""),
        ("1,0.5\n2,1.5\n", "fractions as classes"),
        ("1,0,\n2,1,\n", "column with no values"),
    ];
    for (content, warning) in cases {
        assert_warns(Table::open(text(content))?.warnings(), warning);
    }
    Ok(())
}

#[test]
fn measurements_are_neither_classes_nor_categories_unless_declared() -> Result<()> {
    let prices = text(&rows(30, |row| format!("1,{row}.5")));
    assert_fails(Table::open(prices.clone()), &["30 different", "--regression", "--categories 2"]);
    assert_eq!(
        Table::builder().categories(["2"]).open(prices)?.schema().classes().unwrap().len(),
        30
    );

    for repeats in [1, 3] {
        let units = text(&rows(99, |row| format!("{} mm,{}", row / repeats, row % 2)));
        assert_fails(Table::open(units.clone()), &["\"0 mm\"", "remove the units", "--ignore 1"]);
        let declared = Table::builder().categories(["1"]).open(units)?;
        assert_eq!(declared.schema().input_width(), 99 / repeats);
    }
    Ok(())
}

#[test]
fn a_column_that_numbers_or_names_the_rows_is_no_feature() -> Result<()> {
    let clean = rows(40, |row| format!("{},{}", row * 7 % 9, row / 20));
    let expected = whole(&Table::open(text(&clean))?.examples());
    let cases: [Column<String>; 8] = [
        ("n", |row| (row + 1).to_string()),
        ("n", |row| (row + row / 15).to_string()),
        ("Unnamed: 0", |row| (row * 11 % 13).to_string()),
        ("PassengerId", |row| (892 + row).to_string()),
        ("customer_id", |row| (row * 17 % 41).to_string()),
        ("序号", |row| format!("{:03}", 5 * row)),
        ("name", |row| format!("guest {row}")),
        ("note", |_| "NA".into()),
    ];
    for (name, cell) in cases {
        let lines = clean.lines().enumerate().map(|(row, rest)| format!("{},{rest}\n", cell(row)));
        let table = Table::open(text(&format!("{name},x,kind\n{}", String::from_iter(lines))))?;
        assert_eq!(whole(&table.examples()), expected, "{name}");
        assert_warns(table.warnings(), "is left out");
    }
    Ok(())
}

#[test]
fn a_measurement_is_not_taken_for_row_numbers() -> Result<()> {
    let table = |name: &str, cell: fn(usize) -> usize| {
        let rows = rows(48, |row| format!("{},{},{}", cell(row), row % 5, row % 2));
        text(&format!("{name},x,kind\n{rows}"))
    };
    let cases: [Column<usize>; 4] = [
        ("hour", |row| row % 24),
        ("acid", |row| row * 5 % 53),
        ("store_id", |row| row % 30),
        ("size", |row| row * row),
    ];
    for (name, cell) in cases {
        assert_eq!(Table::open(table(name, cell))?.schema().input_width(), 2, "{name}");
    }
    let years = table("year", |row| 1970 + row);
    assert_fails(Table::open(years.clone()), &["--ignore \"year\"", "--numbers \"year\""]);
    for (name, file) in [("year", years), ("Id", table("Id", |row| row))] {
        assert_eq!(Table::builder().numbers([name]).open(file)?.schema().input_width(), 2);
    }
    let only_feature = text(&rows(20, |row| format!("{row},{}", row / 10)));
    assert_eq!(Table::open(only_feature)?.schema().input_width(), 1);
    Ok(())
}

#[test]
fn two_spellings_of_one_word_are_refused_and_signs_make_other_words() -> Result<()> {
    for (first, second) in
        [("cat", "Cat"), ("cat", "cat."), ("cat", "ｃａｔ"), ("猫", "猫。"), ("a b", "a_b")]
    {
        for content in
            [format!("1,{first}\n2,dog\n3,{second}"), format!("{first},1\ndog,2\n{second},1")]
        {
            let skipping = Table::builder().skip_bad_rows(true);
            assert_fails(skipping.open(text(&content)), &["line 3", first, second, "--categories"]);
            assert_eq!(
                skipping.categories(["1", "2"]).open(text(&content))?.examples().len(),
                Some(3)
            );
        }
    }
    for pair in [[">=15min", "<15min"], ["A-", "A"], ["1.5 l", "15 l"], ["C", "C++"]] {
        let table = Table::open(text(&format!("1,{}\n2,{}", pair[0], pair[1])))?;
        assert_eq!((table.schema().classes().unwrap().len(), table.warnings()), (2, &[][..]));
    }
    let known = Table::builder().schema(fruit()?.schema());
    assert_fails(known.open(text("fig,Red,20")), &["line 1", "\"Red\"", "spelt it \"red\""]);

    let separate = Table::builder().targets(text("Aa\nAA\naa"));
    assert_fails(separate.open(text("5\n2\n7")), &["line 2", "--categories label"]);
    assert_eq!(
        targets(&separate.categories(["label"]).open(text("5\n2\n7"))?.examples()),
        [1, 0, 2]
    );
    Ok(())
}

#[test]
fn a_scan_holds_only_so_many_categories_and_columns() {
    let names = rows(20_002, |row| format!("n{},{}", row / 2, row % 2));
    assert_fails(Table::open(text(&names)), &["column 1", "more than 10000", "--ignore 1"]);

    let folder = Folder::new();
    let essays = rows(12, |row| format!("a,n{}{},{}", row / 2, "x".repeat(1 << 20), row % 2));
    assert_fails(Table::open(folder.file("essays", essays)), &["4194304 bytes", "--ignore 2"]);
    let wide = folder.file("wide", rows(2, |row| format!("{}{row}", "1,".repeat(1 << 17))));
    assert_fails(Table::open(wide), &["line 1", "more than 131072 columns"]);
}

#[test]
fn an_option_that_contradicts_a_schema_is_refused() -> Result<()> {
    let table = fruit()?;
    let known = || Table::builder().schema(table.schema());
    for builder in
        [known().ignore(["size"]), known().categories(["3"]), known().label_column("Size")]
    {
        assert_fails(builder.open(text(FRUIT)), &["in another way"]);
    }
    let agreeing = known().label_column("1").ignore(["note"]).categories(["colour"]);
    assert_eq!(whole(&agreeing.open(text(FRUIT))?.examples()), whole(&fruit()?.examples()));
    Ok(())
}

#[test]
fn the_summary_shows_what_was_read_and_stays_short() -> Result<()> {
    let content = "id;size;colour;kind\n7;1.250,5;;plum\n8;2;red;fig\n9;;green;fig\nbad\n";
    let table = Table::builder().ignore(["id"]).skip_bad_rows(true).open(text(content))?;
    let expected = [
        "rows        3, and 1 skipped",
        r#"label       "kind", with 2 classes: "fig", "plum""#,
        r#"numbers     "size" (1 missing)"#,
        r#"categories  "colour" (2 values, 1 missing)"#,
        r#"left out    "id""#,
        r#"line 2      "size" = 1250.5, "colour" = missing; label "plum""#,
    ];
    assert_eq!(table.summary()?, expected.join("\n"));

    let wide =
        Table::open(text(&rows(2, |row| format!("{}{row}", "5,".repeat(1000)))))?.summary()?;
    assert!(wide.contains("column 12 and 988 more") && wide.len() < 600, "{wide}");
    Ok(())
}

#[test]
fn labels_may_come_from_a_file_of_their_own() -> Result<()> {
    let features = "colour,size\nred,10\ngreen,30\n\ngreen,10\nred,30";
    let files =
        ["plum\nfig\nplum\nfig", "kind\nbig plum\nbig fig\nbig plum\nbig fig", "y\n8\n3\n8\n3"];
    for labels in files {
        let table = Table::builder().targets(text(labels)).open(text(features))?;
        assert_eq!(whole(&table.examples()), whole(&fruit()?.examples()), "{labels}");
    }
    let rare = Table::builder().targets(text("yak\ngnu\nelk")).open(text("1\n2\n3"))?;
    assert_eq!(targets(&rare.examples()), [2, 1, 0]);
    let wide = Table::builder().targets(text(FRUIT));
    assert_fails(wide.open(text(features)), &["3 columns", "--label-column"]);
    assert_eq!(targets(&wide.label_column("kind").open(text(features))?.examples()), [1, 0, 1, 0]);
    Ok(())
}

#[test]
fn rows_never_shift_against_their_labels() -> Result<()> {
    let folder = Folder::new();
    let open = |features, labels| {
        let builder = Table::builder().skip_bad_rows(true).targets(folder.file("y.csv", labels));
        builder.open(folder.file("x.csv", features))
    };
    assert_eq!(targets(&open("1,1\n2,x\n3,3\n4,4\n", "5\n6\nNA\n8\n")?.examples()), [0, 1]);
    assert_fails(open("1,1\n2,2\n3,3\n", "0\n1\n"), &["x.csv, line 3", "y.csv has ended"]);
    assert_fails(open("1,1\n2,2\n", "0\n1\n0\n"), &["y.csv, line 3", "x.csv has ended"]);
    assert_fails(open("1,1\n\n3,3\n", "0\n1\n\n"), &["x.csv", "y.csv", "line 3", "empty rows"]);
    Ok(())
}

#[test]
fn a_split_holds_out_a_share_of_each_class_and_scales_by_the_rest() -> Result<()> {
    let class = |row: usize| usize::from(row >= 80) + usize::from(row >= 100);
    let sorted: String = (0..101).map(|row| format!("{},{}\n", row * row, class(row))).collect();
    let (train, validation, schema) = Table::open(text(&sorted))?.split(0.2)?;

    assert_eq!(targets(&validation), [vec![0; 16], vec![1; 4]].concat());
    assert_eq!(targets(&train), [vec![0; 64], vec![1; 16], vec![2]].concat());
    let scaled = inputs(&train);
    let mean = |power| scaled.iter().map(|value| value.powi(power)).sum::<f32>() / 81.0;
    assert!(mean(1).abs() < 1e-5 && (mean(2) - 1.0).abs() < 1e-5);

    let again = Table::builder().schema(&schema).open(text(&sorted))?.split(0.2)?;
    assert_eq!((whole(&again.0), whole(&again.1)), (whole(&train), whole(&validation)));
    assert_ne!(train.fingerprint(), validation.fingerprint());
    assert_fails(fruit()?.split(1.0), &["below 1"]);
    Ok(())
}

#[test]
fn a_saved_schema_reads_a_validation_file_as_training_was_read() -> Result<()> {
    let (folder, table) = (Folder::new(), fruit()?);
    let path = folder.path("schema.json");
    table.schema().save(&path)?;
    let schema = Schema::load(&path)?;
    assert_eq!(&schema, table.schema());

    let builder = Table::builder().schema(&schema);
    for content in ["size;kind;note;colour\n50;plum;x;green", "plum,green,50"] {
        let validation = builder.open(text(content))?.examples();
        assert_eq!((inputs(&validation), targets(&validation)), (vec![0., 1., 3.], vec![1]));
    }
    let unseen = builder.open(text("fig,blue,20"))?;
    assert_eq!(inputs(&unseen.examples()), [0.0; 3]);
    assert_warns(unseen.warnings(), "\"blue\"");
    assert_fails(builder.open(text("fig,red,1\npear,red,1")), &["line 2", "\"pear\""]);
    assert_fails(builder.open(text("colour,size\nred,1")), &["label's column is missing"]);
    assert_fails(builder.open(text("fig,red,1,1")), &["found 4 columns", "had 3"]);

    let newer = std::fs::read_to_string(&path).unwrap().replace("table-2", "table-3");
    std::fs::write(&path, newer).unwrap();
    assert_fails(Schema::load(&path), &["schema.json", "this version"]);
    Ok(())
}

#[test]
fn a_cached_table_is_the_same_until_a_cell_changes() -> Result<()> {
    let folder = Folder::new();
    let rows: String =
        (0..12_000).map(|row| format!("{:.20},{}\n", row as f64 / 7.0, row % 3)).collect();
    let train = |last| Table::open(folder.file("table", format!("{rows}{last}")))?.split(0.2);
    let (first, again, changed) = (train("1,0")?, train("1,0")?, train("2,0")?);

    assert_eq!((first.0.fingerprint(), &first.2), (again.0.fingerprint(), &again.2));
    assert_eq!(whole(&first.0), whole(&again.0));
    assert_ne!(first.0.fingerprint(), changed.0.fingerprint());
    assert_eq!(std::fs::read_dir(folder.path("cache")).unwrap().count(), 2);

    // A schema that was learnt from the file needs no scan of its own, but another does.
    let read = |schema| Table::builder().schema(schema).open(folder.files(&["table"]))?.split(0.2);
    assert_eq!(whole(&read(&changed.2)?.0), whole(&changed.0));
    assert_eq!(std::fs::read_dir(folder.path("cache")).unwrap().count(), 2);
    let other = Table::open(text("4,0\n6,1\n5,2\n5,-1"))?;
    assert_eq!(targets(&read(other.schema())?.1).iter().max(), Some(&3));
    Ok(())
}
