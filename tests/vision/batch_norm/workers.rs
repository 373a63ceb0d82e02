//! Several workers. Naming the CPU several times takes the path of several cards.

use tealight::prelude::BatchStatistics::{Frozen, Groups, WholeBatch};
use tealight::prelude::*;

use super::support::*;

/// Five groups do not divide evenly, and the last batch has a short group and leaves a worker idle.
#[test]
fn workers_share_whole_groups_and_sum_their_statistics() -> Result<()> {
    let data = examples(26)?;
    for statistics in [Groups(4), Frozen] {
        let expected = plainly_trained(statistics, &data, 20, 2)?;
        for (workers, is_sharded, micro_batch) in [(2, false, Some(4)), (3, true, None)] {
            let model = network(statistics, Block::recomputed);
            let shared = trainer(&model, 20).devices(vec![Device::cpu(); workers]);
            let shared = if is_sharded { shared.sharded_optimizer() } else { shared };
            shared.micro_batch(micro_batch).validation(&data).fit(&data, 2)?;
            assert_state(&model, &expected, &(statistics, workers));
        }
    }
    Ok(())
}

#[test]
fn a_norm_that_is_pinned_exists_once_and_hears_from_all_workers() -> Result<()> {
    let (data, model) = (examples(16)?, network(Groups(4), |block| block.on(Device::cpu())));
    trainer(&model, 8).devices([Device::cpu(); 2]).fit(&data, 2)?;
    assert_state(&model, &plainly_trained(Groups(4), &data, 8, 2)?, &"pinned");
    Ok(())
}

#[test]
fn workers_that_cannot_share_the_work_are_refused_with_the_ways_out() -> Result<()> {
    let cases: [(_, &[&str]); 2] = [
        (WholeBatch, &["2 workers", "`0.1` (BatchNorm)", "--batch-norm frozen", "--batch-norm 8"]),
        (Groups(8), &["batches of 8 among 2 workers", "each 8 examples", "smaller groups"]),
    ];
    for (statistics, parts) in cases {
        let model = network(statistics, |block| block);
        assert_refused(
            trainer(&model, 8).devices([Device::cpu(); 2]).fit(&examples(16)?, 1),
            parts,
        );
        assert_eq!(batches_tracked(&model), 0.0);
    }
    Ok(())
}

/// Under MPI each process reads only its share.
#[test]
fn a_process_reads_whole_groups() -> Result<()> {
    let (data, batching) = (examples(18)?, Batching::examples(18).share_groups(Some(4)));
    let first = |batching| data.batches(&batching, 0, 0)?.next().unwrap();
    let whole = first(batching.clone())?;
    for (worker, expected) in [0..8, 8..16, 16..18].into_iter().enumerate() {
        assert_eq!(first(batching.clone().share(worker, 3))?, whole.slice(expected));
    }
    Ok(())
}
