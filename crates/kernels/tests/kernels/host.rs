//! What only the CPU has: instruction sets, threads, a workspace, and stalls on denormal numbers.

use std::hint::black_box;
use std::process::Command;
use std::{env, thread};

use tealight_kernels::*;

use crate::support::{CPU_ONLY, THREADS};

/// Fastest first.
fn runnable_sets() -> Vec<&'static str> {
    let mut sets = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::is_x86_feature_detected as has;
        let has_avx512 = has!("avx512vl") && has!("avx512bw") && has!("avx512dq");
        sets.extend((has_avx512 && has!("avx512bf16")).then_some("avx512-bf16"));
        sets.extend(has_avx512.then_some("avx512"));
        // Only AMD's processors gain from the instruction.
        let is_amd = std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth";
        if !is_amd {
            sets.reverse();
        }
        sets.extend((has!("avx2") && has!("fma")).then_some("avx2"));
    }
    sets.extend(cfg!(target_arch = "aarch64").then_some("neon"));
    sets.extend(["portable", "emulated-bf16"]);
    sets
}

/// The set is chosen once in a process, so each of the others gets a process of its own.
#[test]
fn every_instruction_set_passes_these_tests() {
    let sets = runnable_sets();
    if let Some(wanted) = env::var("TEALIGHT_ISA").ok().filter(|wanted| sets.contains(&&**wanted)) {
        return assert_eq!(instruction_set(), wanted);
    }
    assert_eq!(instruction_set(), sets[0]);
    for set in &sets[1..] {
        let mut tests = Command::new(env::current_exe().unwrap());
        if *set == "emulated-bf16" {
            tests.args(["product::", "host::"]);
        }
        let output = tests.env("TEALIGHT_ISA", set).env(CPU_ONLY, "1").output().unwrap();
        let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "with {set}:\n{report}");
    }
}

/// Squares a matrix that holds one whole number throughout, which has an exact answer.
fn square(value: f32) -> Result<()> {
    const SIDE: usize = 130;
    let (input, mut out) = (vec![value; SIDE * SIDE], vec![f32::NAN; SIDE * SIDE]);
    let matrix = Matrix::new(input[..].into(), SIDE, SIDE);
    Backend::cpu().product(Product::new(matrix, matrix.transpose(), out.as_mut_slice().into()))?;
    assert!(out.iter().all(|&sum| sum == value * value * SIDE as f32));
    Ok(())
}

#[test]
fn several_callers_share_the_threads() -> Result<()> {
    let _alone = THREADS.lock();
    set_threads(4);
    thread::scope(|scope| {
        let callers = [1.0, 2.0, 3.0]
            .map(|value| scope.spawn(move || (0..200).try_for_each(|_| square(value))));
        callers.into_iter().try_for_each(|caller| caller.join().unwrap())
    })
}

#[test]
fn the_workspace_is_reused_and_given_back() -> Result<()> {
    let _alone = THREADS.lock();
    set_threads(1);
    let backend = Backend::cpu();
    backend.release()?;
    square(1.0)?;
    let bytes = backend.workspace_bytes();
    assert!(bytes > 0);
    square(2.0)?;
    assert_eq!(backend.workspace_bytes(), bytes);
    backend.release()?;
    assert_eq!(backend.workspace_bytes(), 0);
    Ok(())
}

#[test]
fn fading_optimizer_state_skips_the_denormal_numbers() -> Result<()> {
    let [mut weights, mut first, mut second] = [[1f32]; 3];
    for _ in 0..200 {
        Backend::cpu().update(Updates(vec![Update {
            rule: Rule::Adam { first_rate: 0.5, second_rate: 0.5, root_scale: 1.0, epsilon: 1e-7 },
            step_size: 1e-3,
            decay: 1.0,
            gradient_scale: 1.0,
            weights: weights.as_mut_slice().into(),
            first: Some(first.as_mut_slice().into()),
            second: Some(second.as_mut_slice().into()),
            gradient: [0f32][..].into(),
            rows: None,
        }]))?;
        assert!(!first[0].is_subnormal() && !second[0].is_subnormal());
    }
    assert_eq!([first, second], [[0.0]; 2]);
    Ok(())
}

#[test]
fn a_vanishing_gradient_skips_the_denormal_numbers() -> Result<()> {
    let (state, mut cell_gradient) = ([0.5f32][..].into(), [1f32]);
    for _ in 0..200 {
        let mut gates = [0.5f32; 4];
        Backend::cpu().lstm_step_backward(LstmStepBackward {
            width: 1,
            gates: gates.as_mut_slice().into(),
            previous_cell: Some(state),
            cell: state,
            output_gradient: None,
            hidden_gradient: [0f32].as_mut_slice().into(),
            cell_gradient: cell_gradient.as_mut_slice().into(),
            relay: None,
        })?;
        assert!(!gates.iter().chain(&cell_gradient).any(|value| value.is_subnormal()));
    }
    assert_eq!(cell_gradient, [0.0]);
    Ok(())
}

/// `[a, b] × [c, d]ᵀ`.
fn dot(left: [f32; 2], right: [f32; 2]) -> Result<f32> {
    let mut out = [f32::NAN];
    let (left, right) = (Matrix::new(left[..].into(), 1, 2), Matrix::new(right[..].into(), 2, 1));
    Backend::cpu().product(Product::new(left, right, out.as_mut_slice().into())).map(|()| out[0])
}

#[test]
fn a_product_skips_the_denormal_numbers_on_x86_and_leaves_the_callers_mode() -> Result<()> {
    let _alone = THREADS.lock();
    let (small_input, small_result) =
        (dot([1e-40, 0.0], [1e30, 0.0])?, dot([1e-20; 2], [1e-20; 2])?);
    assert_eq!([small_input == 0.0, small_result == 0.0], [cfg!(target_arch = "x86_64"); 2]);
    assert!((black_box(f32::MIN_POSITIVE) / black_box(4.0)).to_bits() > 0);
    assert!(black_box(1e-40f32) * black_box(1e30) > 1e-11);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn threads_follow_the_cores_that_the_process_may_use() {
    const NAME: &str = "host::threads_follow_the_cores_that_the_process_may_use";
    const CONFINED: &str = "TEALIGHT_TEST_CONFINED";
    if env::var_os(CONFINED).is_some() {
        return assert_eq!(threads(), 1);
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let core = cores.trim().split([',', '-']).next().unwrap();
    let mut test = Command::new("taskset");
    test.args(["--cpu-list", core]).arg(env::current_exe().unwrap()).args(["--exact", NAME]);
    let output = test.env(CONFINED, "1").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}
