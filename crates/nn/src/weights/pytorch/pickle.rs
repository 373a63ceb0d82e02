//! Reads the few kinds of pickled objects that make a `state_dict`. Nothing is imported or called.
//!
//! candle's reader trusts a file's lengths and copies shared objects, so a damaged file can take
//! any amount of memory there.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::mem;
use std::rc::Rc;

/// BERT large takes 60 KiB.
const LIMIT_BYTES: u64 = 2 << 20;
const TEXT_LIMIT_BYTES: u64 = 1024;
const MAX_DIMENSIONS: usize = 8;

/// A container is an index into `Pickle::containers`, so deep nesting cannot overflow the stack.
#[derive(Clone)]
pub(super) enum Value {
    /// `None`, a flag, a float, or an integer too large to be a size.
    Other,
    Number(i64),
    Text(Rc<str>),
    /// A class or a function, as `module.name`.
    Global(Rc<str>),
    /// A tuple, a list, or a dictionary's keys and values in turn.
    Items(usize),
    Storage(Rc<Storage>),
    View(Rc<View>),
}

/// A run of elements elsewhere in the file.
pub(super) struct Storage {
    pub class: Rc<str>,
    pub key: Rc<str>,
}

/// A tensor. Its offset and strides count elements.
pub(super) struct View {
    pub storage: Rc<Storage>,
    pub offset: usize,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Pickle {
    /// Every storage that the pickle refers to.
    pub storages: Vec<Rc<Storage>>,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: HashMap<u64, Value>,
    containers: Vec<Vec<Value>>,
}

impl Pickle {
    /// Reads up to the pickle's end, and no further.
    pub fn read(reader: &mut impl BufRead) -> io::Result<Self> {
        let (mut pickle, mut reader) = (Self::default(), reader.take(LIMIT_BYTES));
        loop {
            let outcome = match number(&mut reader, 1).map(|code| code as u8) {
                Ok(b'.') => return Ok(pickle),
                code => code.and_then(|code| pickle.step(code, &mut reader)),
            };
            outcome.map_err(|cause| match reader.limit() {
                0 => invalid(format!("its list of tensors is over {LIMIT_BYTES} bytes")),
                _ => cause,
            })?;
        }
    }

    /// The items of the container that was pickled.
    pub fn result(&self) -> io::Result<&[Value]> {
        self.items(self.stack.last().ok_or_else(malformed)?)
    }

    /// The codes are those of Python's `pickletools`.
    fn step(&mut self, code: u8, reader: &mut impl BufRead) -> io::Result<()> {
        let value = match code {
            // The protocol and a frame's length.
            0x80 => return number(reader, 1).map(drop),
            0x95 => return number(reader, 8).map(drop),
            b'N' | 0x88 | 0x89 => Value::Other,
            b'G' => number(reader, 8).map(|_| Value::Other)?,
            b'K' => Value::Number(number(reader, 1)? as i64),
            b'M' => Value::Number(number(reader, 2)? as i64),
            b'J' => Value::Number((number(reader, 4)? as i32).into()),
            0x8a => match number(reader, 1)? as usize {
                0 => Value::Number(0),
                count @ 1..=8 => {
                    let unused = 64 - 8 * count;
                    Value::Number((number(reader, count)? << unused) as i64 >> unused)
                }
                count => reader.read_exact(&mut [0; 256][..count]).map(|()| Value::Other)?,
            },
            b'U' | 0x8c => Value::Text(text(reader, 1)?),
            b'T' | b'X' => Value::Text(text(reader, 4)?),
            b'c' => Value::Global(format!("{}.{}", line(reader)?, line(reader)?).into()),
            0x93 => match &self.pop_last(2)?[..] {
                [Value::Text(module), Value::Text(name)] => {
                    Value::Global(format!("{module}.{name}").into())
                }
                _ => return Err(malformed()),
            },

            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b')' | b']' | b'}' => self.container(Vec::new()),
            b't' => self.pop_to_mark().map(|items| self.container(items))?,
            0x85..=0x87 => self.pop_last((code - 0x84).into()).map(|own| self.container(own))?,
            b'a' => return self.pop_last(1).and_then(|items| self.extend(items)),
            b's' => return self.pop_last(2).and_then(|items| self.extend(items)),
            b'e' | b'u' => return self.pop_to_mark().and_then(|items| self.extend(items)),

            b'q' => return self.remember(number(reader, 1)?),
            b'r' => return self.remember(number(reader, 4)?),
            0x94 => return self.remember(self.memo.len() as u64),
            b'h' => self.recall(number(reader, 1)?)?,
            b'j' => self.recall(number(reader, 4)?)?,

            b'Q' => self.pop_last(1).and_then(|id| self.storage(&id[0]))?,
            b'R' => self.pop_last(2).and_then(|call| self.rebuild(&call[0], &call[1]))?,
            // A `state_dict`'s attributes hold only the versions of its layers.
            b'b' => return self.pop_last(1).map(drop),
            _ => return Err(invalid(format!("it has the pickle instruction {code:#04x}"))),
        };
        self.stack.push(value);
        Ok(())
    }

