//! Sets minijinja up as `transformers` sets up Jinja.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use minijinja_contrib::pycompat::unknown_method_callback;
use regex::Regex;

use super::ChatDate;
use super::json::tojson;

/// Low enough for the stack of any thread.
const RECURSION_LIMIT: usize = 150;

pub(super) fn environment() -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(unknown_method_callback);
    environment.set_recursion_limit(RECURSION_LIMIT);
    environment.set_debug(false);
    environment.add_filter("tojson", tojson);
    environment.add_function("raise_exception", |message: String| -> Result<Value, Error> {
        Err(Error::new(ErrorKind::InvalidOperation, message))
    });
    // In Python text and dictionaries are sequences too, and `None` cannot be iterated.
    for name in ["sequence", "iterable"] {
        environment.add_test(name, |value: &Value| {
            !matches!(value.kind(), ValueKind::None | ValueKind::Bool | ValueKind::Number)
        });
    }
    Ok(environment)
}

pub(super) fn strftime_now(date: ChatDate) -> Value {
    Value::from_function(move |format: &str| {
        date.strftime(format).ok_or_else(|| {
            Error::new(ErrorKind::InvalidOperation, format!("{format:?} is not a date's format"))
        })
    })
}

/// The source with the line ends that Jinja makes, and with `generation` blocks as plain scopes.
pub(super) fn standard_source(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    if !source.contains("endgeneration") {
        return source;
    }
    let tag = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("it is valid");
    tag.replace_all(&source, "${1}with${2}").into_owned()
}
