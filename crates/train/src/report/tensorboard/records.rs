//! TensorBoard's `Event` messages, each framed as a TFRecord.
//!
//! A run needs nine fields of `event.proto` and `summary.proto`, so they are encoded here.

use std::io::Read;
use std::time::{SystemTime, UNIX_EPOCH};

use crc::{CRC_32_ISCSI, Crc};

/// A field's first byte: its number, and how its value is encoded.
mod key {
    const VARINT: u8 = 0;
    const DOUBLE: u8 = 1;
    const BYTES: u8 = 2;
    const FLOAT: u8 = 5;

    pub const WALL_TIME: u8 = 1 << 3 | DOUBLE;
    pub const STEP: u8 = 2 << 3 | VARINT;
    pub const FILE_VERSION: u8 = 3 << 3 | BYTES;
    pub const SUMMARY: u8 = 5 << 3 | BYTES;
    pub const SESSION_LOG: u8 = 7 << 3 | BYTES;
    pub const SESSION_STATUS: u8 = 1 << 3 | VARINT;
    pub const SUMMARY_VALUE: u8 = 1 << 3 | BYTES;
    pub const TAG: u8 = 1 << 3 | BYTES;
    pub const SIMPLE_VALUE: u8 = 2 << 3 | FLOAT;
}

const SESSION_START: u8 = 1;
/// A record's length, and that length's checksum.
const HEADER_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
/// Far more than any event of a run takes.
const LONGEST_EVENT: u64 = 1 << 20;

pub(super) fn seconds_since_1970() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

/// A file's first records. A session start at step 0 makes a running TensorBoard drop the data of
/// the file that this one replaces.
pub(super) fn opening() -> Vec<u8> {
    let version = event(0, key::FILE_VERSION, b"brain.Event:2");
    [version, event(0, key::SESSION_LOG, &[key::SESSION_STATUS, SESSION_START])].concat()
}

/// A record of these tags' values at a step.
pub(super) fn scalars(
    step: usize,
    values: impl IntoIterator<Item = (impl AsRef<str>, f64)>,
) -> Vec<u8> {
    let (mut summary, mut value) = (Vec::with_capacity(64), Vec::with_capacity(32));
    for (tag, number) in values {
        value.clear();
        put_bytes(&mut value, key::TAG, tag.as_ref().as_bytes());
        value.push(key::SIMPLE_VALUE);
        value.extend((number as f32).to_le_bytes());
        put_bytes(&mut summary, key::SUMMARY_VALUE, &value);
    }
    event(step, key::SUMMARY, &summary)
}

/// Reads the next whole record. `None` at the file's end, and at a torn or damaged record.
pub(super) fn read(file: &mut impl Read, record: &mut Vec<u8>) -> Option<()> {
    record.resize(HEADER_BYTES, 0);
    file.read_exact(record).ok()?;
    let length = u64::from_le_bytes(*record.first_chunk()?);
    (has_valid_checksum(record) && length <= LONGEST_EVENT).then_some(())?;
    record.resize(HEADER_BYTES + length as usize + CHECKSUM_BYTES, 0);
    file.read_exact(&mut record[HEADER_BYTES..]).ok()?;
    has_valid_checksum(&record[HEADER_BYTES..]).then_some(())
}

/// The step and the first tag of a record that [`scalars`] made.
pub(super) fn label(record: &[u8]) -> Option<(usize, &str)> {
    let mut rest = record.get(HEADER_BYTES + 1 + size_of::<f64>()..)?;
    let step = take_varint(&mut rest, key::STEP)?;
    take_varint(&mut rest, key::SUMMARY)?;
    take_varint(&mut rest, key::SUMMARY_VALUE)?;
    let length = take_varint(&mut rest, key::TAG)?;
    Some((step, str::from_utf8(rest.get(..length)?).ok()?))
}

fn event(step: usize, key: u8, contents: &[u8]) -> Vec<u8> {
    let mut record = Vec::with_capacity(contents.len() + 48);
    record.resize(HEADER_BYTES, 0);
    record.push(key::WALL_TIME);
    record.extend(seconds_since_1970().to_le_bytes());
    put_varint(&mut record, key::STEP, step);
    put_bytes(&mut record, key, contents);

    let length = ((record.len() - HEADER_BYTES) as u64).to_le_bytes();
    record[..length.len()].copy_from_slice(&length);
    record[length.len()..HEADER_BYTES].copy_from_slice(&checksum(&length));
    record.extend(checksum(&record[HEADER_BYTES..]));
    record
}

/// CRC-32C, masked as the TFRecord format requires.
fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    static CASTAGNOLI: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
    CASTAGNOLI.checksum(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn has_valid_checksum(bytes_and_checksum: &[u8]) -> bool {
    bytes_and_checksum.split_last_chunk().is_some_and(|(bytes, sum)| checksum(bytes) == *sum)
}

fn put_bytes(out: &mut Vec<u8>, key: u8, bytes: &[u8]) {
    put_varint(out, key, bytes.len());
    out.extend(bytes);
}

fn put_varint(out: &mut Vec<u8>, key: u8, mut number: usize) {
    out.push(key);
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn take_varint(rest: &mut &[u8], key: u8) -> Option<usize> {
    let bytes = rest.strip_prefix(&[key])?;
    let (digits, after) = bytes.split_at(bytes.iter().position(|&byte| byte < 0x80)? + 1);
    *rest = after;
    Some(digits.iter().rev().fold(0, |number, digit| number << 7 | usize::from(digit & 0x7f)))
}
