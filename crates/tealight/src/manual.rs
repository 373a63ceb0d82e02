//! Compiles the manual's programs, and runs those that need no file.

#[doc = include_str!("../../../README.md")]
struct Readme;
#[doc = include_str!("../../../docs/getting-started/first-model.md")]
struct FirstModel;
#[doc = include_str!("../../../docs/how-to/training.md")]
struct Training;
#[doc = include_str!("../../../docs/how-to/placement.md")]
struct Placement;
#[doc = include_str!("../../../docs/how-to/runs.md")]
struct Runs;
