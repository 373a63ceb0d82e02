//! The limit on what a split holds out.

use tealight_data::{Batching, Dataset, Files, HoldOut, Table, TextCorpus};

use crate::support::{epoch, numbered, numbered_example, target_ids};

fn limited(examples: usize) -> HoldOut {
    HoldOut::new(0.2).at_most(examples)
}

fn numbers(dataset: &Dataset) -> Vec<u32> {
    target_ids(&epoch(dataset, &Batching::examples(64).shuffle(false), 0))
}

#[test]
fn a_sample_and_a_stream_stop_at_the_limit_and_the_rest_trains() {
    let stream = Dataset::from_iterator(|_| (0..1000).map(numbered_example));
    for data in [numbered(1000), stream] {
        let (train, validation) = data.split(limited(30));
        let mut all = [numbers(&train), numbers(&validation)].concat();
        all.sort();
        assert_eq!((numbers(&validation).len(), all), (30, Vec::from_iter(0..1000)));
        assert_ne!(train.fingerprint(), data.split(0.2).0.fingerprint());
    }
    let endless = Dataset::from_iterator(|_| (0..).map(numbered_example));
    assert_eq!(numbers(&endless.split(limited(30)).1).len(), 30);
}

#[test]
fn a_limit_that_is_not_reached_changes_nothing() {
    let text = TextCorpus::from_text(&"one two three\n".repeat(50)).unwrap();
    for data in [numbered(100), text.next_word(), text.prefixes()] {
        let ((train, validation), plain) = (data.split(limited(20)), data.split(0.2));
        assert_eq!(train.fingerprint(), plain.0.fingerprint());
        assert_eq!(numbers(&validation), numbers(&plain.1));
    }
}

#[test]
fn a_text_keeps_its_lines_whole_however_uneven_they_are() {
    // Each of the last lines has 10 prefixes, and each other line has one.
    let text = "a b\n".repeat(90) + &"a b c d e f g h i j k\n".repeat(10);
    let corpus = TextCorpus::from_text(&text).unwrap();
    let held_out = |data: Dataset, limit| data.split(limited(limit)).1.len().unwrap();
    assert_eq!(held_out(corpus.next_word(), 7), 7);
    assert_eq!([45, 40, 3].map(|limit| held_out(corpus.prefixes(), limit)), [40, 40, 10]);
}

#[test]
fn a_table_holds_out_the_same_share_of_each_class() {
    let rows =
        (0..1000).map(|row| format!("{},{}\n", row % 7, if row % 4 == 0 { "a" } else { "b" }));
    let table = Table::open(Files::from_text(&format!("x,kind\n{}", String::from_iter(rows))));
    let classes = numbers(&table.unwrap().split(limited(40)).unwrap().1);
    assert_eq!((classes.len(), classes.iter().sum::<u32>()), (40, 30));
}
