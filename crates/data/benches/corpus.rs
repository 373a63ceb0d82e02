//! Times the data pipeline of `transformer_mt` on generated pairs, and gives its peak memory:
//! `cargo bench --bench corpus -- 12000000`. The default is a million pairs.
//!
//! The files and their scan take about 400 bytes for each pair, in the temporary folder.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tealight_core::Result;
use tealight_data::{Batching, Files, SubwordPairs};
use tealight_sys::{Bytes, platform};

const WORDS: f64 = 1e6;
const BATCH_TOKENS: usize = 4096;

fn main() -> Result<()> {
    // `cargo test --all-targets` runs benchmarks too, without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let count = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000);
    let folder = tempfile::tempdir()?;
    let paths = ["sources", "targets"].map(|name| folder.path().join(name));
    let bytes = generate(&paths[0], count, *b"aeiou")? + generate(&paths[1], count, *b"uyaoe")?;
    println!("{count} pairs, {}", Bytes(bytes));

    let [sources, targets] = paths.map(|path| Files::from(path).cache_folder(folder.path()));
    let open = || Ok(SubwordPairs::builder().open_parallel(sources.clone(), targets.clone())?);
    println!("{:26}{:>10}{:>12}{:>14}", "", "seconds", "processor", "peak so far");
    let vocabulary = stage("learning and scanning", open)?.0.tokenizer().len();
    let examples = stage("opening the cached scan", open)?.0.examples();
    let batching = Batching::tokens(BATCH_TOKENS).prefetch(0);
    let (batches, _) = stage("sorting by length", || Ok(examples.batches(&batching, 0, 0)?))?;
    let (tokens, seconds): (usize, _) =
        stage("one shuffled epoch", || batches.map(|batch| Ok(batch?.tokens())).sum())?;
    let [clock, processor] = seconds.map(|seconds| tokens as f64 / seconds / 1e6);
    println!("{:26}{clock:10.1}{processor:12.1}", "million tokens a second");
    println!("{tokens} tokens on the longer sides, of {vocabulary} ids");
    Ok(())
}

/// Prints how long `work` takes, by the clock and on the processor, and the peak resident memory.
fn stage<T>(name: &str, work: impl FnOnce() -> Result<T>) -> Result<(T, [f64; 2])> {
    let (start, start_on_processor) = (Instant::now(), processor_seconds());
    let outcome = work()?;
    let (clock, processor) =
        (start.elapsed().as_secs_f64(), processor_seconds() - start_on_processor);
    let peak =
        platform().peak_resident_bytes().map_or("unknown".into(), |peak| Bytes(peak).to_string());
    println!("{name:26}{clock:10.1}{processor:12.1}{peak:>14}");
    Ok((outcome, [clock, processor]))
}

/// Of this thread, which does all the work. NaN where the system does not tell.
fn processor_seconds() -> f64 {
    platform().thread_time().map_or(f64::NAN, |time| time.as_secs_f64())
}

/// Sentences of 5 to 40 made-up words, whose frequencies follow Zipf's law. Returns their bytes.
fn generate(path: &Path, count: usize, vowels: [u8; 5]) -> Result<usize> {
    const CONSONANTS: &[u8] = b"bdfghklmnprstvwz";
    let mut lengths = StdRng::seed_from_u64(0);
    let mut random = StdRng::seed_from_u64(vowels[0].into());
    let (mut file, mut line) = (BufWriter::new(File::create(path)?), Vec::new());
    for _ in 0..count {
        line.clear();
        for _ in 0..lengths.random_range(5..=40) {
            let mut rank = WORDS.powf(random.random()) as usize;
            while rank > 0 {
                line.extend([CONSONANTS[rank % 16], vowels[rank / 16 % 5]]);
                rank /= 80;
            }
            line.extend(if random.random_ratio(1, 16) { &b", "[..] } else { b" " });
        }
        file.write_all(line.trim_ascii_end())?;
        file.write_all(b".\n")?;
    }
    file.flush()?;
    Ok(path.metadata()?.len() as usize)
}
