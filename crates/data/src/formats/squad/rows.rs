//! From a file's objects to checked questions, whichever format they came in.

use serde_json::{Map, Value};

use super::Question;
use super::locate::{Located, anywhere, near};

/// The keys that are read from a paragraph or a flat row.
pub(super) const KEYS: [&str; 6] = ["id", "context", "qas", "question", "answers", "is_impossible"];

pub(super) type Object = Map<String, Value>;
/// Receives a paragraph or a flat row, with the line on which it starts.
pub(super) type RowVisitor<'a> = dyn FnMut(u64, &Object) -> crate::Result<()> + 'a;

/// How a file's answers are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Answers {
    Repaired,
    Strict,
    Ignored,
}

/// A question, and whether an offset in it was repaired.
pub(super) type Checked = Result<(Question, bool), String>;

/// The questions of a paragraph (`context` and `qas`), or the one of a flat row. `before` counts
/// the questions that came earlier. The iterator is lazy, since each copies the context.
pub(super) fn questions_in(
    object: &Object,
    before: usize,
    answers: Answers,
) -> impl Iterator<Item = Checked> {
    let (rows, problem) = match object.get("qas") {
        Some(Value::Array(rows)) => (rows.iter().map(Value::as_object).collect(), None),
        Some(_) => (Vec::new(), Some(Err("`qas` is not a list of questions".into()))),
        None => (vec![Some(object)], None),
    };
    let check = move |(row, number): (Option<&Object>, usize)| {
        let row = row.ok_or_else(|| format!("question #{number} is not a JSON object"))?;
        let id = match row.get("id") {
            Some(Value::String(id)) => id.clone(),
            Some(Value::Number(id)) => id.to_string(),
            _ => format!("#{number}"),
        };
        question(&id, row, object, answers).map_err(|problem| format!("question {id} {problem}"))
    };
    rows.into_iter().zip(before + 1..).map(check).chain(problem)
}

fn question(id: &str, row: &Object, paragraph: &Object, answers: Answers) -> Checked {
    let is_strict = answers == Answers::Strict;
    let (text, context) = (text_of(row, "question")?.trim(), text_of(paragraph, "context")?);
    let is_impossible = match row.get("is_impossible") {
        None | Some(Value::Null) => false,
        Some(Value::Bool(is_impossible)) => *is_impossible,
        Some(other) => return Err(format!("has {other} for `is_impossible`, not true or false")),
    };
    let stated = if is_impossible || answers == Answers::Ignored {
        Vec::new()
    } else {
        stated_answers(row)?
    };
    let (mut found, mut first_problem, mut references) = (None, None, Vec::new());
    for (stated, offset) in stated {
        let text = match stated {
            Value::String(text) => text.clone(),
            Value::Number(number) if !is_strict => number.to_string(),
            _ => return Err(format!("has {stated} for an answer's `text`")),
        };
        // Some exports mark an unanswerable question with an empty answer at -1.
        if text.trim().is_empty() {
            continue;
        }
        if found.is_none() || is_strict {
            match locate(context, &text, offset, is_strict) {
                Ok(located) if found.is_none() => {
                    found = Some(located);
                    continue;
                }
                Ok(_) => {}
                Err(problem) => first_problem = first_problem.or(Some(problem)),
            }
        }
        references.push(text.trim().into());
    }
    if let Some(problem) = first_problem.filter(|_| found.is_none() || is_strict) {
        return Err(problem);
    }
    let (span, is_repaired) = found.unzip();
    let (id, text, context) = (id.into(), text.into(), context.into());
    Ok((Question { id, text, context, span, references }, is_repaired == Some(true)))
}

fn locate(context: &str, text: &str, offset: &Value, is_strict: bool) -> Located {
    match offset.as_f64().or_else(|| offset.as_str()?.trim().parse().ok()) {
        Some(number) if number >= 0.0 && number.fract() == 0.0 => {
            near(context, text, number as usize, !is_strict)
        }
        number if !is_strict && (number == Some(-1.0) || offset.is_null()) => {
            anywhere(context, text)
        }
        _ => Err(format!("has {offset} for `answer_start`, not a count of characters")),
    }
}

fn text_of<'a>(object: &'a Object, key: &str) -> Result<&'a str, String> {
    match object.get(key) {
        Some(Value::String(text)) if !text.trim().is_empty() => Ok(text),
        Some(Value::String(_)) => Err(format!("has an empty `{key}`")),
        Some(_) => Err(format!("has a `{key}` that is not text")),
        None => {
            let keys = Vec::from_iter(object.keys().take(8).map(String::as_str)).join(", ");
            Err(format!("has no `{key}`, only {{{keys}}}"))
        }
    }
}

/// Each answer's text and offset, from a list of answers or from the two lists of a flat row.
fn stated_answers(row: &Object) -> Result<Vec<(&Value, &Value)>, String> {
    fn parts(answer: &Value) -> (&Value, &Value) {
        (&answer["text"], &answer["answer_start"])
    }
    match row.get("answers") {
        Some(Value::Array(answers)) => Ok(answers.iter().map(parts).collect()),
        Some(answers @ Value::Object(_)) => match parts(answers) {
            (Value::Array(texts), Value::Array(offsets)) if texts.len() == offsets.len() => {
                Ok(texts.iter().zip(offsets).collect())
            }
            (Value::Array(texts), Value::Null) => {
                Ok(texts.iter().map(|text| (text, &Value::Null)).collect())
            }
            (Value::Array(_), _) => Err("lacks an `answer_start` for each `text`".into()),
            single => Ok(vec![single]),
        },
        _ => Err("has no list of `answers`; an unanswerable question has an empty one".into()),
    }
}
