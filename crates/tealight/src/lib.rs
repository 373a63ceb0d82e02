#![doc = include_str!("../../../README.md")]

#[cfg(feature = "cli")]
pub mod cli;

pub use candle_core;
pub use candle_nn;
pub use tealight_core::{
    Activation, Attention, Bytes, Card, Classified, CrossEntropy, DType, Device, Error,
    GradientCheck, Holder, IGNORED_LABEL, Initializer, MemoryKind, MemoryLimit, MemorySample,
    MemoryUsage, OpCost, OutOfMemory, Owner, Parameter, Pass, Phase, Precision, Profile, Profiler,
    Result, Rows, Tensor, instruction_set, set_spill_folder, set_threads, threads,
};
pub use tealight_nn::{
    Adapters, Block, FileError, Layer, Lora, Model, Module, Part, Parts, Summary, SummaryRow, loss,
};

/// The built-in layers.
pub mod layers {
    pub use tealight_nn::layers::*;
}

/// Readers, tokenizers and data sets that stream from disk.
pub mod data {
    pub use tealight_data::*;
}

/// The built-in models, with their decoding.
pub mod models {
    pub use tealight_models::*;
}

/// The trainer, with its tasks, optimizers, callbacks and checkpoints.
pub mod train {
    pub use tealight_train::*;
}

/// What most programs need: `use tealight::prelude::*`.
pub mod prelude {
    pub use crate::{
        Activation, Block, Device, Error, Initializer, Layer, Lora, Model, Module, Parameter, Pass,
        Precision, Result, Rows, Tensor,
        data::{Batch, Dataset, Example, Field, Files, SentencePairs, Table, TextCorpus},
        layers::*,
        train::{
            Adam, AdamW, BinaryClassification, Callback, Checkpoints, Classification, CsvLog,
            EarlyStopping, History, KeepBest, Metrics, Monitor, Optimizer, ReduceOnPlateau,
            Regression, RmsProp, Run, Schedule, Score, Sgd, SpanExtraction, Task, Trainer,
        },
    };
}
