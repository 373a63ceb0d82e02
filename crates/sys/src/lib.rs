//! tealight's use of the operating system: crash-safe files, memory figures, signals and notices.

mod bytes;
mod columns;
mod files;
mod notice;
#[allow(unsafe_code)]
mod platform;

pub use bytes::Bytes;
pub use columns::write_columns;
pub use files::{
    MANIFEST_FILE, Manifest, PARTIAL_PREFIX, SETTINGS_LIMIT_BYTES, SHARD_INDEX_FILE, Staging,
    UnnamedFile, WEIGHTS_FILE, checksum, finish_saving, open_lock_file, open_plain_file, read_text,
    write_atomically,
};
pub use notice::{
    NoticeLevel, Notices, notice, notice_at, notices_go_to_stderr, send_notices_to, warn,
};
pub use platform::{HUGE_PAGE_BYTES, Platform, SignalListener, platform};
