use tealight_data::{Result, Table, TableBuilder};

use crate::support::*;

/// The rows of `content`, to be predicted by a model that was trained on `training`.
fn to_predict(builder: TableBuilder, training: &str, content: &str) -> Result<Table> {
    let schema = builder.open(text(training))?.schema().clone();
    Table::builder().schema(&schema).unlabelled(true).skip_bad_rows(true).open(text(content))
}

fn written(table: &Table, outputs: &[&[f32]]) -> Result<String> {
    let mut output = Vec::new();
    let mut writer = table.prediction_writer(&mut output)?;
    outputs.iter().try_for_each(|row| writer.write(row))?;
    writer.finish()?;
    Ok(String::from_utf8(output).unwrap())
}

#[test]
fn rows_to_predict_may_have_their_label_or_not() -> Result<()> {
    let training = "x,kind,y\n0,a,10\n2,b,30\n";
    for content in ["x,y\n3,0", "y,kind,x\n0,,3", "3,0", "3,new,0", "3,?,0"] {
        let table = to_predict(Table::builder().label_column("kind"), training, content)?;

        assert_eq!(inputs(&table.examples()), [2.0, -2.0], "{content}");
        assert!(whole(&table.examples()).targets().is_empty());
    }
    assert_eq!(inputs(&to_predict(Table::builder(), "0,a\n2,b", "3\n5")?.examples()), [2.0, 4.0]);
    Ok(())
}

#[test]
fn each_prediction_names_the_line_that_it_answers() -> Result<()> {
    let table = to_predict(Table::builder(), "x,kind\n1,a\n2,b", "x\n1\n\nbad\n2\n")?;
    let expected = "line,kind,probability\n2,a,0.7500\n5,b,0.9000\n";
    assert_eq!(written(&table, &[&[0.75, 0.25], &[0.9]])?, expected);

    let table = to_predict(Table::builder().regression(true), "1,1,5\n2,2,6", "3,3")?;
    assert_eq!(written(&table, &[&[-1.5]])?, "line,prediction\n1,-1.5\n");
    Ok(())
}

#[test]
fn text_stays_text_in_a_spreadsheet() -> Result<()> {
    let training = "x,@kind\n1,=1+A1\n2,\"a,\"\"b\"\"\"\n3,-1\n";
    let table = to_predict(Table::builder(), training, "1\n2\n3")?;
    let csv = written(&table, &[&[1., 0., 0.], &[0., 1., 0.], &[0., 0., 1.]])?;

    let rows =
        ["line,'@kind,probability", "1,-1,1.0000", "2,'=1+A1,1.0000", r#"3,"a,""b""",1.0000"#];
    assert_eq!(csv.lines().collect::<Vec<_>>(), rows);
    Ok(())
}

#[test]
fn outputs_that_do_not_fit_the_rows_are_refused() -> Result<()> {
    let table = to_predict(Table::builder(), "1,a\n2,b", "3")?;

    assert_fails(written(&table, &[]), &["fewer", "1 rows"]);
    assert_fails(written(&table, &[&[0.5], &[0.5]]), &["more"]);
    assert_fails(written(&table, &[&[0.2, 0.3, 0.5]]), &["3 values", "needs 2"]);
    assert_fails(written(&table, &[&[2.0, -1.0]]), &["softmax"]);
    assert_fails(written(&table, &[&[f32::NAN]]), &["NaN"]);
    Ok(())
}
