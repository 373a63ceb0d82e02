//! Missing values.

use tealight_data::{Result, Table};

use crate::support::*;

#[test]
fn a_missing_feature_is_filled_in_and_marked() -> Result<()> {
    for missing in ["", "NA", "null", "?", "#DIV/0!", "#NAME?", "#WERT!", "<NA>", "\\N", "Err:502"]
    {
        let content =
            format!("x,soil,y\n1,sand,a\n{missing},clay,b\n3,{missing},a\n{missing},clay,b\n");
        let table = Table::open(text(&content))?;
        let rows = [
            [-1., 0., 1., 0., 0.],
            [0., 1., 0., 1., 0.],
            [1., 0., 0., 1., 1.],
            [0., 1., 0., 1., 0.],
        ];

        assert_eq!(inputs(&table.examples()), rows.concat(), "{missing}");
        assert_eq!(table.schema().input_width(), 5);
        assert_fails(
            Table::open(text(&format!("{content}2,sand,{missing}"))),
            &["line 6", "no value"],
        );
    }
    let tags = Table::open(text("1,#rust\n2,#1\n3,#why?\n4,#rust"))?;
    assert_eq!(tags.schema().classes().unwrap(), ["#1", "#rust", "#why?"]);
    Ok(())
}

#[test]
fn held_out_rows_do_not_affect_imputation() -> Result<()> {
    // The labels tell the rows apart, and do not change which are held out.
    let split = |row: &dyn Fn(usize) -> String| {
        let rows: String =
            (0..20).map(|index| format!("{},{}\n", row(index), index * 7 % 20)).collect();
        Table::builder().regression(true).open(text(&format!("x,soil,y\n{rows}")))?.split(0.7)
    };
    let held_out = whole(&split(&|index| format!("{},sand", index % 3))?.1);
    let held_out = held_out.targets()[0].as_floats().unwrap();
    let row = |index: usize| match held_out.contains(&((index * 7 % 20) as f32)) {
        true => "1000,clay".to_owned(),
        false => "4,sand".to_owned(),
    };
    let schema = split(&row)?.2;

    let new = |content| Table::builder().schema(&schema).unlabelled(true).open(text(content));
    let filled = new("x,soil\nNA,NA")?;
    assert_eq!(inputs(&filled.examples()), inputs(&new("x,soil\n4,sand")?.examples()));
    assert!(filled.warnings().len() == 2 && filled.warnings()[0].contains("training had none"));
    Ok(())
}

#[test]
fn missing_values_neither_hide_a_row_nor_shift_its_columns() -> Result<()> {
    let sparse = Table::open(text("sand,,,a\nclay,1,2,b\nsand,3,4,a\n"))?;
    assert_eq!(targets(&sparse.examples()), [0, 1, 0]);

    let training = Table::builder().label_column("1").open(text("a,1,5\nb,3,7"))?;
    let new = Table::builder().schema(training.schema()).unlabelled(true);
    assert_fails(new.open(text("?,3,\n?,1,")), &["last column is empty", "header"]);
    assert_eq!(inputs(&new.open(text("?,3,NA"))?.examples()), [1.0, 0.0]);
    Ok(())
}