    /// What calling `function` would give, for the three functions that weights need.
    fn rebuild(&mut self, function: &Value, arguments: &Value) -> io::Result<Value> {
        let Value::Global(function) = function else { return Err(malformed()) };
        match (&**function, self.items(arguments)?) {
            ("collections.OrderedDict", []) => Ok(self.container(Vec::new())),
            // Python 2 passes a list of pairs.
            ("collections.OrderedDict", &[Value::Items(pairs)]) => {
                let mut items = Vec::new();
                for pair in mem::take(&mut self.containers[pairs]) {
                    let pair @ [_, _] = self.items(&pair)? else { return Err(malformed()) };
                    items.extend_from_slice(pair);
                }
                Ok(self.container(items))
            }
            ("torch._utils._rebuild_parameter", [view @ Value::View(_), ..]) => Ok(view.clone()),
            (
                "torch._utils._rebuild_tensor" | "torch._utils._rebuild_tensor_v2",
                [Value::Storage(storage), offset, shape, strides, ..],
            ) => {
                let (shape, strides) = (self.sizes(shape)?, self.sizes(strides)?);
                let view = View { storage: storage.clone(), offset: size(offset)?, shape, strides };
                let is_sound = view.shape.len() == view.strides.len();
                is_sound.then(|| Value::View(view.into())).ok_or_else(malformed)
            }
            _ => Err(invalid(format!("it calls {function:?}, and tealight runs no pickled code"))),
        }
    }

    fn storage(&mut self, id: &Value) -> io::Result<Value> {
        // Very old files have a sixth item, which is set for a part of another storage.
        let ([_, Value::Global(class), Value::Text(key), _, _]
        | [_, Value::Global(class), Value::Text(key), _, _, Value::Other]) = self.items(id)?
        else {
            return Err(malformed());
        };
        let storage = Rc::new(Storage { class: class.clone(), key: key.clone() });
        self.storages.push(storage.clone());
        Ok(Value::Storage(storage))
    }

    fn sizes(&self, value: &Value) -> io::Result<Vec<usize>> {
        let items = Some(self.items(value)?).filter(|items| items.len() <= MAX_DIMENSIONS);
        items.ok_or_else(malformed)?.iter().map(size).collect()
    }

    fn items(&self, value: &Value) -> io::Result<&[Value]> {
        let Value::Items(index) = value else { return Err(malformed()) };
        Ok(&self.containers[*index])
    }

    fn container(&mut self, items: Vec<Value>) -> Value {
        self.containers.push(items);
        Value::Items(self.containers.len() - 1)
    }

    fn extend(&mut self, items: Vec<Value>) -> io::Result<()> {
        let Some(&Value::Items(index)) = self.stack.last() else { return Err(malformed()) };
        self.containers[index].extend(items);
        Ok(())
    }

    fn pop_last(&mut self, count: usize) -> io::Result<Vec<Value>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(malformed)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_to_mark(&mut self) -> io::Result<Vec<Value>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_last(count.ok_or_else(malformed)?)
    }

    fn remember(&mut self, number: u64) -> io::Result<()> {
        self.memo.insert(number, self.stack.last().ok_or_else(malformed)?.clone());
        Ok(())
    }

    fn recall(&self, number: u64) -> io::Result<Value> {
        self.memo.get(&number).cloned().ok_or_else(malformed)
    }
}

fn size(value: &Value) -> io::Result<usize> {
    let Value::Number(number) = value else { return Err(malformed()) };
    usize::try_from(*number).map_err(|_| malformed())
}

/// A little-endian number of at most 8 bytes.
pub(super) fn number(reader: &mut impl Read, bytes: usize) -> io::Result<u64> {
    let mut word = [0; 8];
    reader.read_exact(&mut word[..bytes]).map(|()| u64::from_le_bytes(word))
}

fn text(reader: &mut impl Read, length_bytes: usize) -> io::Result<Rc<str>> {
    let length = number(reader, length_bytes)?;
    if length > TEXT_LIMIT_BYTES {
        return Err(invalid(format!("it has a name of {length} bytes")));
    }
    let mut bytes = vec![0; length as usize];
    reader.read_exact(&mut bytes)?;
    str::from_utf8(&bytes).map(Rc::from).map_err(|_| malformed())
}

fn line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    reader.take(TEXT_LIMIT_BYTES).read_line(&mut line)?;
    line.strip_suffix('\n').map(String::from).ok_or_else(malformed)
}

pub(super) fn invalid(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

pub(super) fn malformed() -> io::Error {
    invalid("its list of tensors is malformed".into())
}
