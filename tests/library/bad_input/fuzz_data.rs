//! Fuzzes the data readers and the parsers of flags.

use std::fs;

use tealight::MemoryLimit;
use tealight::data::{ImageProcessor, Images, TagSet, TaggedTexts, WordWindows};
use tealight::data::{Lines, MaxLength, PretrainedTokenizer, SlidingWindows, Squad, SubwordPairs};
use tealight::prelude::*;

use super::fuzzer::fuzz;
use super::{Folder, capped, fixture, utf16, whole};

pub const TABLE: &str = "height,wick,wax\n1.5,cotton,soy\n20,\"wood, thin\",bees\n-3e1,cotton,soy\n\
                         4,\"two\nlines\",bees\n5.25,cotton,tallow\n";
pub const PAIRS: &str =
    "Light it.\tZünde sie an.\nWax melts.\tWachs schmilzt.\tnote\n\n蝋燭\t\"Kerze\"\n";
pub const SQUAD: &str = r#"{"version": "v2.0", "data": [{"title": "T", "paragraphs": [
 {"context": "The café lit 12 candles 🕯 at dusk.", "qas": [
  {"id": "a", "question": "When?", "answers": [{"text": "at dusk", "answer_start": 26}]},
  {"id": "b", "question": "Why?", "answers": [], "is_impossible": true}]}]}]}"#;
const SQUAD_ROW: &str = r#"{"id": 1, "question": "Who?", "context": "A moth, and a moth.", "answers": {"text": ["moth"], "answer_start": [14]}}"#;

