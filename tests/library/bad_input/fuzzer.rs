//! A seeded fuzzer that mutates valid inputs: as bytes or, if they are JSON, as values.
//!
//! `TEALIGHT_FUZZ_CASES` and `TEALIGHT_FUZZ_SEED` choose the cases. A case that panics or exceeds a
//! resource limit stays in the file that the test prints.

use std::path::{Path, PathBuf};
use std::{env, fs};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};
use tealight::Result;

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "\"", "\"\"", ",", ";", "\t", "|", " ", "\n", "\r", "\r\n", "\n\n", "#", "\0", "\x1a", "\\",
    "{", "}", "[", "]", ":", "null", "\\ud800", "-", "−", ".", "%", "0", "-0", "007", "1,5", "1e39",
    "1e-320", "4294967295", "18446744073709551615", "inf", "NA", "\u{feff}", "\u{a0}", "\u{2028}",
    "\u{301}", "é", "İ", "ß", "٣", "½", "蝋", "🕯", "<s>", "[SEP]", "cuda:", "GiB",
];

fn setting(name: &str) -> Option<usize> {
    env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} is a number")))
}

pub fn cases() -> usize {
    setting("TEALIGHT_FUZZ_CASES").unwrap_or(200)
}

pub fn random() -> StdRng {
    StdRng::seed_from_u64(setting("TEALIGHT_FUZZ_SEED").unwrap_or(0) as u64)
}

/// Calls `read` on a file called `name`: first with each seed, which it must accept, and then with
/// mutations. `read` asserts what must hold for any input that it accepts.
pub fn fuzz(name: &str, seeds: &[impl AsRef<[u8]>], mut read: impl FnMut(&Path) -> Result<()>) {
    let path = PathBuf::from("target/tmp/fuzz").join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    println!("the case is in {}", path.display());
    for seed in seeds {
        fs::write(&path, seed).unwrap();
        read(&path).unwrap();
    }
    let (mut random, mut accepted) = (random(), 0);
    for _ in 0..cases() {
        let mut case = seeds.choose(&mut random).unwrap().as_ref().to_vec();
        for _ in 0..*[1, 1, 2, 3, 8].choose(&mut random).unwrap() {
            change(&mut case, &mut random);
        }
        fs::write(&path, case).unwrap();
        accepted += usize::from(read(&path).is_ok());
    }
    println!("{name}: accepted {accepted} of {}", cases());
}

fn change(case: &mut Vec<u8>, random: &mut StdRng) {
    // A safetensors file starts with the length of its JSON header.
    let length = case.first_chunk().map(|length| u64::from_le_bytes(*length) as usize);
    let header = length.and_then(|length| case[8..].get(..length));
    let (is_header, text) = (header.is_some(), header.unwrap_or(case));
    let Some(mut value) = serde_json::from_slice(text).ok().filter(|_| random.random_bool(0.8))
    else {
        return change_bytes(case, random);
    };
    change_value(&mut value, random);
    let (old_len, new) = (text.len(), value.to_string().into_bytes());
    if is_header {
        case.splice(..8 + old_len, (new.len() as u64).to_le_bytes().into_iter().chain(new));
    } else {
        *case = new;
    }
}

fn change_bytes(case: &mut Vec<u8>, random: &mut StdRng) {
    let start = random.random_range(0..=case.len());
    let longest = *[1, 8, 64].choose(random).unwrap();
    let end = case.len().min(start + random.random_range(1..=longest));
    let (fragment, piece) = (FRAGMENTS.choose(random).unwrap().as_bytes(), &case[start..end]);
    let (end, new) = match random.random_range(0..16) {
        0 => (case.len(), Vec::new()),
        1 => (start, fragment.repeat(random.random_range(2..300))),
        2..4 => (end, Vec::new()),
        4..6 => (end, piece.iter().map(|byte| byte ^ 1 << random.random_range(0..8)).collect()),
        6..8 => (start, piece.to_vec()),
        8 => (start, case[random.random_range(0..=start)..start].to_vec()),
        9..12 => (end, fragment.to_vec()),
        _ => (start, fragment.to_vec()),
    };
    case.splice(start..end, new);
}

fn change_value(value: &mut Value, random: &mut StdRng) {
    let mut children: Vec<&mut Value> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(entries) => entries.values_mut().collect(),
        _ => Vec::new(),
    };
    let (count, place) = (children.len(), random.random_range(0..children.len().max(1)));
    if count > 0 && random.random_bool(0.85) {
        return change_value(children.swap_remove(place), random);
    }
    let sibling = children.choose(random).map(|child| Value::clone(child));
    let numbers = [0, 1, 2, 3, 64, 1001, 1 << 28, u32::MAX.into(), u64::MAX];
    match (value, sibling, random.random_range(0..5)) {
        (Value::Array(items), Some(_), 0..2) => drop(items.remove(place)),
        (Value::Array(items), Some(sibling), 2..4) => items[place] = sibling,
        (Value::Object(entries), Some(_), 0..3) => {
            let key = entries.keys().nth(place).unwrap().clone();
            entries.remove(&key);
        }
        (Value::Bool(flag), _, 0..4) => *flag = !*flag,
        (value @ Value::Number(_), _, 0..4) => *value = json!(numbers.choose(random)),
        (Value::String(text), _, 0..4) => {
            let mut bytes = text.clone().into_bytes();
            change_bytes(&mut bytes, random);
            *text = String::from_utf8_lossy(&bytes).into();
        }
        (value, ..) => {
            let others = json!([null, true, -1, 0.5, 1e308, 7, "", "##", [], {}, [value]]);
            *value = others.as_array().unwrap().choose(random).unwrap().clone();
        }
    }
}
