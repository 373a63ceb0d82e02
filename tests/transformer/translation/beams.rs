//! The search itself, on made-up probabilities.

use tealight::models::{BeamSearch, Beams};

use super::*;
use crate::support::*;

/// Searches on the CPU, where `next` gives the probabilities that follow an id.
fn search(
    search: BeamSearch,
    max_lengths: &[usize],
    next: fn(u32) -> [f32; 4],
) -> Result<Vec<Vec<u32>>> {
    search.run(START_AND_STOP, max_lengths, |beams: &Beams| {
        let ids = beams.last_ids().to_ids()?;
        Tensor::new(
            Vec::from_iter(ids.iter().flat_map(|&id| next(id)).map(f32::ln)),
            [ids.len(), 4],
        )
    })
}

/// Runs alone, because other tests read the memory ledger.
fn exclusive(body: impl Fn() -> Result<()>) -> Result<()> {
    on_every_device(|device| if device.is_cpu() { body() } else { Ok(()) })
}

#[test]
fn a_wider_beam_finds_what_greedy_decoding_misses() -> Result<()> {
    // The likelier first id, 2, leads nowhere likely.
    let garden_path = |id| match id {
        START => [0.0, 0.0, 0.6, 0.4],
        2 => [0.0, 0.4, 0.3, 0.3],
        _ => [0.0, 0.9, 0.05, 0.05],
    };
    exclusive(|| {
        assert_eq!(search(BeamSearch::new(1), &[9], garden_path)?, [[2]]);
        assert_eq!(search(BeamSearch::new(2), &[9], garden_path)?, [[3]]);
        Ok(())
    })
}

#[test]
fn a_length_penalty_favours_longer_outputs() -> Result<()> {
    let next = |id| if id == START { [0.0, 0.55, 0.45, 0.0] } else { [0.0, 1.0, 0.0, 0.0] };
    exclusive(|| {
        assert_eq!(search(BeamSearch::new(2).length_penalty(0.0), &[9], next)?, [[0; 0]]);
        assert_eq!(search(BeamSearch::new(2), &[9], next)?, [[2]]);
        Ok(())
    })
}

#[test]
fn outputs_that_never_stop_are_cut_off_and_hold_no_excluded_id() -> Result<()> {
    exclusive(|| {
        let found =
            search(BeamSearch::new(1).excluding([2]), &[2, 0, 3], |_| [0.5, 0.0, 0.4, 0.1])?;
        assert_eq!(found, [vec![3; 2], vec![], vec![3; 3]]);
        Ok(())
    })
}

#[test]
fn bad_settings_and_nan_are_refused() -> Result<()> {
    exclusive(|| {
        let even = |_| [0.25; 4];
        assert_refused(search(BeamSearch::new(0), &[1], even), &["width is 0"]);
        assert_refused(
            search(BeamSearch::new(1).length_penalty(f64::NAN), &[1], even),
            &["penalty"],
        );
        assert_refused(search(BeamSearch::new(1), &[1], |_| [0.5, 0.5, f32::NAN, 0.0]), &["NaN"]);
        Ok(())
    })
}

#[test]
fn the_likeliest_classes_of_a_tiled_head_are_those_of_its_whole_logits() -> Result<()> {
    let (rows, classes, count) = (530, 4099, 3);
    on_every_device(|device| {
        let head = prepared(SoftmaxHead::new(3, classes), device)?;
        let logits = head.forward(&random(0, &[rows, 3], device)?.scale(30.0)?)?;
        let found = logits.likeliest(count)?;
        let whole = logits.to_device(Device::cpu())?.log_softmax(1)?.to_vec()?;
        assert_eq!(found.len(), rows);
        for (found, row) in found.iter().zip(whole.chunks(classes)) {
            let mut best = row.to_vec();
            best.select_nth_unstable_by(count, |a, b| b.total_cmp(a));
            best[..count].sort_by(|a, b| b.total_cmp(a));
            let stated = Vec::from_iter(found.iter().map(|&(_, own)| own));
            assert_close(&stated, &best[..count], 1e-5);
            assert_close(
                &stated,
                &Vec::from_iter(found.iter().map(|&(id, _)| row[id as usize])),
                1e-5,
            );
        }
        Ok(())
    })
}
