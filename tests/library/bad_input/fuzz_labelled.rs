//! Fuzzes the reader of labelled texts, and that of texts to predict for.

use std::path::Path;

use tealight::data::{DataError, LabelledTexts, PretrainedTokenizer, TextRows};
use tealight::prelude::*;

use super::fuzzer::fuzz;
use super::{capped, fixture, whole};

const TABLES: [&str; 2] = [
    "text,label\n\"a,\n\"\"b\",sea\nboats, Art\ncafé,art\n",
    "sentence1\tsentence2\tscore\na\tb\t0.5\nboats\tferry\t-3\n",
];
const LISTS: &str =
    "{\"text\": \"a\", \"labels\": [\"sea\", 2]}\n{\"text\": \"蜡\", \"labels\": []}";

#[test]
fn labelled_texts() -> Result<()> {
    capped(|| {
        let tokenizer = PretrainedTokenizer::load(fixture("bert"))?;
        let read = |path: &Path| {
            let streamed = TextRows::new(path).read(|row| {
                assert!(row.texts.iter().all(|text| !text.is_empty()));
                Ok::<(), DataError>(())
            });
            let texts = LabelledTexts::builder().max_length(8).open(path, &tokenizer)?;
            let (batch, classes) = (whole(&texts.examples()), texts.schema().labels.len() as u32);
            assert!(batch.lengths().all(|length| length <= 8) && !texts.summary().is_empty());
            assert!(batch.targets()[0].as_ids().into_iter().flatten().all(|&id| id < classes));
            Ok(streamed.or_else(|error| {
                if texts.schema().text_columns.len() == 2 { Ok(()) } else { Err(error) }
            })?)
        };
        fuzz("labelled.csv", &TABLES, read);
        fuzz("labelled.jsonl", &[LISTS], read);
        Ok(())
    })
}
