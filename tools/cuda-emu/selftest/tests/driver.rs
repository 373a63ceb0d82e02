//! Hand-written kernels, and the mistakes that the emulator must not let pass.

use std::env;

use candle_core::cuda::cudarc::{driver::sys, nvrtc::Ptx};
use cuda_emu_selftest::*;

fn input() -> Vec<f32> {
    (0..128).map(|i| i as f32).collect()
}

fn run(name: &str) -> Vec<f32> {
    let stream = new_stream(0);
    let mut x = stream.clone_htod(&input()).unwrap();
    launch(&stream, &kernel(&stream, name), &mut x);
    stream.clone_dtoh(&x).unwrap()
}

fn check(name: &str, tolerance: f32, expected: impl Fn(u32) -> f32) {
    for (i, found) in (0..).zip(run(name)) {
        let expected = expected(i);
        assert!(
            (found - expected).abs() <= tolerance * expected.abs(),
            "{name}[{i}]: {found}, not {expected}"
        );
    }
}

#[test]
fn threads_cooperate() {
    check("block_sum", 0.0, |i| (i / 64 * 4096 + 2016) as f32);
    check("votes", 0.0, |i| (16 + 5 * u32::from(i < 64) + (i % 64 | 31) + i / 8 * 8 + 1) as f32);
}

#[test]
fn arithmetic_is_right() {
    check("integers", 0.0, |i| {
        let z = u64::from(i).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let (low, high) = (z as u32, (z >> 32) as u32);
        let product = ((u64::from(low) * 0xd251_1f53) >> 32) as u32;
        let mixed = product
            ^ high.rotate_left(13)
            ^ low.reverse_bits()
            ^ high.leading_zeros()
            ^ low.swap_bytes();
        (mixed % 1_000_003).wrapping_add_signed((i as i32 - 40) / 7) as f32
    });
    check("bytes", 0.0, |i| {
        (i.abs_diff(40) + 1 + 2 * i + 31 - i % 32) as f32 - 3.0 * i as f32 - 2.0
    });
    check("halves", 0.0, |i| {
        let x = i as f32;
        half::f16::from_f32(x * x + x).to_f32() + 0.75 + half::bf16::from_f32(x * x).to_f32() + 9.0
    });
    check("functions", 1e-6, |i| {
        let v = i as f32 / 9.0;
        v.exp()
            + v.tanh()
            + v.ln_1p()
            + (v + 1.0).sqrt().recip()
            + (-v).exp()
            + (v * 1e6).cos()
            + v.powf(1.5)
            + v % 2.0
    });
}

#[test]
fn a_missing_barrier_or_wait_shows() {
    assert!(run("forgets_barrier").iter().any(|x| x.is_nan()));
    let (producer, consumer) = (new_stream(0), new_stream(0));
    let x = producer.clone_htod(&input()).unwrap();
    assert_eq!(consumer.clone_dtoh(&x).unwrap()[0].is_nan(), !is_eager());
    consumer.join(&producer).unwrap();
    assert_eq!(consumer.clone_dtoh(&x).unwrap(), input());
}

#[test]
fn bad_addresses_stop_the_process() {
    if let Ok(name) = env::var("FAULTY_KERNEL") {
        run(&name);
        return;
    }
    for (name, message) in [
        ("one_too_far", "offset 512 of an allocation of 512"),
        ("misaligned", "misaligned address"),
        ("past_the_table", "offset 16 of an allocation of 16"),
        ("past_the_tile", "shared memory out of bounds"),
        ("asserts", "] < 5` failed"),
    ] {
        let output = this_test(&[("FAULTY_KERNEL", name)]).output().unwrap();
        assert!(!output.status.success());
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    }
}

#[test]
fn kernels_and_the_host_share_variables() {
    let stream = new_stream(0);
    let module = stream.context().load_module(ptx()).unwrap();
    let mut table = module.get_global("table", &stream).unwrap();
    stream.memcpy_htod(&7f32.to_ne_bytes(), &mut table).unwrap();
    let mut x = stream.alloc_zeros(128).unwrap();
    launch(&stream, &module.load_function("count").unwrap(), &mut x);
    launch(&stream, &module.load_function("look_up").unwrap(), &mut x);
    assert_eq!(stream.clone_dtoh(&x).unwrap()[..4], [135.0, 130.0, 131.0, 132.0]);
    assert!(module.get_global("able", &stream).is_err());
}

#[test]
fn code_for_an_old_card_runs() {
    let stream = new_stream(0);
    let old = ".version 8.0\n.target sm_61\n.address_size 64\n.visible .entry idle(.param .u64 x) { ret; }";
    let idle =
        stream.context().load_module(Ptx::from_src(old)).unwrap().load_function("idle").unwrap();
    launch(&stream, &idle, &mut stream.alloc_zeros(1).unwrap());
    stream.synchronize().unwrap();
}

#[test]
fn occupancy_is_known() {
    extern "C" fn no_shared(_: i32) -> usize {
        0
    }
    let add_one = kernel(&new_stream(0), "add_one");
    assert_eq!(add_one.occupancy_max_active_blocks_per_multiprocessor(256, 0, None).unwrap(), 6);
    assert_eq!(
        add_one.occupancy_max_potential_block_size(no_shared, 0, 0, None).unwrap(),
        (56, 768)
    );
}

#[test]
fn memory_runs_out_and_comes_back() {
    let stream = new_stream(2);
    let first = stream.alloc_zeros::<u8>(48 << 20).unwrap();
    let refusal = stream.alloc_zeros::<u8>(48 << 20).unwrap_err();
    assert_eq!(refusal.0, sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);
    drop(first);
    assert_eq!(stream.context().mem_get_info().unwrap().0, 16 << 20);
    stream.synchronize().unwrap();
    assert_eq!(stream.context().mem_get_info().unwrap().0, 64 << 20);
}
