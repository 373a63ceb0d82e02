//! Fuzzes the files of a saved model, and checkpoints.

use std::fs;
use std::path::Path;

use tealight::data::{
    PairVocabularies, PretrainedTokenizer, Schema, SubwordPairs, SubwordTokenizer, WordTokenizer,
};
use tealight::models::{Bert, BertConfig, Transformer, TransformerConfig};
use tealight::prelude::*;
use tealight::{Adapters, candle_core};

use super::fuzz_data::{PAIRS, TABLE};
use super::fuzzer::fuzz;
use super::{Folder, capped, fixture, whole};
use crate::support::{language_model, lines, weights};

const SENTENCE: &str = "Wax melts, and the café's 蝋燭 burns 12 hours.";

/// The bytes that `save` writes.
fn saved<E: Into<Error>>(
    save: impl FnOnce(&Path) -> std::result::Result<(), E>,
) -> Result<Vec<u8>> {
    let folder = Folder::new();
    save(&folder.path("file")).map_err(Into::into)?;
    Ok(fs::read(folder.path("file"))?)
}

#[test]
fn weights_load_as_candle_reads_them_or_change_nothing() -> Result<()> {
    capped(|| {
        let model = Dense::new(2, 3);
        fuzz("model.safetensors", &[saved(|path| model.save(path))?], |path| {
            let before = weights(&model);
            let bits = |values: Vec<f32>| Vec::from_iter(values.into_iter().map(f32::to_bits));
            let loaded = model.load(path);
            let expected = match loaded {
                Err(_) => before,
                Ok(()) => {
                    let tensors = candle_core::safetensors::load(path, &candle_core::Device::Cpu);
                    let tensors = tensors.unwrap();
                    let values =
                        |name: &str| tensors[name].flatten_all().unwrap().to_vec1().unwrap();
                    [values("weight"), values("bias")].concat()
                }
            };
            assert_eq!(bits(weights(&model)), bits(expected));
            loaded
        });
        Ok(())
    })
}

