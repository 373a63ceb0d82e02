//! Fuzzes the readers of an embedding model's pairs, and of unanswered questions.

use tealight::data::{PretrainedTokenizer, PromptedTokenizer, Squad, TextPairs};
use tealight::prelude::*;

use super::fuzzer::fuzz;
use super::{capped, fixture, whole};

#[test]
fn text_pairs() -> Result<()> {
    capped(|| {
        let tokenizer = PretrainedTokenizer::load(fixture("../transformers/bert"))?;
        let own = PromptedTokenizer::new(&tokenizer, "who: ", 12, true)?;
        let tokenizers = [own.clone(), own];
        for (name, seeds) in [
            (
                "pairs.tsv",
                ["query\tanswer\nthe bell\ta mill\né\t\"蜡\"\n", "a b\tc d\te f\ng\th\ti\n"],
            ),
            (
                "pairs.csv",
                ["id,anchor,positive\n1,\"a, b\",c\n", "{\"query\": \"a\", \"pos\": \"b\"}\n"],
            ),
        ] {
            fuzz(name, &seeds, |path| {
                let pairs = TextPairs::builder().open(path, &tokenizers)?;
                let batch = whole(&pairs.examples());
                assert_eq!(batch.inputs().len(), 2 + usize::from(pairs.has_negatives()));
                assert!(batch.lengths().all(|tokens| tokens <= 12));
                assert_eq!(TextPairs::text_ids(&batch, 1).unwrap().len(), batch.len());
                Ok(())
            });
        }
        fuzz("questions.csv", &["id,question,context\n1,Who?,\"Zoë, é\"\n"], |path| {
            let questions = Squad::builder().open_unanswered(path)?;
            assert!(questions.questions().all(|own| !own.unwrap().context().is_empty()));
            Ok(())
        });
        Ok(())
    })
}
