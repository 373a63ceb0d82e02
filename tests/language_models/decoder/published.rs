//! Published models, and saved ones, with `transformers` run afresh. `PYTHON` names an interpreter
//! that has it and PEFT.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use tealight::models::PretrainedDecoder;
use tealight::prelude::*;

use super::reference::compare;
use super::{FAMILIES, Results, fixture, next_logits, open};
use crate::library_support::assert_close;

const INSTRUCT: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

fn script(arguments: impl IntoIterator<Item: AsRef<OsStr>>) {
    let mut python = Command::new(env::var_os("PYTHON").unwrap_or("python3".into()));
    python.arg("scripts/language_model_reference.py").args(arguments);
    let output = python.output().expect("PYTHON should name an interpreter");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
#[ignore = "needs Python and a download"]
fn smollm2_computes_what_transformers_and_peft_do() -> Result<()> {
    let (pretrained, folder) = (PretrainedDecoder::open(INSTRUCT)?, tempfile::tempdir()?);
    let file = folder.path().join("results.safetensors");
    script(["results".as_ref(), pretrained.folder(), &file]);
    compare(&pretrained, &Results::load(file)?, Device::cpu())
}

#[test]
#[ignore = "needs a download"]
fn only_the_base_of_smollm2_has_untrained_chat_tokens() -> Result<()> {
    // The end of a text, the start and the end of a turn, a line break and a word.
    let ids = [0, 1, 2, 198, 9690];
    assert_eq!(
        PretrainedDecoder::open("HuggingFaceTB/SmolLM2-135M")?.untrained_tokens(&ids)?,
        [1, 2]
    );
    assert!(PretrainedDecoder::open(INSTRUCT)?.untrained_tokens(&ids)?.is_empty());
    Ok(())
}

#[test]
#[ignore = "needs Python"]
fn transformers_opens_a_saved_model() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folders, mut logits) = (FAMILIES.map(|family| folder.path().join(family)), Vec::new());
    for (family, folder) in FAMILIES.iter().zip(&folders) {
        let pretrained = open(fixture(family))?;
        let model = pretrained.model()?;
        model
            .parameters()
            .iter()
            .try_for_each(|own| own.set(&own.tensor().detach()?.scale(1.1)?))?;
        pretrained.save(&model, folder)?;
        logits.push(next_logits(&model)?);
    }
    script(["logits".into()].iter().chain(&folders));
    for (folder, logits) in folders.iter().zip(logits) {
        let expected = Results::load(folder.join("logits.safetensors"))?.floats("logits");
        assert_close(&folder.display().to_string(), &logits, &expected, 1e-4);
    }
    Ok(())
}
