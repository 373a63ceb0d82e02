//! Downloads one file. The file gets its final name only once it is complete and verified.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use tealight_core::Result;
use tealight_sys::{Bytes, notice, notices_go_to_stderr};

use super::cache_error;
use super::client::{Client, RemoteFile, RequestError, Retries};
use super::partial::PartialDownload;
use crate::HubError;

const PIECE_BYTES: usize = 1 << 16;
const SHA256_DIGITS: usize = 64;

/// Resumes from an earlier partial download, if there is one. `name` is shown to the user.
pub(super) fn download(
    client: &Client,
    remote: &RemoteFile,
    blob: &Path,
    name: &str,
) -> Result<()> {
    let shown = client.hub.shows_progress.then(|| progress_bar(name, remote.bytes));
    let bar = &shown.unwrap_or_else(ProgressBar::hidden);
    let failed = cache_error("write", blob);
    let refuse = |problem| Err(HubError::Download { url: remote.url.clone(), problem }.into());
    let mut partial = PartialDownload::start(blob, remote.bytes).map_err(&failed)?;

    let mut received = partial.file().metadata().map_err(&failed)?.len();
    let (mut furthest, mut retries) = (received, Retries::new(client.hub));
    while remote.bytes.is_none_or(|bytes| received < bytes) {
        let failure =
            transfer(client, remote, partial.file(), &mut received, bar).map_err(&failed)?;
        if failure.is_none() && remote.bytes.is_none() {
            break;
        }
        if received > furthest {
            (furthest, retries) = (received, Retries::new(client.hub));
            continue;
        }
        let failure = failure.unwrap_or(RequestError::transient("the server sent no more"));
        if !bar.suspend(|| retries.wait_after(&failure)) {
            partial.keep().map_err(&failed)?;
            let whole = remote.bytes.map_or(String::new(), |bytes| format!(" of {bytes}"));
            let cause = failure.cause;
            return refuse(format!("it was cut short after {received}{whole} bytes ({cause})"));
        }
    }

    if !is_intact(partial.file(), remote).map_err(&failed)? {
        partial.discard();
        return refuse("what arrived does not match the hub's size and checksum".into());
    }
    partial.finish().map_err(&failed)
}

/// Sends a notice, and returns a bar that shows only if notices go to a terminal.
fn progress_bar(name: &str, bytes: Option<u64>) -> ProgressBar {
    const TEMPLATE: &str = "[{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left";
    let style = ProgressStyle::with_template(TEMPLATE).unwrap_or(ProgressStyle::default_bar());
    let size = bytes.map_or(String::new(), |bytes| format!(" ({})", Bytes(bytes as usize)));
    notice(format_args!("downloading {name}{size}"));
    if !notices_go_to_stderr() {
        return ProgressBar::hidden();
    }
    bytes.map_or(ProgressBar::no_length(), ProgressBar::new).with_style(style.progress_chars("=> "))
}

/// Makes one request. A disk error is `Err`. A network error is `Some`, since a retry may work.
fn transfer(
    client: &Client,
    remote: &RemoteFile,
    file: &mut File,
    received: &mut u64,
    bar: &ProgressBar,
) -> io::Result<Option<RequestError>> {
    let (body, start) = match client.read(&remote.url, *received) {
        Ok(answer) => answer,
        Err(failure) => return Ok(Some(failure)),
    };
    file.set_len(start)?;
    *received = file.seek(SeekFrom::Start(start))?;
    // Read at most one extra byte: enough to detect a wrong size, without filling the disk.
    let room = remote.bytes.map_or(u64::MAX, |bytes| (bytes - start).saturating_add(1));
    let (mut body, mut piece) = (body.take(room), vec![0; PIECE_BYTES]);
    loop {
        match body.read(&mut piece) {
            Ok(0) => return Ok(None),
            Ok(count) => {
                file.write_all(&piece[..count])?;
                *received += count as u64;
                bar.set_position(*received);
            }
            Err(failure) => return Ok(Some(RequestError::transient(failure))),
        }
    }
}

fn is_intact(file: &mut File, remote: &RemoteFile) -> io::Result<bool> {
    let mut checksum = Sha256::new();
    file.rewind()?;
    let length = io::copy(file, &mut checksum)?;
    let has_checksum = remote.hash.len() == SHA256_DIGITS;
    Ok(remote.bytes.is_none_or(|bytes| bytes == length)
        && (!has_checksum || format!("{:x}", checksum.finalize()) == remote.hash))
}
