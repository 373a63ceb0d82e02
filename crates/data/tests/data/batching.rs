use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tealight_data::{
    Batch, Batching, DataError, Dataset, Example, Field, Files, Indexable, Result, Table,
};

use crate::support::*;

fn every_batching() -> Vec<Batching> {
    let sizes = [Batching::examples(7), Batching::tokens(40)];
    let orders = [(false, false), (false, true), (true, false), (true, true)];
    let with_orders = |size: Batching| {
        orders.map(|(shuffle, bucket)| size.clone().shuffle(shuffle).bucket_by_length(bucket))
    };
    sizes.into_iter().flat_map(with_orders).collect()
}

#[test]
fn every_example_comes_once_in_the_promised_number_of_batches() -> Result<()> {
    let dataset = numbered(5003);
    for batching in every_batching() {
        for number in 0..2 {
            let batches = epoch(&dataset, &batching, number);
            let mut seen = target_ids(&batches);
            seen.sort_unstable();
            assert_eq!(seen, (0..5003).collect::<Vec<_>>(), "{batching:?}");
            assert_eq!(dataset.batch_count(&batching)?, Some(batches.len()));
        }
    }
    Ok(())
}

#[test]
fn a_late_start_gives_the_same_batches_at_any_prefetch_depth() -> Result<()> {
    for dataset in [numbered(100), Dataset::from_iterator(|_| (0..100).map(numbered_example))] {
        for batching in every_batching() {
            let all = epoch(&dataset, &batching, 3);
            for (depth, first) in [(0, 0), (1, 5), (8, all.len())] {
                let rest = dataset.batches(&batching.clone().prefetch(depth), 3, first)?;
                assert_eq!(rest.collect::<Result<Vec<_>>>()?, all[first..]);
            }
        }
    }
    Ok(())
}

#[test]
fn the_order_follows_the_seed_and_the_epoch() {
    let order = |seed, number| epoch(&numbered(50), &Batching::examples(8).seed(seed), number);

    assert_eq!(order(1, 0), order(1, 0));
    assert_ne!(order(1, 0), order(2, 0));
    assert_ne!(order(1, 0), order(1, 1));
    assert_ne!(order(1, 0), order(0, 1));
}

#[test]
fn every_batch_draws_from_the_whole_of_a_sorted_data_set() {
    for batch in epoch(&numbered(10_000), &Batching::examples(200), 0) {
        let mut tenths = [false; 10];
        target_ids(&[batch]).iter().for_each(|&number| tenths[number as usize / 1000] = true);
        assert_eq!(tenths, [true; 10]);
    }
}

#[test]
fn buckets_hold_like_lengths_and_come_in_mixed_order() {
    let batches = epoch(&numbered(900), &Batching::examples(10).bucket_by_length(true), 0);

    assert!(batches.iter().all(|batch| batch.lengths().min() == batch.lengths().max()));
    assert!(!batches.iter().map(Batch::tokens).is_sorted());
}

#[test]
fn only_a_single_example_may_pass_the_token_budget() {
    for dataset in [numbered(90), Dataset::from_iterator(|_| (0..90).map(numbered_example))] {
        for shuffle in [false, true] {
            let batches = epoch(&dataset, &Batching::tokens(7).shuffle(shuffle), 0);
            assert!(batches.iter().all(|batch| batch.tokens() <= 7 || batch.len() == 1));
            assert!(batches.iter().any(|batch| batch.len() > 2));
        }
    }
}

#[test]
fn short_epochs_go_on_where_the_last_one_ended() {
    let batching = Batching::examples(2).shuffle(false).steps_per_epoch(2);
    let numbers = |number| target_ids(&epoch(&numbered(5), &batching, number));

    assert_eq!([numbers(0), numbers(1)], [vec![0, 1, 2, 3], vec![4, 0, 1]]);
}

#[test]
fn an_endless_iterator_ends_with_its_steps() -> Result<()> {
    let endless = Dataset::from_iterator(|epoch| (100 * epoch as u32..).map(numbered_example));
    let batching = Batching::examples(2).steps_per_epoch(2);

    assert_eq!(target_ids(&epoch(&endless, &batching, 1)), [100, 101, 102, 103]);
    assert_eq!(endless.batch_count(&Batching::examples(2))?, None);
    assert!(epoch(&endless.split(0.0).1, &Batching::examples(2), 0).is_empty());
    assert_fails(endless.take(2).batches(&batching, 0, 1)?.next().unwrap(), &["ended after 1"]);
    Ok(())
}

#[test]
fn sizes_of_zero_are_refused() {
    assert_fails(numbered(3).batches(&Batching::examples(0), 0, 0), &["batch size"]);
    let endless = Batching::examples(1).steps_per_epoch(4);
    assert_fails(numbered(3).take(0).batch_count(&endless), &["no examples"]);
}

