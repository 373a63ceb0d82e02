//! What workers send each other, and when, as seen by a transport that records it.

use std::sync::{Arc, Mutex};

use tealight::prelude::*;
use tealight_core::internal::{
    Bucket, Collective, ParameterExt, Pending, ProcessGroup, Reducer, Transport,
};

struct RecordingTransport {
    watched: Parameter,
    /// Each bucket's floats, and whether the backward pass had got to the watched parameter.
    sent: Mutex<Vec<(usize, bool)>>,
}

impl Transport for RecordingTransport {
    fn rank(&self) -> usize {
        0
    }

    fn count(&self) -> usize {
        2
    }

    fn gather(&self, message: Vec<u8>) -> Result<Vec<Vec<u8>>> {
        Ok(vec![message; 2])
    }

    fn begin(&self, _: Collective, mut bucket: Bucket) -> Pending {
        self.sent.lock().unwrap().push((bucket.floats().len(), self.watched.has_gradient()));
        Box::new(move || Ok(bucket))
    }
}

#[test]
fn dense_gradients_leave_during_the_backward_pass_and_a_table_sends_only_its_rows() -> Result<()> {
    let (rows, width) = (500, 64);
    let mut model = Sequential::new().add(Embedding::new(rows, width));
    for _ in 0..16 {
        model = model.add(Dense::new(width, width).recomputed());
    }
    model.prepare(Device::cpu(), 0);
    let parameters = model.parameters();
    let transport =
        Arc::new(RecordingTransport { watched: parameters[0].clone(), sent: Mutex::default() });
    let endpoint =
        ProcessGroup::of_processes(transport.clone(), Device::cpu())?.endpoints().remove(0);
    let mut reducer = Reducer::new(&endpoint, &parameters)?;

    reducer.begin_pass();
    let ids = Tensor::ids([7, 300, 7, 41], [4])?;
    reducer.backward(&Pass::training(0, 0).run(|| model.forward(&ids)?.sum_all())?, 1.0)?;
    let own = reducer.send_rest(true)?;
    reducer.finish_gradients(vec![own])?;

    let (sent, dense) = (transport.sent.lock().unwrap(), model.parameter_count() - rows * width);
    let early: usize = sent.iter().filter(|(_, is_late)| !is_late).map(|(len, _)| len).sum();
    assert!(early > dense * 4 / 5, "{sent:?}");
    assert_eq!(sent.iter().map(|(len, _)| len).sum::<usize>(), dense + 3 * width);
    Ok(())
}
