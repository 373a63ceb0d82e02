//! The trainer, optimizers, callbacks and checkpoints of tealight.

mod callbacks;
mod checkpoint;
mod confusions;
mod distributed;
mod error;
mod history;
mod metrics;
mod optimizer;
mod ownership;
mod planner;
mod report;
mod step;
mod task;
mod trainer;

pub use callbacks::{Callback, CsvLog, EarlyStopping, KeepBest, Monitor, ReduceOnPlateau, Run};
pub use checkpoint::{Checkpoints, ExtraFiles, MODEL_FILE, checkpoint_files};
pub use distributed::Workers;
pub use error::TrainError;
pub use history::{Epoch, History};
pub use metrics::Metrics;
pub use optimizer::{
    Adam, AdamW, Algorithm, Optimizer, ParameterGroup, RmsProp, Schedule, Sgd, Step, Update,
    UpdateRule,
};
pub use ownership::{expect_replaceable, output_is_input};
pub use planner::Plan;
pub use report::profile::{MemorySample, OpCost, Profile, Profiler};
pub use task::{
    Average, BinaryClassification, Classification, Regression, Score, SpanExtraction, Task,
};
pub use trainer::{Predictor, Trainer};
