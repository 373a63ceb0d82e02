//! Times the CPU kernels on the shapes of the built-in models.
//!
//! `cargo bench --bench kernels --profile dev -- [--threads N] [--bf16 | --f16] [part of a name]...`
//!
//! With `-p tealight-kernels --features faer`, that crate's products are timed too.

mod convolutions;
mod memory;
mod pooling;
mod products;
mod recurrent;
mod transformer;
mod weights;

use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use tealight_kernels::{
    Backend, Buffer, DType, Function, Result, Unary, instruction_set, set_threads, threads,
};
use tealight_sys::platform;

/// How long each case is repeated for.
const PATIENCE: Duration = Duration::from_millis(200);
const FEWEST_RUNS: usize = 5;

struct Bench {
    backend: Backend,
    filters: Vec<String>,
    /// Whether another program says when to time a product.
    takes_turns: bool,
    /// The type of the layers' products.
    dtype: DType,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }

    /// Float32 between 0 and 0.01, allocated as a tensor's would be.
    fn random(&self, len: usize) -> Result<Buffer> {
        let mut buffer = self.backend.allocate(DType::F32, len)?;
        let mut random = SmallRng::seed_from_u64(1);
        floats(&mut buffer).fill_with(|| random.random::<f32>() * 0.01);
        Ok(buffer)
    }

    /// The same numbers in any type.
    fn random_as(&self, dtype: DType, len: usize) -> Result<Buffer> {
        let (wide, mut out) = (self.random(len)?, self.backend.allocate(dtype, len)?);
        let (function, input) = (Function::IDENTITY, Some(wide.view()));
        self.backend.unary(Unary { function, input, bias: None, out: out.view_mut() })?;
        Ok(out)
    }
}

fn floats(buffer: &mut Buffer) -> &mut [f32] {
    buffer.view_mut().on_host().expect("the buffer holds float32")
}

/// The time since `start`. One thread is timed by its own clock, which stands still while other
/// programs have the core.
fn clock(start: Instant) -> Duration {
    platform().thread_time().filter(|_| threads() == 1).unwrap_or_else(|| start.elapsed())
}

/// Billions of `units` each second, in the best and the median run. They differ on a busy machine.
fn rate(units: usize, run: &mut dyn FnMut() -> Result<()>) -> Result<String> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < FEWEST_RUNS || start.elapsed() < PATIENCE {
        let before = clock(start);
        run()?;
        times.push(clock(start) - before);
    }
    times.sort_unstable();
    let [best, median] = [0, times.len() / 2].map(|at| units as f64 / times[at].as_nanos() as f64);
    Ok(format!("{best:7.1} {median:7.1}"))
}

/// Prints the rate of a short turn for each line of input, so that others can be timed in between.
fn take_turns(units: usize, run: &mut dyn FnMut() -> Result<()>) -> Result<()> {
    const TURN: Duration = Duration::from_millis(20);
    for _ in std::io::stdin().lines().map_while(std::result::Result::ok) {
        let (start, mut runs) = (Instant::now(), 0);
        while start.elapsed() < TURN {
            run()?;
            runs += 1;
        }
        println!("{}", (units * runs) as f64 / start.elapsed().as_nanos() as f64);
    }
    Ok(())
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let (mut arguments, mut filters, mut is_timed) = (std::env::args().skip(1), Vec::new(), false);
    let (mut takes_turns, mut dtype) = (false, DType::F32);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--bench" => is_timed = true,
            "--take-turns" => takes_turns = true,
            "--bf16" => dtype = DType::BF16,
            "--f16" => dtype = DType::F16,
            "--list-products" => products::list(),
            "--threads" => {
                set_threads(arguments.next().ok_or("--threads needs a number")?.parse()?)
            }
            _ => filters.push(argument),
        }
    }
    let bench = Bench { backend: Backend::cpu(), filters, takes_turns, dtype };
    if takes_turns {
        return Ok(products::run(&bench)?);
    }
    // `cargo test --all-targets` runs benchmarks too, without the flag.
    if is_timed {
        println!("{}, {} threads", instruction_set(), threads());
        products::print_heading();
        products::run(&bench)?;
        weights::run(&bench)?;
        recurrent::run(&bench)?;
        transformer::run(&bench)?;
        convolutions::run(&bench)?;
        pooling::run(&bench)?;
        memory::run(&bench)?;
    }
    Ok(())
}
