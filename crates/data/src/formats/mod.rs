//! The readers, one module for each file format. No format imports another, and
//! those whose rows have named columns share `rows`.
//!
//! A reader scans its files once into records on disk, and makes examples from those records.

pub mod chats;
mod examples;
pub mod images;
pub mod labelled;
pub mod lines;
pub mod pairs;
pub mod rows;
mod scan;
pub mod squad;
pub mod table;
pub mod tags;
pub mod text;

use scan::{RecordExamples, Scan, Scanner};

/// Implements the methods that readers have in common. The reader needs a field `scan: Scan`.
///
/// A format that can have bad rows also names its builder, which needs `Default` and a field
/// `skip_bad_rows: bool`.
macro_rules! impl_reader {
    ($reader:ident $(, $builder:ident)?) => {
        impl $reader {
            /// The warnings of the scan, which were also reported as notices.
            pub fn warnings(&self) -> &[String] {
                &self.scan.warnings
            }
        }

        impl std::fmt::Debug for $reader {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut output = formatter.debug_struct(stringify!($reader));
                output.field("records", &self.scan.records.len()).finish_non_exhaustive()
            }
        }

        $(impl $reader {
            /// Options for the scan, and the methods that start it.
            pub fn builder() -> $builder {
                $builder::default()
            }

            /// How many bad rows were skipped.
            pub fn skipped_rows(&self) -> usize {
                self.scan.skipped_rows
            }
        }

        impl $builder {
            /// Whether to skip and count bad rows instead of failing. Default: `false`.
            pub fn skip_bad_rows(self, skip_bad_rows: bool) -> Self {
                Self { skip_bad_rows, ..self }
            }
        })?
    };
}
use impl_reader;
