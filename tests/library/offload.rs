//! Each level of offloading, chosen by hand, and 8-bit optimizer state.

use std::fs;

use tealight::MemoryKind;
use tealight::prelude::*;

use crate::support::{WORDS, assert_close, assert_refused, devices, lines, weights};

#[derive(Module)]
struct Tied {
    embedding: Embedding,
    body: Block<Sequential>,
    head: SoftmaxHead,
}

impl Layer for Tied {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.body.forward(&self.embedding.forward(ids)?)?)
    }
}

type Offload = fn(Block<Tied>) -> Block<Tied>;

const OFFLOADS: [(&str, Offload); 4] = [
    ("optimizer offloaded", |model| model.optimizer_offloaded()),
    ("streamed", |model| model.streamed()),
    ("streamed and parked", |model| model.streamed().recomputed()),
    ("streamed in groups", |model| model.streamed().recomputed().examples_at_a_time(2)),
];

fn model(is_tied: bool, is_row_wise: bool) -> Block<Tied> {
    let embedding = Embedding::new(WORDS, 6).row_wise(is_row_wise);
    let body = Sequential::new().add(Lstm::new(6, 7)).add(Dropout::new(0.3)).add(Dense::new(7, 6));
    let head = if is_tied { SoftmaxHead::tied_to(&embedding) } else { SoftmaxHead::new(6, WORDS) };
    Block::new(Tied { embedding, body: body.recomputed(), head })
}

fn trainer<M: Model>(model: &M, device: Device) -> Trainer<'_, M> {
    Trainer::new(model, AdamW::new(0.02))
        .device(device)
        .batch_size(5)
        .clip_norm(0.1)
        .progress(false)
}

fn data() -> Dataset {
    lines(&[3, 1, 1, 2, 2, 4, 1, 3])
}

#[test]
fn every_offload_level_keeps_tied_weights_clipping_and_row_wise_updates_right() -> Result<()> {
    for (is_tied, is_row_wise) in [(true, false), (false, true), (false, false)] {
        let plain = model(is_tied, is_row_wise);
        trainer(&plain, Device::cpu()).fit(&data(), 2)?;
        for (device, (name, offload)) in
            devices().into_iter().flat_map(|device| OFFLOADS.map(|offload| (device, offload)))
        {
            let offloaded = offload(model(is_tied, is_row_wise));
            trainer(&offloaded, device).micro_batch_tokens(6).fit(&data(), 2)?;
            let what = format!("{name} on {device}, tied {is_tied}, row-wise {is_row_wise}");
            assert_close(&what, &weights(&offloaded), &weights(&plain), 1e-4);
        }
    }
    Ok(())
}

#[test]
fn an_overflow_in_a_streamed_gradient_skips_the_whole_update() -> Result<()> {
    for device in devices() {
        let run = |layer: Block<Dense>| {
            let data = Dataset::from_arrays(
                [Field::float_rows([30.0, -20.0], &[1])?],
                [Field::float_rows([9.0, -7.0], &[])?],
            )?;
            let trainer = Trainer::with_task(&layer, Adam::new(0.1), Regression::new())
                .precision(Precision::MixedF16);
            let history =
                trainer.device(device).micro_batch(1).progress(false).fit_steps(&data, 3)?;
            Result::<_>::Ok((history.skipped_updates(), weights(&layer)))
        };
        let (plain, streamed) =
            (run(Block::new(Dense::new(1, 1)))?, run(Dense::new(1, 1).streamed())?);
        assert!(plain.0 > 0 && streamed.0 == plain.0);
        assert_close("weights", &streamed.1, &plain.1, 1e-5);
    }
    Ok(())
}

#[test]
fn a_checkpoint_from_one_offload_level_resumes_on_any_other() -> Result<()> {
    let expected = trainer(&model(true, false), Device::cpu()).fit(&data(), 3)?;
    for device in devices() {
        let (folder, mut losses) = (tempfile::tempdir()?, Vec::new());
        for (steps, (_, offload)) in (2..).zip(OFFLOADS).chain([(6, OFFLOADS[0])]) {
            let (model, checkpoints) =
                (offload(model(true, false)), Checkpoints::new(folder.path()).resume(true));
            losses = trainer(&model, device)
                .checkpoints(checkpoints.handle_signals(false))
                .fit_steps(&data(), steps)?
                .losses()
                .to_vec();
        }
        assert_close("losses", &losses, expected.losses(), 1e-5);
    }
    Ok(())
}

