//! The filter `tojson`, which in `transformers` is Python's `json.dumps`.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use super::ESCAPE;

const MOST_LEVELS: usize = 128;
const WIDEST_INDENT: usize = 64;
/// What the engine itself charges for text.
const BYTES_PER_FUEL: u64 = 64;

pub(super) fn tojson(
    state: &State,
    value: &Value,
    ensure_ascii: Option<Value>,
    options: Kwargs,
) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name);
    let is_true = |option: Option<Value>| option.is_some_and(|it| it.is_true());
    let indent = option("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(WIDEST_INDENT)),
        None => indent.to_string(),
    });
    let [comma, colon] = match option("separators")? {
        Some(pair) => {
            [pair.get_item_by_index(0)?, pair.get_item_by_index(1)?].map(|it| it.to_string())
        }
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(String::from),
    };
    let is_ascii = is_true(option("ensure_ascii")?.or(ensure_ascii));
    let is_sorted = is_true(option("sort_keys")?);
    options.assert_all_used()?;
    let mut text = String::new();
    Style { state, indent, comma, colon, is_ascii, is_sorted }.write(value, 0, &mut text)?;
    Ok(text)
}

struct Style<'a, 'template, 'environment> {
    state: &'a State<'template, 'environment>,
    indent: Option<String>,
    comma: String,
    colon: String,
    is_ascii: bool,
    is_sorted: bool,
}

impl Style<'_, '_, '_> {
    fn write(&self, value: &Value, level: usize, text: &mut String) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => text.push_str("null"),
            ValueKind::Bool => text.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number if value.is_integer() => text.push_str(&value.to_string()),
            ValueKind::Number => text.push_str(&float(f64::try_from(value.clone())?)),
            ValueKind::String => self.write_string(&value.to_string(), text)?,
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if level < MOST_LEVELS => {
                self.write_items(value, level, text)?;
            }
            kind => {
                let problem = format!("cannot write this value of type {kind} as JSON");
                return Err(Error::new(ErrorKind::InvalidOperation, problem));
            }
        }
        Ok(())
    }

    fn write_items(&self, value: &Value, level: usize, text: &mut String) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items = Vec::new();
        for item in value.try_iter()? {
            self.state.consume_fuel(1)?;
            items.push(item);
        }
        if is_map && self.is_sorted {
            items.sort();
        }
        text.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            self.write_plain(if index > 0 { &self.comma } else { "" }, text)?;
            self.start_line(level + 1, text)?;
            if is_map {
                self.write_string(&item.to_string(), text)?;
                self.write_plain(&self.colon, text)?;
                self.write(&value.get_item(item)?, level + 1, text)?;
            } else {
                self.write(item, level + 1, text)?;
            }
        }
        if !items.is_empty() {
            self.start_line(level, text)?;
        }
        text.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn start_line(&self, level: usize, text: &mut String) -> Result<(), Error> {
        let Some(indent) = &self.indent else { return Ok(()) };
        self.state.consume_fuel((indent.len() * level) as u64 / BYTES_PER_FUEL)?;
        text.push('\n');
        text.push_str(&indent.repeat(level));
        Ok(())
    }

    fn write_string(&self, string: &str, text: &mut String) -> Result<(), Error> {
        let quoted = serde_json::Value::from(string).to_string();
        if !self.is_ascii {
            return self.write_plain(&quoted, text);
        }
        let mut ascii = String::new();
        for character in quoted.chars() {
            if character < '\x7f' || character == ESCAPE {
                ascii.push(character);
                continue;
            }
            for unit in character.encode_utf16(&mut [0; 2]) {
                write!(ascii, "\\u{unit:04x}")?;
            }
        }
        self.write_plain(&ascii, text)
    }

    /// Pays as it writes, because a small value can hold one long text many times.
    fn write_plain(&self, piece: &str, text: &mut String) -> Result<(), Error> {
        self.state.consume_fuel(piece.len() as u64 / BYTES_PER_FUEL)?;
        text.push_str(piece);
        Ok(())
    }
}

/// Rust and Python choose the same digits and notation, but Python signs and pads the exponent.
fn float(number: f64) -> String {
    let text = format!("{number:?}").replace("inf", "Infinity");
    match text
        .split_once('e')
        .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
    {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}
