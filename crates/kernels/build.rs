//! Passes the optimisation level to the crate and, with `cuda`, compiles each `.cu` file to PTX.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const SOURCES: &str = "src/cuda/device";
/// One module is compiled from here for each type and head width.
const FLASH_SOURCES: &str = "src/cuda/device/flash";

type Result<T> = std::result::Result<T, String>;

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=OPT_LEVEL={}", env::var("OPT_LEVEL").unwrap_or_default());
    if env::var_os("CARGO_FEATURE_CUDA").is_some()
        && let Err(message) = compile_kernels()
    {
        eprintln!("{message}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn compile_kernels() -> Result<()> {
    println!("cargo::rerun-if-changed={SOURCES}");
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    let nvcc = setting("NVCC").map_or_else(|| "nvcc".into(), PathBuf::from);
    let supported = supported_capabilities(&nvcc)?;
    let wanted = match setting("CUDA_COMPUTE_CAP") {
        Some(text) => parse_capability(&text).ok_or_else(|| {
            format!("CUDA_COMPUTE_CAP is `{text}`, not a compute capability such as 86")
        })?,
        None => oldest_card(&supported)?,
    };
    // PTX also runs on newer cards, so the target may be lower than the card's capability.
    let target = supported.into_iter().filter(|&known| known <= wanted).max().ok_or_else(|| {
        format!(
            "this nvcc is too new for compute capability {}.{}. Cards below 7.5 need CUDA 12: \
             put tealight's `scripts/with-cuda12` before the cargo command",
            wanted / 10,
            wanted % 10,
        )
    })?;
    if target < 70 && setting("NVCC_PREPEND_FLAGS").is_none() {
        return Err("below compute capability 7.0, candle's kernels need tealight's header \
                    `scripts/before-volta.cuh`. Build through `scripts/with-cuda12`, which adds it"
            .into());
    }
    println!("cargo::rustc-env=TEALIGHT_PTX_CAPABILITY={target}");

    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let mut flags = vec!["--ptx".into(), "-std=c++17".into(), format!("-arch=compute_{target}")];
    if let Some(host_compiler) = setting("NVCC_CCBIN") {
        flags.extend(["-allow-unsupported-compiler".into(), "-ccbin".into(), host_compiler]);
    }
    let version = output_of(Command::new(&nvcc).arg("--version"))?;
    let mut shared = DefaultHasher::new();
    (&flags, version, setting("NVCC_PREPEND_FLAGS"), setting("NVCC_APPEND_FLAGS"))
        .hash(&mut shared);
    for header in files_with_extension(SOURCES, "cuh")? {
        read(&header)?.hash(&mut shared);
    }

    // Only changed files are compiled, since all of them together take long.
    let compile = |source: &Path, name: &str, mut inputs: DefaultHasher, defines: &[String]| {
        (read(source)?, defines).hash(&mut inputs);
        let digest = inputs.finish().to_le_bytes();
        let [ptx, stamp] = ["ptx", "digest"].map(|ending| out.join(name).with_extension(ending));
        if fs::read(&stamp).is_ok_and(|built| built == digest) {
            return Ok(());
        }
        output_of(Command::new(&nvcc).args(&flags).args(defines).arg("-o").arg(ptx).arg(source))
            .map_err(|error| format!("nvcc could not compile {}: {error}", source.display()))?;
        fs::write(&stamp, digest).map_err(|error| format!("{}: {error}", stamp.display()))
    };
    for source in files_with_extension(SOURCES, "cu")? {
        let name = source.file_stem().unwrap_or_default().to_string_lossy();
        compile(&source, &name, shared.clone(), &[])?;
    }

    for header in files_with_extension(FLASH_SOURCES, "cuh")? {
        read(&header)?.hash(&mut shared);
    }
    let source = Path::new(FLASH_SOURCES).join("kernels.cu");
    for (is_bf16, dtype) in ["f16", "bf16"].into_iter().enumerate() {
        for width in [32, 64, 128] {
            let defines = [format!("-DFLASH_BF16={is_bf16}"), format!("-DFLASH_WIDTH={width}")];
            compile(&source, &format!("flash_{dtype}_{width}"), shared.clone(), &defines)?;
        }
    }
    Ok(())
}

fn files_with_extension(folder: &str, extension: &str) -> Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(folder).map_err(|error| format!("{folder}: {error}"))?;
    let paths = entries.flatten().map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| format!("{}: {error}", path.display()))
}

/// Reads a variable that candle's build reads too, so that both use one compiler and one target.
fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn supported_capabilities(nvcc: &Path) -> Result<Vec<u32>> {
    let list = output_of(Command::new(nvcc).arg("--list-gpu-arch")).map_err(|error| {
        format!(
            "the `cuda` feature needs NVIDIA's compiler, but `{}` did not run: {error}. \
             Install the CUDA toolkit, and put its bin folder on PATH",
            nvcc.display()
        )
    })?;
    Ok(list.lines().filter_map(parse_capability).collect())
}

/// The lowest compute capability here. Cards too old for nvcc are ignored, unless all are.
fn oldest_card(supported: &[u32]) -> Result<u32> {
    let no_card = |cause: String| {
        format!(
            "found no card to compile for (nvidia-smi: {cause}). To build without one, give the \
             compute capability of the oldest card to be used, as in CUDA_COMPUTE_CAP=86"
        )
    };
    let query = ["--query-gpu=compute_cap", "--format=csv,noheader"];
    let list = output_of(Command::new("nvidia-smi").args(query)).map_err(no_card)?;
    let cards: Vec<u32> = list.lines().filter_map(parse_capability).collect();
    let is_too_old = |card: u32| supported.iter().all(|&known| known > card);
    let lowest = cards.iter().copied().min_by_key(|&card| (is_too_old(card), card));
    let lowest = lowest.ok_or_else(|| no_card("it lists none".into()))?;
    if cards[0] != lowest {
        println!(
            "cargo::warning=candle compiles its kernels for the first card, which may not suit \
             the others here. If it fails, build with CUDA_COMPUTE_CAP={lowest}"
        );
    }
    Ok(lowest)
}

/// Parses `86`, `8.6`, `sm_86`, `compute_86` and `90a`.
fn parse_capability(text: &str) -> Option<u32> {
    let digits: String = text.chars().filter(char::is_ascii_digit).collect();
    digits.parse().ok().filter(|capability| (30..1000).contains(capability))
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| error.to_string())?;
    let [printed, complaints] =
        [&output.stdout, &output.stderr].map(|s| String::from_utf8_lossy(s));
    if output.status.success() {
        Ok(printed.into_owned())
    } else {
        Err(format!("{printed}{complaints}").trim().to_owned())
    }
}