#[derive(Module)]
struct Sliced {
    only_looked_up: Embedding,
    many_slices: SoftmaxHead,
}

impl Layer for Sliced {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.many_slices.forward(&self.only_looked_up.forward(ids)?)
    }
}

#[test]
fn a_large_streamed_head_and_table_work_in_slices_and_leave_nothing_on_the_device() -> Result<()> {
    let words = 9001;
    let sliced = || Sliced {
        only_looked_up: Embedding::new(words, 130),
        many_slices: SoftmaxHead::new(130, words),
    };
    let line =
        |ids: [u32; 3]| Example::new(Field::id_sequence(&ids[..2]), Field::id_sequence(&ids[1..]));
    let data = Dataset::from_examples([[0, 9000, 4100], [8070, 4032, 4033]].map(line))?;
    let plain = sliced();
    let mut reference = trainer(&plain, Device::cpu());
    reference.fit(&data, 2)?;
    for device in devices() {
        let streamed = sliced().streamed();
        let mut trainer = trainer(&streamed, device).micro_batch(1);
        trainer.fit(&data, 2)?;
        let holders = device.memory().holders;
        let own = holders
            .iter()
            .filter(|held| held.layer.path() == "many_slices" && held.kind == MemoryKind::Weights);
        // On the CPU, the plain model's weights are there under the same name.
        let plain_bytes = if device.is_cpu() { 4 * plain.many_slices.parameter_count() } else { 0 };
        assert_eq!(own.map(|held| held.bytes).sum::<usize>(), plain_bytes + 4 * words);
        assert_close(
            "predictions",
            &trainer.predict(&data)?.to_vec()?,
            &reference.predict(&data)?.to_vec()?,
            1e-4,
        );
    }
    Ok(())
}

#[test]
fn eight_bit_state_is_a_quarter_learns_alike_and_resumes_exactly() -> Result<()> {
    let model = || {
        Sequential::new()
            .add(Embedding::new(400, 32))
            .add(Lstm::new(32, 32))
            .add(SoftmaxHead::new(32, WORDS))
    };
    let (full, data) = (model(), lines(&[9, 14, 3, 20]));
    let expected = trainer(&full, Device::cpu()).fit_steps(&data, 20)?.losses().to_vec();
    for device in devices() {
        let run = |folder: &std::path::Path, steps, bits: usize, offloaded: bool| {
            let model = if offloaded { model().optimizer_offloaded() } else { Block::new(model()) };
            let checkpoints = Checkpoints::new(folder).resume(true).handle_signals(false);
            let mut trainer =
                trainer(&model, device).eight_bit_state(bits == 8).checkpoints(checkpoints);
            trainer.fit_steps(&data, steps).map(|history| history.losses().to_vec())
        };
        let [unbroken, broken, offloaded] = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let losses = run(unbroken.path(), 20, 8, false)?;
        assert_ne!(losses, expected);
        assert_close("against 32 bits", &losses, &expected, 0.02);
        assert_close("offloaded", &run(offloaded.path(), 20, 8, true)?, &losses, 1e-3);
        run(broken.path(), 7, 8, false)?;
        assert_refused(run(broken.path(), 20, 32, false), &["from 8 bits to 32 bits"]);
        assert_eq!(run(broken.path(), 20, 8, false)?, losses);

        let file = fs::read(unbroken.path().join("checkpoints/step-0000000020.safetensors"))?;
        let tensors = tealight::candle_core::safetensors::load_buffer(
            &file,
            &tealight::candle_core::Device::Cpu,
        )?;
        assert_eq!(tensors["optimizer.1.weight_hh_l0.1"].elem_count(), 128 * 32 / 256 * 65);
        assert_eq!(tensors["optimizer.0.weight.1"].elem_count(), 400 * 32);
    }
    Ok(())
}
