use tealight_data::{Batching, Files, Result, Slot, TextCorpus, Vocabulary, WordTokenizer};

use crate::support::*;

fn distinct_words(count: usize) -> String {
    (0..count).map(|number| format!("w{number} ")).collect()
}

#[test]
fn each_position_has_the_next_word_as_its_target() -> Result<()> {
    let corpus = TextCorpus::from_text("b a c\n\nalone\n  \na b a")?;
    let batch = whole(&corpus.next_word());

    assert_eq!(corpus.vocabulary().words(), ["<pad>", "<unk>", "a", "b", "c", "alone"]);
    assert_eq!(corpus.word_counts(), [0, 0, 3, 2, 1, 1]);
    assert_eq!(sequences(&batch.inputs()[0]), [[3, 2], [2, 3]]);
    assert_eq!(sequences(&batch.targets()[0]), [[2, 4], [3, 2]]);
    Ok(())
}

#[test]
fn every_prefix_is_an_example() -> Result<()> {
    let prefixes = TextCorpus::from_text("a b c d\ne f")?.prefixes();

    assert_eq!(sequences(&whole(&prefixes).inputs()[0]), [&[2][..], &[2, 3], &[2, 3, 4], &[6]]);
    assert_eq!(targets(&prefixes), [3, 4, 5, 7]);
    let by_length = Batching::examples(9).shuffle(false).bucket_by_length(true);
    assert_eq!(target_ids(&epoch(&prefixes, &by_length, 0)), [3, 7, 4, 5]);
    Ok(())
}

#[test]
fn both_forms_hold_out_the_same_last_lines() -> Result<()> {
    let text: String = (0..10).map(|line| distinct_words(2 + line * line) + "\n").collect();
    let corpus = TextCorpus::from_text(&text)?;
    let (lines, prefixes) = (corpus.next_word().split(0.2), corpus.prefixes().split(0.2));

    assert_eq!(whole(&lines.1).lengths().collect::<Vec<_>>(), [65, 82]);
    assert_eq!(targets(&lines.0), targets(&prefixes.0));
    assert_eq!(targets(&lines.1), targets(&prefixes.1));
    Ok(())
}

#[test]
fn the_vocabulary_limit_counts_padding_and_unknown() -> Result<()> {
    let text = Files::from_text(&distinct_words(300));
    let corpus = TextCorpus::builder().vocabulary_limit(100).open(text.clone())?;
    let ids = targets(&corpus.next_word());

    assert_eq!((corpus.vocabulary().len(), ids.iter().max()), (100, Some(&99)));
    assert_eq!(ids.last(), Some(&Vocabulary::UNKNOWN));
    assert_eq!(corpus.next_word().id_limits().largest(Slot::Target(0)), Some(99));
    assert_fails(TextCorpus::builder().vocabulary_limit(2).open(text), &["at least 3"]);
    Ok(())
}

#[test]
fn a_book_on_one_line_is_cut_without_losing_a_target() -> Result<()> {
    for words in [1000, 1001, 1002] {
        let book = Files::from_text(&distinct_words(words)).line_limit_bytes(64);
        let dataset = TextCorpus::builder().window(10).open(book)?.next_word();

        assert_eq!(targets(&dataset), (3..words as u32 + 2).collect::<Vec<_>>());
        assert_eq!(whole(&dataset).lengths().max(), Some(10));
    }
    let unspaced = Files::from_text(&"天地玄黄。".repeat(50)).line_limit_bytes(64);
    assert_eq!(TextCorpus::open(unspaced)?.prefixes().len(), Some(199));
    Ok(())
}

#[test]
fn another_text_is_read_with_the_same_ids() -> Result<()> {
    let corpus = TextCorpus::from_text("a b c")?;
    let builder = TextCorpus::builder().tokenizer(corpus.tokenizer());

    assert_eq!(targets(&builder.open(Files::from_text("c new a"))?.next_word()), [1, 2]);
    let again = builder.open(Files::from_text("a b c"))?;
    assert_eq!(again.next_word().fingerprint(), corpus.next_word().fingerprint());
    Ok(())
}

#[test]
fn a_text_without_a_line_of_two_words_is_refused() {
    for text in ["one\ntwo\n", "\n\n", "?! ..."] {
        assert_fails(TextCorpus::from_text(text), &["no line has two words"]);
    }
}

#[test]
fn a_text_that_a_given_tokenizer_mostly_lacks_is_refused() -> Result<()> {
    let builder = TextCorpus::builder().tokenizer(TextCorpus::from_text("a b c")?.tokenizer());
    assert_fails(builder.open(text("a 天地")), &["2 of its 3 words", "vocabulary"]);
    Ok(())
}

#[test]
fn words_that_are_counted_on_disk_rank_as_those_counted_in_memory() -> Result<()> {
    let content = distinct_words(150_000) + "w149999 w70000 w149999 w3 w80000";
    let files = Folder::new();
    let corpus = TextCorpus::builder().vocabulary_limit(8).open(files.file("words", &content))?;

    let expected = ["w149999", "w3", "w70000", "w80000", "w0", "w1"];
    assert_eq!(corpus.vocabulary().words()[2..], expected);
    assert_eq!(corpus.word_counts()[2..], [3, 2, 2, 2, 1, 1]);
    assert_eq!(corpus.tokenizer(), &WordTokenizer::learn([content], 8));
    Ok(())
}