#[test]
fn an_error_or_a_panic_in_the_background_reaches_the_caller() -> Result<()> {
    let is_fourth = |example: &Example| *example == numbered_example(3);
    let failing = numbered(9).try_map(move |example| {
        if is_fourth(&example) { Err(DataError::custom("no such photo")) } else { Ok(example) }
    });
    let panicking = numbered(9).map(move |example| {
        assert!(!is_fourth(&example), "no such photo");
        example
    });
    for dataset in [failing, panicking] {
        for depth in [0, 2] {
            let batching = Batching::examples(2).shuffle(false).prefetch(depth);
            let mut batches = dataset.batches(&batching, 0, 0)?;
            assert_eq!(batches.next().unwrap()?.len(), 2);
            assert_fails(batches.next().unwrap(), &["no such photo"]);
            assert!(batches.next().is_none());
        }
    }
    Ok(())
}

struct Counted(Arc<AtomicUsize>);

impl Indexable for Counted {
    fn len(&self) -> usize {
        1_000_000_000
    }

    fn get(&self, index: usize) -> Result<Example> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(numbered_example(index as u32))
    }
}

#[test]
fn prefetch_is_bounded_starts_anywhere_and_ends_on_drop() -> Result<()> {
    let reads = Arc::new(AtomicUsize::new(0));
    let dataset = Dataset::from_indexable(Counted(reads.clone()));
    reads.store(0, Ordering::Relaxed);

    let mut batches = dataset.batches(&Batching::examples(10).prefetch(3), 0, 90_000_000)?;
    batches.next().unwrap()?;
    drop((batches, dataset));

    assert_eq!(Arc::strong_count(&reads), 1);
    assert!(reads.load(Ordering::Relaxed) <= (1 + 3) * 10);
    Ok(())
}

#[test]
fn the_longest_batch_is_found_wherever_its_examples_stand() -> Result<()> {
    let line = |length: usize| Example::new(Field::id_sequence(vec![0; length]), Field::id(0));
    let data = Dataset::from_examples([2, 9, 1, 7, 3, 8, 1].map(line))?;
    let lengths = |data: &Dataset, batching| {
        data.longest_batch(&batching).unwrap().map(|batch| Vec::from_iter(batch.lengths()))
    };

    assert_eq!(lengths(&data, Batching::examples(4)), Some(vec![9, 8, 7, 9]));
    assert_eq!(lengths(&data, Batching::tokens(5)), Some(vec![9]));
    assert_eq!(lengths(&data.map(|example| example), Batching::tokens(24)), Some(vec![9, 8, 9]));
    assert_eq!(lengths(&Dataset::from_iterator(move |_| [line(1)]), Batching::examples(4)), None);
    Ok(())
}

#[test]
fn the_workers_shares_make_up_each_batch_even_where_some_are_empty() -> Result<()> {
    for dataset in [numbered(30), Dataset::from_iterator(|_| (0..30).map(numbered_example))] {
        for (batching, workers) in every_batching().into_iter().zip([3, 9].into_iter().cycle()) {
            let whole = epoch(&dataset, &batching, 1);
            let mut ids = vec![Vec::new(); whole.len()];
            for worker in 0..workers {
                let shares = epoch(&dataset, &batching.clone().share(worker, workers), 1);
                for ((share, whole), ids) in shares.iter().zip(&whole).zip(&mut ids) {
                    assert_eq!(*share, whole.share(worker, workers));
                    assert_eq!(share.first_example(), ids.len());
                    ids.extend(target_ids(std::slice::from_ref(share)));
                }
            }
            assert_eq!(ids.concat(), target_ids(&whole));
        }
    }
    Ok(())
}

#[test]
fn a_worker_reads_only_its_own_share() -> Result<()> {
    let read = Arc::new(AtomicUsize::new(0));
    let counter = read.clone();
    let dataset = numbered(90).map(move |example| {
        counter.fetch_add(1, Ordering::Relaxed);
        example
    });
    read.store(0, Ordering::Relaxed);

    epoch(&dataset, &Batching::examples(9).share(1, 3), 0);

    assert_eq!(read.load(Ordering::Relaxed), 30);
    Ok(())
}

#[test]
fn small_batches_of_a_table_keep_their_order_when_they_are_fetched_in_groups() -> Result<()> {
    let rows = String::from_iter((0..500).map(|row| format!("{row}.5,{}\n", ["a", "b"][row % 2])));
    let data = Table::open(Files::from_text(&format!("size,kind\n{rows}")))?.examples();
    let batches = |depth| epoch(&data, &Batching::examples(3).prefetch(depth), 1);
    assert_eq!(batches(0).len(), 167);
    assert_eq!(batches(2), batches(0));
    Ok(())
}
