//! A predictor's budget, for several threads together.

use std::thread;

use tealight::prelude::*;

use crate::process::alone;
use crate::support::{MIB, peak_resident_bytes};

/// A token takes 64 KiB while it is between these layers.
fn model() -> Sequential {
    let wide = Dense::new(2, 8192);
    Sequential::new().add(wide).add(Lambda::new(Tensor::abs)).add(SoftmaxHead::new(8192, 2))
}

fn requests(count: usize, length: usize) -> Result<Dataset> {
    let example = |index: usize| {
        let values = Vec::from_iter((0..2 * length).map(|at| ((index + at) as f32).sin()));
        Field::float_sequence(values, &[2]).map(Example::unlabelled)
    };
    Ok(Dataset::from_examples((0..count).map(example).collect::<Result<Vec<_>, _>>()?)?)
}

#[test]
fn threads_that_share_a_predictor_stay_inside_one_budget() -> Result<()> {
    alone(&[], || {
        // A whole batch would take 48 MiB.
        let (model, data) = (model(), requests(24, 32)?);
        let budget = peak_resident_bytes() + 36 * MIB;
        let predictor = Predictor::new(&model).memory(format!("{}KiB", budget >> 10));
        let small = predictor.predict(&requests(1, 32)?)?.to_vec()?;
        let too_long = predictor.predict(&requests(1, 4096)?).unwrap_err();
        assert_eq!(too_long.kind(), tealight::ErrorKind::OutOfMemory, "{too_long}");

        let answers = thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(|| predictor.predict(&data)?.to_vec()));
            threads.map(|thread| thread.join().unwrap())
        });
        assert!(peak_resident_bytes() <= budget, "{} > {budget}", peak_resident_bytes());
        drop(predictor);

        let batch = data.batches(&Batching::examples(24).shuffle(false), 0, 0)?.next().unwrap()?;
        let unlimited =
            Pass::inference().run(|| model.forward(&batch.input(0)?)?.softmax(1)?.to_vec())?;
        assert!(peak_resident_bytes() > budget);
        for answers in answers.into_iter().chain([Ok(small)]) {
            assert!(answers?.iter().zip(&unlimited).all(|(own, whole)| (own - whole).abs() < 1e-5));
        }
        Ok(())
    })
}
