//! Predicting without a trainer. `tests/planner` has the budgets.

use std::sync::Arc;
use std::thread;

use tealight::prelude::*;

use crate::support::{WORDS, assert_close, assert_refused, devices, language_model, lines};

fn request(ids: &[u32]) -> Example {
    Example::unlabelled(Field::id_sequence(ids))
}

fn by_hand(model: &Sequential, ids: &[u32]) -> Result<Vec<f32>> {
    let ids = Tensor::ids(ids, [ids.len()])?.with_rows(Rows::sequences([ids.len()])?)?;
    Pass::inference().run(|| model.forward(&ids)?.softmax(1)?.to_vec())
}

#[test]
fn a_predictor_gives_a_trainers_answers_and_metrics() -> Result<()> {
    let data = lines(&[3, 8, 1, 5, 2]);
    let in_f32 = devices().into_iter().map(|device| (device, Precision::F32));
    for (device, precision) in in_f32.chain([(Device::cpu(), Precision::MixedBf16)]) {
        let model = language_model(0.5);
        let trainer = Trainer::new(&model, Adam::new(0.05)).device(device).precision(precision);
        let mut trainer = trainer.batch_size(2).progress(false);
        trainer.fit(&data, 1)?;
        let expected = (trainer.predict(&data)?.to_vec()?, trainer.evaluate(&data)?);
        drop(trainer);

        let predictor = Predictor::new(&model).device(device).precision(precision).batch_size(2);
        assert_eq!((predictor.predict(&data)?.to_vec()?, predictor.evaluate(&data)?), expected);
    }
    Ok(())
}

#[test]
fn threads_share_a_predictor_and_each_gets_its_own_answers() -> Result<()> {
    for device in devices() {
        let model = Arc::new(language_model(0.5));
        let predictor = Predictor::shared(model.clone(), Classification::new());
        let predictor = Arc::new(predictor.device(device).batch_size(2));
        let requests =
            |thread: u32| (1..4).map(move |length| vec![thread; length + thread as usize]);
        let threads = [0, 1, 2, 3].map(|thread| {
            let predictor = predictor.clone();
            thread::spawn(move || {
                predictor.predict_examples(requests(thread).map(|ids| request(&ids)))
            })
        });
        for (thread, answers) in (0..).zip(threads.map(|thread| thread.join().unwrap())) {
            let expected: Result<Vec<_>> =
                requests(thread).map(|ids| by_hand(&model, &ids)).collect();
            assert_close("answers", &answers?.to_vec()?, &expected?.concat(), 1e-5);
        }
    }
    Ok(())
}

#[test]
fn a_refused_request_leaves_the_predictor_usable() -> Result<()> {
    let model = language_model(0.0);
    let predictor = Predictor::new(&model);
    let unknown = request(&[1, 2, 3, WORDS as u32]);
    assert_refused(predictor.predict_examples([unknown.clone(), unknown]), &["13"]);
    assert_refused(predictor.predict_examples([]), &["no examples"]);
    assert_refused(predictor.run(|_| predictor.predict(&lines(&[1]))), &["inside one of its own"]);
    let answers = predictor.predict_examples([request(&[1, 2])])?;
    assert_eq!(answers.to_vec()?, by_hand(&model, &[1, 2])?);
    Ok(())
}

#[test]
fn a_predictor_does_not_clear_the_gradients_of_an_own_loop() -> Result<()> {
    let model = Dense::new(1, 2);
    model.forward(&Tensor::new([1.0], [1, 1])?)?.sum_all()?.backward()?;
    let example = Example::unlabelled(Field::floats([1.0]));
    assert_refused(Predictor::new(&model).predict_examples([example]), &["holds gradients"]);
    assert!(model.parameters()[0].gradient()?.is_some());
    Ok(())
}
