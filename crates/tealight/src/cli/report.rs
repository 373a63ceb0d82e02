//! The JSON object of `--report`.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::Job;
use super::outputs::expect_own_output;
use crate::train::{History, Metrics, Plan};
use crate::{Device, FileError, Result};

pub(super) fn write(
    path: &Path,
    job: &Job<'_>,
    history: &History,
    devices: &[Device],
    plan: Option<&Plan>,
) -> Result<()> {
    let metrics = |metrics: &Metrics| {
        let perplexity = job.shows_perplexity.then(|| ("perplexity", metrics.perplexity()));
        Map::from_iter(
            metrics.iter().chain(perplexity).map(|(name, mean)| (name.into(), mean.into())),
        )
    };
    let epochs = history.epochs().iter().map(|epoch| {
        json!({"steps": epoch.steps(), "training": metrics(epoch.training()), "validation": epoch.validation().map(metrics)})
    });
    let devices = [Device::cpu()].into_iter().chain(devices.iter().copied());
    let plan = plan.map(|plan| {
        let peaks = devices.clone().map(|device| (device.to_string(), plan.peak_bytes(device).into()));
        json!({"measures": plan.measures(), "peak_bytes": Map::from_iter(peaks), "seconds_per_step": plan.seconds_per_step()})
    });
    let peaks =
        Map::from_iter(devices.map(|device| (device.to_string(), peak_bytes(device).into())));
    let report = json!({
        "format": 1,
        "losses": history.losses(),
        "steps": history.steps(),
        "skipped_updates": history.skipped_updates(),
        "epochs": Value::from_iter(epochs),
        "examples": job.examples.unwrap_or(history.examples()),
        "vocabulary": job.vocabulary,
        "seconds_per_step": history.seconds_per_step(),
        "data_wait_share": history.data_wait_share(),
        "validation": history.validation().map(metrics),
        "peak_bytes": peaks,
        "plan": plan,
        "processes": super::joined().count(),
        "recoveries": history.recoveries(),
    });
    expect_own_output("--report", path)?;
    fs::write(path, format!("{report}\n")).map_err(FileError::io("write", path))
}

/// For the host, the process's peak resident memory where the system tells it.
fn peak_bytes(device: Device) -> usize {
    let resident = || tealight_sys::platform().peak_resident_bytes();
    device.is_cpu().then(resident).flatten().unwrap_or_else(|| device.memory().peak_bytes)
}
