//! Random tables, spelt in random ways, against the values that they were made from.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tealight::prelude::*;

use super::{Folder, fuzzer, utf16, whole};
use crate::support::assert_close;

const WORDS: [&str; 9] =
    ["soy", "bees wax", "a, b", "a; b", "x|y", "say \"hi\"", "two\nlines", "größe", "蝋"];
const ROWS: usize = 12;

struct Spelling {
    separator: &'static str,
    decimal_mark: &'static str,
    line_end: &'static str,
    quotes_all: bool,
    has_header: bool,
}

impl Spelling {
    fn random(random: &mut StdRng) -> Self {
        let separator = *[",", ";", "\t", "|"].choose(random).unwrap();
        Self {
            separator,
            decimal_mark: if random.random_bool(0.3) { "," } else { "." },
            line_end: ["\n", "\r\n"].choose(random).unwrap(),
            quotes_all: random.random_bool(0.2),
            has_header: random.random_bool(0.7),
        }
    }

    fn row(&self, cells: impl Iterator<Item = String>) -> String {
        let quote = |cell: String| {
            let needs_quotes = cell.contains(['"', '\n']) || cell.contains(self.separator);
            match self.quotes_all || needs_quotes {
                true => format!("\"{}\"", cell.replace('"', "\"\"")),
                false => cell,
            }
        };
        Vec::from_iter(cells.map(quote)).join(self.separator) + self.line_end
    }
}

fn standardised(column: &[f64]) -> Vec<f32> {
    let mean = column.iter().sum::<f64>() / ROWS as f64;
    let variance = column.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / ROWS as f64;
    column.iter().map(|value| ((value - mean) / variance.sqrt()) as f32).collect()
}

#[test]
fn a_table_gives_its_values_however_it_is_spelt() -> Result<()> {
    let (folder, mut random) = (Folder::new(), fuzzer::random());
    for _ in 0..fuzzer::cases() {
        let (spelling, width) = (Spelling::random(&mut random), random.random_range(1..4));
        let mut classes = Vec::from_iter(WORDS.choose_multiple(&mut random, 2).copied());
        classes.sort();
        let mut column =
            || [(); ROWS].map(|()| f64::from(random.random_range(-9999..9999)) / 100.0);
        let columns = Vec::from_iter((0..width).map(|_| column()));

        let names = (0..=width).map(|column| format!("column {}", WORDS[column]));
        let mut text = if spelling.has_header { spelling.row(names) } else { String::new() };
        for row in 0..ROWS {
            let number =
                |column: &[f64; ROWS]| column[row].to_string().replace('.', spelling.decimal_mark);
            text += &spelling.row(columns.iter().map(number).chain([classes[row % 2].into()]));
        }
        let bytes = if random.random() { utf16(&text) } else { text.clone().into() };
        let table = Table::open(folder.files("table.csv", bytes))
            .unwrap_or_else(|error| panic!("{text}{error}"));

        assert_eq!(table.schema().classes().unwrap(), classes, "{text}");
        let (batch, columns) =
            (whole(&table.examples()), columns.iter().map(|it| standardised(it)));
        let columns = Vec::from_iter(columns);
        let expected = (0..ROWS).flat_map(|row| columns.iter().map(move |column| column[row]));
        assert_close(
            &text,
            batch.inputs()[0].as_floats().unwrap(),
            &Vec::from_iter(expected),
            1e-6,
        );
        assert_eq!(batch.targets()[0].as_ids().unwrap(), [0, 1].repeat(ROWS / 2), "{text}");
    }
    Ok(())
}
