//! Weights in `pytorch_model.bin`.

use std::fs;

use tealight::models::Answerer;
use tealight::prelude::*;
use tealight_nn::TensorFile;

use crate::support::{answerer, assert_refused, copy_of, fixture, in_repository, open};

const WEIGHTS: &str = "pytorch_model.bin";

#[test]
fn a_folder_with_pickled_weights_answers() -> Result<()> {
    let pretrained = open(in_repository("tests/fixtures/cases/bin-model"))?;
    let (model, answerer) = (answerer(&pretrained)?, Answerer::new(&pretrained.windows(32, 4)?));
    let ask = || answerer.answer(&model, "who rang the bell", "the keeper rang the bell");
    assert_eq!(Pass::inference().run(ask)?.text, "the keeper");
    Ok(())
}

#[test]
fn both_of_pytorchs_formats_give_tensors_of_any_type_and_order() -> Result<()> {
    let counting = |count: u8| Vec::from_iter((0..count).map(f32::from));
    for name in ["archive", "stream", "protocol4"] {
        let file = TensorFile::open_pytorch(&fixture(&format!("pickled/{name}.bin")))?;
        for name in ["plain", "half", "parameter"] {
            assert_eq!(
                (file.shape(name), file.read_floats(name)?),
                (Some(&[2, 3][..]), counting(6))
            );
        }
        assert_eq!(file.read_floats("transposed")?, [0.0, 3.0, 1.0, 4.0, 2.0, 5.0]);
        assert_eq!(file.read_floats("second_row")?, [3.0, 4.0, 5.0]);
        assert_refused(file.read_floats("with_gaps"), &["not contiguous", "safetensors"]);
        assert_refused(file.read_floats("ids"), &["I64"]);

        // A mean is read in pieces, which here start in the middle of a row.
        let wide = Parameter::new([3, 7000], Initializer::ZEROS);
        TensorFile::read_mean_into(&[file], "wide", &wide)?;
        let expected = (0..21_000).map(|place| ((place % 7000 * 3 + place / 7000) % 251) as f32);
        assert!(wide.tensor().to_vec()?.into_iter().eq(expected));
    }
    Ok(())
}

#[test]
fn pickled_code_and_damaged_files_are_refused() -> Result<()> {
    let folder = copy_of("bert");
    let path = folder.path().join(WEIGHTS);
    fs::remove_file(folder.path().join("model.safetensors"))?;
    let refused = |content: &[u8], problem: &str| {
        fs::write(&path, content).unwrap();
        assert_refused(answerer(&open(&folder).unwrap()), &[WEIGHTS, problem]);
    };
    refused(
        b"\x80\x02cbuiltins\nprint\n)R.",
        "\"builtins.print\", and tealight runs no pickled code",
    );
    refused(b"\x80\x02X\xff\xff\xff\xff", "a name of 4294967295 bytes");
    refused(&[&b"\x80\x02)"[..], &vec![0x85; 3 << 20]].concat(), "is over 2097152 bytes");
    // Each tuple holds the one before it twice.
    refused(&[&b"\x80\x02)"[..], &b"q\0h\0\x86".repeat(200)].concat(), "cut short");
    refused(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
    refused(b"", "neither a zip archive nor a pickle");
    for name in ["archive", "stream"] {
        let whole = fs::read(fixture(&format!("pickled/{name}.bin")))?;
        refused(&whole[..whole.len() - 30], "Fetch it again");
    }
    Ok(())
}
