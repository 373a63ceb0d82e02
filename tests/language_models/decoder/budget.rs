//! Generation in a budget, by the operating system's count.

use std::fs::{self, File};
use std::path::Path;

use serde_json::json;
use tealight::models::{Decoder, DecoderConfig, Generator, Sampling};
use tealight::prelude::*;

use super::open;
use crate::library_support::assert_refused;
use crate::process::alone;

fn peak_resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

#[test]
fn a_predictor_streams_weights_to_make_room_for_a_long_generation() -> Result<()> {
    alone(&[], || {
        // 32 MiB of weights, in matrices of 1 MiB or less. They are zeros, so every token is 0.
        let config = json!({
            "model_type": "llama", "vocab_size": 320, "hidden_size": 256, "num_attention_heads": 4,
            "intermediate_size": 1024, "num_hidden_layers": 8, "max_position_embeddings": 100_000,
        });
        let (folder, config) =
            (tempfile::tempdir()?, DecoderConfig::from_json(&config.to_string())?);
        fs::write(folder.path().join("config.json"), config.to_json(DType::F32))?;
        write_zeros(&Decoder::new(&config), &folder.path().join("model.safetensors"))?;

        let model = open(&folder)?.model()?.frozen();
        let budget = peak_resident_bytes() + (56 << 20);
        let predictor = Predictor::new(&model).memory(format!("{}KiB", budget >> 10));
        let room = predictor.run(|_| Ok(Device::cpu().memory().limit_bytes))?.unwrap();
        let tokens = room * 2 / 3 / config.cache_bytes(1);
        let generator = Generator::new(Sampling::greedy(), tokens).stop_ids([0]);
        let generate = |model: &Decoder| model.generate(&generator, &[[5, 6]]);

        assert_refused(predictor.run(generate), &["does not fit"]);
        assert!(predictor.run_with_room(config.cache_bytes(tokens), generate)?[0].is_empty());
        assert!(peak_resident_bytes() <= budget);
        Ok(())
    })
}

/// A safetensors file of zeros in the model's shapes, which takes no memory to write.
fn write_zeros(model: &Decoder, path: &Path) -> Result<()> {
    let (mut header, mut end) = (json!({}), 0);
    for (name, own) in model.named_parameters() {
        let start = end;
        end += 4 * own.element_count();
        header[name] =
            json!({ "dtype": "F32", "shape": own.shape(), "data_offsets": [start, end] });
    }
    let header = header.to_string();
    fs::write(path, [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
    let file = File::options().write(true).open(path)?;
    Ok(file.set_len((8 + header.len() + end) as u64)?)
}
