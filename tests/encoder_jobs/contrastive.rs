//! In-batch negatives that leave equal texts out, against a plain loop.

use tealight::prelude::*;

const WIDTH: usize = 3;

fn directions(count: usize, seed: usize) -> Vec<f32> {
    (0..count * WIDTH)
        .map(|at| ((at * at * 31 + at * 7 + seed) % 1009) as f32 / 500.0 - 1.0)
        .collect()
}

/// The loss in float64, with the rule spelt out for each query and key.
fn plain(queries: &[f32], keys: &[f32], [query_ids, key_ids]: [&[u64]; 2]) -> f64 {
    let units = |values: &[f32]| {
        Vec::from_iter(values.as_chunks::<WIDTH>().0.iter().map(|own| {
            let length = own.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt();
            own.map(|value| f64::from(value) / length)
        }))
    };
    let (queries, keys, mut loss) = (units(queries), units(keys), 0.0);
    for (row, (&[a, b, c], &id)) in queries.iter().zip(query_ids).enumerate() {
        let mut own = vec![id];
        own.extend(
            query_ids.iter().zip(key_ids).filter(|(query, _)| **query == id).map(|pair| pair.1),
        );
        let logit = |key: usize| 5.0 * (a * keys[key][0] + b * keys[key][1] + c * keys[key][2]);
        let counted = (0..keys.len()).filter(|&key| key == row || !own.contains(&key_ids[key]));
        loss += counted.map(|key| logit(key).exp()).sum::<f64>().ln() - logit(row);
    }
    loss
}

#[test]
fn equal_texts_are_no_negatives_in_the_loss_or_its_gradient() -> Result<()> {
    // The second has several tiles, and a first tile that is left out whole for the last rows.
    let few: [Vec<u64>; 2] = [vec![1, 2, 1, 3, 9], vec![7, 8, 9, 8, 4, 2, 5]];
    let many = [
        (0..513).map(|at| at % 400).collect(),
        (0..4200).map(|at| if at < 2200 { 500 } else { at % 900 }).collect(),
    ];
    for device in [Device::cpu()].into_iter().chain(Device::cuda(0)) {
        for [query_ids, key_ids] in [&few, &many] {
            let ids = [&query_ids[..], key_ids];
            let values = [directions(query_ids.len(), 1), directions(key_ids.len(), 2)];
            let [queries, keys] = [0, 1].map(|side| {
                let shape = [ids[side].len(), WIDTH];
                let parameter = Parameter::new(shape, Initializer::ZEROS);
                parameter.set(&Tensor::new(&values[side][..], shape).unwrap()).unwrap();
                parameter
            });
            let [left, right] = [&queries, &keys].map(|own| own.tensor().to_device(device));
            let loss = loss::in_batch_contrastive_by_id(&left?, &right?, 0.2, ids)?;
            loss.backward()?;
            let expected = plain(&values[0], &values[1], ids);
            assert!((f64::from(loss.to_scalar()?) / expected - 1.0).abs() < 1e-5);

            for (side, parameter) in [&queries, &keys].into_iter().enumerate() {
                let gradient = parameter.gradient()?.unwrap().to_vec()?;
                let (at, mut moved) = (gradient.len() - 2 * WIDTH, values.clone());
                moved[side][at] += 1e-4;
                let step = f64::from(moved[side][at] - values[side][at]);
                let slope = (plain(&moved[0], &moved[1], ids) - expected) / step;
                assert!(
                    (f64::from(gradient[at]) - slope).abs() < 5e-3 * slope.abs().max(1.0),
                    "{slope}"
                );
            }
        }
    }
    Ok(())
}
