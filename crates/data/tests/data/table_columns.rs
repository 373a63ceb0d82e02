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

#[test]
fn likely_mistakes_get_a_warning() -> Result<()> {
    let measurements: String = (0..30).map(|row| format!("1,{row}.5\n")).collect();
    let with_units: String = (0..99).map(|row| format!("{} mm,{}\n", row / 3, row % 2)).collect();
    let cases = [
        (",x,kind\n0,5,a\n1,6,b\n", "row numbers"),
        ("x,kind\n1,Cat\n2,cat\n", "both \"Cat\" and \"cat\""),
        ("x,y,kind\n1,low,a\n2,low,b\n3,7,a\n", "more words than numbers in column \"y\""),
        (&measurements, "regression"),
        ("1,0.5\n2,1.5\n", "fractions as classes"),
        (&with_units, "\"0 mm\""),
        ("1,0,\n2,1,\n", "column with no values"),
    ];
    for (content, warning) in cases {
        assert_warns(Table::open(text(content))?.warnings(), warning);
    }
    let names: String = (0..10_001).map(|row| format!("n{row},{}\n", row % 2)).collect();
    assert_fails(Table::open(text(&names)), &["column 1", "more than 10000"]);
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
    assert_eq!(targets(&open("1,1\n2,?\n3,3\n4,4\n", "5\n6\nNA\n8\n")?.examples()), [0, 1]);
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

    let newer = std::fs::read_to_string(&path).unwrap().replace("table-1", "table-2");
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
    Ok(())
}