#[test]
fn pickled_weights_are_read_or_refused() -> Result<()> {
    capped(|| {
        let stream = fs::read(fixture("pickled/stream.bin"))?;
        let seeds = [fs::read(fixture("../cases/bin-model/pytorch_model.bin"))?, stream];
        fuzz("pytorch_model.bin", &seeds, |path| {
            let file = tealight_nn::TensorFile::open_pytorch(path)?;
            let size = path.metadata()?.len() as usize;
            let mut read = file.names().into_iter().filter_map(|name| file.read_floats(&name).ok());
            assert!(read.all(|floats| floats.len() <= size));
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn a_changed_checkpoint_is_never_resumed_from() -> Result<()> {
    let fit = |folder: &Folder| {
        let (model, checkpoints) = (language_model(0.0), Checkpoints::new(folder.path("")));
        let trainer = Trainer::new(&model, Sgd::new(0.1)).progress(false).planned(false);
        trainer.checkpoints(checkpoints.resume(true)).fit(&lines(&[2, 3]), 1).map(drop)
    };
    capped(|| {
        let folder = Folder::new();
        fit(&folder)?;
        let checkpoint = folder.path("checkpoints/step-0000000001.safetensors");
        let sound = fs::read(&checkpoint)?;
        fuzz("checkpoint.safetensors", &[&sound], |path| {
            // Remove the damaged checkpoint that the previous case has renamed.
            let _ = fs::remove_file(checkpoint.with_added_extension("damaged"));
            fs::copy(path, &checkpoint).unwrap();
            let resumed = fit(&folder);
            assert_eq!(resumed.is_ok(), fs::read(path).unwrap() == sound, "{resumed:?}");
            // A file that is no longer recognisable as a checkpoint may be the user's, and must
            // stay.
            let is_named =
                |message: &str| message.contains("damaged") || message.contains("been changed");
            resumed.inspect_err(|error| assert!(is_named(&error.to_string()), "{error}"))
        });
        Ok(())
    })
}

#[test]
fn schemas() -> Result<()> {
    capped(|| {
        let table = Table::open(Files::from_text(TABLE))?;
        let (_, without_header) = TABLE.split_once('\n').unwrap();
        fuzz("schema.json", &[saved(|path| table.schema().save(path))?], |path| {
            let schema = Schema::load(path)?;
            for text in [TABLE, without_header] {
                let examples =
                    Table::builder().schema(&schema).open(Files::from_text(text))?.examples();
                let batch = whole(&examples);
                let inputs = batch.inputs()[0].as_floats().unwrap();
                assert_eq!(inputs.len(), examples.len().unwrap() * schema.input_width());
                assert!(schema.input_width() > 0);
            }
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn vocabularies_of_words_and_of_characters() -> Result<()> {
    capped(|| {
        let corpus = TextCorpus::from_text(SENTENCE)?;
        fuzz("words.json", &[saved(|path| corpus.tokenizer().save(path))?], |path| {
            let tokenizer = WordTokenizer::load(path)?;
            let ids = tokenizer.encode(SENTENCE);
            assert!(ids.iter().all(|&id| (id as usize) < tokenizer.vocabulary().len()));
            assert!(!tokenizer.decode(&ids).is_empty());
            Ok(())
        });
        let pairs = SentencePairs::open(Files::from_text(PAIRS))?;
        fuzz("characters.json", &[saved(|path| pairs.vocabularies().save(path))?], |path| {
            let source = PairVocabularies::load(path)?.source().clone();
            let decoded = source.decode(&source.encode(SENTENCE));
            assert!(
                decoded.chars().zip(SENTENCE.chars()).all(|(new, old)| new == old || new == '�')
            );
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn subword_tokenizers() -> Result<()> {
    capped(|| {
        let pairs = SubwordPairs::builder()
            .vocabulary_limit(280)
            .open(Files::from_text(&PAIRS.repeat(3)))?;
        fuzz("subwords.json", &[pairs.tokenizer().as_json()], |path| {
            let tokenizer = SubwordTokenizer::load(path)?;
            let ids = tokenizer.encode(SENTENCE)?;
            assert!(ids.iter().all(|&id| (id as usize) < tokenizer.len()));
            tokenizer.decode(&ids)?;
            whole(
                &SubwordPairs::builder()
                    .tokenizer(&tokenizer)
                    .open(Files::from_text(PAIRS))?
                    .examples(),
            );
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn pretrained_tokenizers() -> Result<()> {
    let read = |path: &Path| {
        let tokenizer = PretrainedTokenizer::load(path.parent().unwrap())?;
        let [ids, segments] = tokenizer.encode_pair(SENTENCE, SENTENCE, 24)?;
        let (ids, segments) = (ids.as_ids().unwrap(), segments.as_ids().unwrap());
        assert!(ids.len() <= 24 && ids.len() == segments.len());
        assert!(ids.iter().all(|&id| (id as usize) < tokenizer.vocabulary_size()));
        Ok(())
    };
    capped(|| {
        let folder = Folder::new();
        PretrainedTokenizer::load(fixture("bert"))?.save(folder.path(""))?;
        fuzz("new/tokenizer.json", &[fs::read(folder.path("tokenizer.json"))?], read);
        fuzz("old/vocab.txt", &[fs::read(fixture("bert/vocab.txt"))?], read);
        Ok(())
    })
}

#[test]
fn any_configuration_that_is_read_builds_a_model() -> Result<()> {
    capped(|| {
        let seeds =
            [fs::read(fixture("bert/config.json"))?, fs::read(fixture("distilbert/config.json"))?];
        fuzz("bert.json", &seeds, |path| {
            assert!(!Bert::new(&BertConfig::load(path)?).summary().to_string().is_empty());
            Ok(())
        });
        fuzz("transformer.json", &[saved(|path| TransformerConfig::tiny(9).save(path))?], |path| {
            let model = Transformer::new(&TransformerConfig::load(path)?).unwrap();
            assert!(!model.summary().to_string().is_empty());
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn an_adapter_loads_or_changes_nothing() -> Result<()> {
    capped(|| {
        let (folder, adapted) = (Folder::new(), Sequential::new().add(Dense::new(3, 4)));
        Lora::new(2).apply(&adapted)?;
        Adapters::of(&adapted).save(folder.path(""), None, None)?;
        let config = folder.path("adapter_config.json");
        fuzz("adapter_config.json", &[fs::read(&config)?], |path| {
            fs::copy(path, &config).unwrap();
            let model = Sequential::new().add(Dense::new(3, 4));
            let loaded = Adapters::load(&model, folder.path(""));
            assert_eq!(model.parameters().len(), if loaded.is_ok() { 4 } else { 2 });
            loaded.map(drop)
        });
        Ok(())
    })
}