#[test]
fn tables() -> Result<()> {
    let export = "Candles;;\r\n;;\r\nheight;wick;wax\r\n1,5;é;1\r\n2;b;2\r\n3,25;é;1\r\n";
    let seeds: [Vec<u8>; 5] = [
        TABLE.into(),
        utf16(export),
        "# made up\n1 2  0\n3\t4 1\n5 6 0\n".into(),
        ",a,b,c,\n0,1,x,2.5,\n1,2,y,3.5,\n".into(),
        "red|small|yes\nblue|large|no\nred|large|yes\n".into(),
    ];
    capped(|| {
        let mut turn = 0;
        fuzz("table.csv", &seeds, |path| {
            turn += 1;
            let reader = Table::builder().skip_bad_rows(turn % 2 == 0);
            let table = reader.open(path)?;
            let (rows, schema) = (whole(&table.examples()), table.schema());
            let inputs = rows.inputs()[0].as_floats().unwrap();
            assert_eq!(inputs.len(), table.examples().len().unwrap() * schema.input_width());
            assert!(inputs.iter().all(|value| value.is_finite()));
            let (train, validation, _) = table.split(0.3).unwrap();
            assert_eq!(
                Some(train.len().unwrap() + validation.len().unwrap()),
                table.examples().len()
            );
            // A saved model reads its own training file as training did.
            assert_eq!(whole(&reader.schema(schema).open(path).unwrap().examples()), rows);
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn tagged_texts() -> Result<()> {
    let seeds = [
        "-DOCSTART- O\n\n# id = 1\nZoë\tB-PER\nN\tI-PER\n\t\n# O\n東 S-LOC\n",
        r#"{"tokens": ["a", "", "b"], "tags": ["B-X", "E-X", "O"]}"#,
        r#"{"text": "Zoë 😀 東京", "spans": [[0, 3, "A"], {"start": 6, "end": 8, "label": "B"}]}"#,
    ];
    capped(|| {
        let windows = WordWindows::new(&PretrainedTokenizer::load(fixture("bert"))?, 5, 1)?;
        let mut turn = 0;
        fuzz("tags.txt", &seeds, |path| {
            turn += 1;
            let texts = TaggedTexts::builder().skip_bad_rows(turn % 2 == 0).open(path)?;
            let examples = texts.examples(&windows, &TagSet::of_types(texts.types())).unwrap();
            let batch = whole(&examples);
            let targets = batch.targets()[0].as_ids().unwrap().iter();
            let words: usize = texts.texts().map(|text| text.unwrap().words.len()).sum();
            assert_eq!(targets.filter(|&&id| id != tealight::IGNORED_LABEL).count(), words);
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn separate_labels_stay_with_their_rows() -> Result<()> {
    capped(|| {
        let features = Files::from_text("a,b\n1,2\n3,4\n5,6\n7,8\n");
        fuzz("labels.csv", &["kind\nx\ny\nx\ny\n", "0\n1\n1\n0"], |path| {
            let table = Table::builder().targets(path).open(features.clone())?;
            assert_eq!(whole(&table.examples()).targets()[0].as_ids().unwrap().len(), 4);
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn pairs_of_characters_and_of_subwords() -> Result<()> {
    capped(|| {
        fuzz("pairs.tsv", &[PAIRS.into(), utf16(PAIRS)], |path| {
            let pairs = SentencePairs::builder().skip_bad_rows(true).open(path)?;
            let (batch, target) = (whole(&pairs.examples()), pairs.vocabularies().target());
            let (ids, ends) = (batch.targets()[0].as_ids(), batch.targets()[0].offsets());
            let sentences = (ends.unwrap().windows(2))
                .map(|ends| target.decode(&ids.unwrap()[ends[0] as usize..ends[1] as usize]));
            let reader = SubwordPairs::builder().vocabulary_limit(300).max_length(usize::MAX);
            let subwords = reader.skip_bad_rows(true).open(path).unwrap();
            let references = subwords.references(&subwords.examples(), usize::MAX).unwrap();
            assert_eq!(references.len(), sentences.len());
            let words =
                |text: &str| text.replace(|it: char| it.is_control() || it.is_whitespace(), "");
            for (sentence, (_, reference)) in sentences.zip(references) {
                assert!(!sentence.is_empty() && !sentence.contains('\t'), "{sentence:?}");
                assert_eq!(words(&sentence), words(&reference));
            }
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn parallel_files_never_shift() -> Result<()> {
    capped(|| {
        let sources = Files::from_text("a\nb\nc\n");
        fuzz("targets.txt", &["x y\nü\nz\n", "x\r\n\r\nz"], |path| {
            let pairs = SentencePairs::builder().open_parallel(sources.clone(), path)?;
            assert!(pairs.examples().len() == Some(3) || !pairs.warnings().is_empty());
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn running_text_has_the_same_words_wherever_its_lines_are_cut() -> Result<()> {
    let text =
        "The moth’s wings don't burn, ΟΔΟΣ says İpek.\r\n蝋燭 が 燃える。 once more and more\n";
    capped(|| {
        fuzz("text.txt", &[text.into(), utf16(text)], |path| {
            let corpus = TextCorpus::open(path)?;
            let cut = TextCorpus::open(Files::from(path).line_limit_bytes(32))?;
            assert_eq!(cut.vocabulary(), corpus.vocabulary());
            assert_eq!(whole(&cut.next_word()), whole(&corpus.next_word()));
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn json_lines() -> Result<()> {
    capped(|| {
        fuzz("rows.jsonl", &["[[1.5, 2], 0]\n[[3, -4e2], 1]\n", "[[0], 7]"], |path| {
            let rows = Lines::builder().open_json(path, |(values, label): (Vec<f32>, u32)| {
                Ok(Example::new(Field::floats(values), Field::id(label)))
            })?;
            let batch = whole(&rows.examples());
            assert!(batch.inputs()[0].as_floats().unwrap().iter().all(|value| value.is_finite()));
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn squad() -> Result<()> {
    capped(|| {
        let windows = SlidingWindows::new(&PretrainedTokenizer::load(fixture("bert"))?, 32, 4)?;
        fuzz("squad.json", &[SQUAD, SQUAD_ROW, &[SQUAD_ROW; 2].join("\n")], |path| {
            let squad = Squad::open(path)?;
            for question in squad.questions().map(|question| question.unwrap()) {
                assert!(
                    question.answers().all(|answer| !answer.is_empty() && answer == answer.trim())
                );
            }
            let examples = squad.examples(&windows)?;
            if examples.len() > Some(0) {
                let batch = whole(&examples);
                let mut places = batch.targets().iter().flat_map(|field| field.as_ids().unwrap());
                assert!(places.all(|&place| place < 32));
            }
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn a_damaged_scan_is_made_again() -> Result<()> {
    capped(|| {
        let folder = Folder::new();
        // The third column makes the file large enough to be cached, and leaves the scan small.
        let files = folder.files("pairs.tsv", format!("a\tb\t{}\n{PAIRS}", "-".repeat(256 << 10)));
        let read = || SentencePairs::open(files.clone()).map(|pairs| whole(&pairs.examples()));
        let expected = read()?;
        let scan = folder.path("cache").read_dir()?.next().unwrap()?.path();
        fuzz("pairs.scan", &[fs::read(&scan)?], |path| {
            fs::copy(path, &scan).unwrap();
            assert_eq!(read().unwrap(), expected);
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn sizes_devices_and_lengths() -> Result<()> {
    capped(|| {
        fuzz("size.txt", &["1.5GiB", "512 mb", "4096", "2T"], |path| {
            let text = fs::read_to_string(path)?;
            let bytes = text.parse::<MemoryLimit>()?.bytes_on(Device::cpu())?;
            let (number, unit) =
                text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
            let unit = unit.trim().to_lowercase();
            let power = "bkmgt".find(unit.chars().next().unwrap_or('b')).unwrap();
            let base: f64 = if unit.len() == 2 { 1000.0 } else { 1024.0 };
            let expected = number.trim().parse::<f64>().unwrap() * base.powi(power as i32);
            assert_eq!(bytes, expected as usize);
            Ok(())
        });
        fuzz("device.txt", &["cpu", " CPU ", "auto"], |path| {
            let text = fs::read_to_string(path)?;
            for listed in [format!("cuda:{text}"), format!("cuda:0,{text},1")] {
                assert!(Device::parse_list(&listed).is_err(), "this build has no card");
            }
            assert_eq!(text.parse::<Device>()?, Device::cpu());
            assert!(["cpu", "auto"].contains(&&*text.trim().to_lowercase()));
            Ok(())
        });
        fuzz("length.txt", &["60", "99.5%"], |path| {
            let length: MaxLength = fs::read_to_string(path)?.parse()?;
            let pairs = SentencePairs::builder().max_length(length).open(Files::from_text("a\tb"));
            assert_eq!(pairs.unwrap().examples().len(), Some(1));
            Ok(())
        });
        Ok(())
    })
}

#[test]
fn pictures() -> Result<()> {
    let names = ["turned-6.jpg", "progressive.jpg", "ycck.jpg", "palette.png", "alpha.webp"];
    let names = names.into_iter().chain(["cmyk.tiff", "plain.bmp", "palette.gif"]);
    let read = |name| fs::read(format!("tests/fixtures/pictures/kinds/{name}")).unwrap();
    let seeds = Vec::from_iter(names.map(read));
    capped(|| {
        let processor = ImageProcessor::load("tests/fixtures/pictures/timm")?;
        fuzz("pictures/wax/picture.jpg", &seeds, |path| {
            // A changed header may claim a size that is within the limit, but not within the cap.
            let (reader, folder) = (Images::builder().memory("64MiB"), path.ancestors().nth(2));
            let images = reader.open_validation(folder.unwrap(), &processor, &["wax".into()])?;
            assert_eq!(whole(&images.augmented()).input(0)?.shape(), [1, 3, 14, 14]);
            Ok(())
        });
        Ok(())
    })
}
