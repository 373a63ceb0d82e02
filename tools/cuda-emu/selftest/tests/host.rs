//! Streams, the pool, cuBLAS, NVML, and the emulator's settings and counters.

use std::{env, ffi::CStr, fs, process, sync::mpsc, thread};

use candle_core::cuda::cudarc::{
    cublas::{CudaBlas, Gemv, GemvConfig, sys::cublasOperation_t},
    driver::{CudaContext, CudaSlice, result, sys, sys::CUmemPool_attribute as Pool},
};
use cuda_emu_selftest::*;
use nvml_wrapper::Nvml;
use serde_json::Value;

fn counter(name: &str) -> u64 {
    let mut text = [0; 4096];
    symbol::<extern "C" fn(*mut u8, usize) -> i32>("libcuda.so.1", "cuda_emu_stats")(
        text.as_mut_ptr(),
        text.len(),
    );
    let cards: Value =
        serde_json::from_slice(CStr::from_bytes_until_nul(&text).unwrap().to_bytes()).unwrap();
    cards[0][name].as_u64().unwrap()
}

#[test]
fn a_step_on_three_streams_waits_once() {
    alone(&[], || {
        let context = CudaContext::new(0).unwrap();
        let [up, compute, down] = [(); 3].map(|()| context.new_stream().unwrap());
        let [mut input, mut output] =
            [(); 2].map(|()| unsafe { context.alloc_pinned::<f32>(128) }.unwrap());
        let (add_one, mut x) = (kernel(&compute, "add_one"), compute.alloc_zeros(128).unwrap());
        for step in 1..=3 {
            input.as_mut_slice().unwrap().fill(step as f32);
            up.memcpy_htod(&input, &mut x).unwrap();
            launch(&compute, &add_one, &mut x);
            down.memcpy_dtoh(&x, &mut output).unwrap();
            assert_eq!(output.as_slice().unwrap(), [step as f32 + 1.0; 128]);
            assert_eq!((counter("waits"), counter("pageable_copies")), (step, 0));
        }
        launch(&compute, &add_one, &mut x);
        down.join(&compute).unwrap();
        down.synchronize().unwrap();
        assert_eq!(counter("waits"), 4);
    });
}

#[test]
fn the_pool_gives_back_only_what_was_waited_for() {
    alone(&[], || unsafe {
        let (stream, mut value) = (new_stream(0), u64::MAX);
        let pool = result::device::get_default_mem_pool(0).unwrap();
        sys::cuMemPoolSetAttribute(
            pool,
            Pool::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            (&raw mut value).cast(),
        )
        .result()
        .unwrap();
        drop(stream.alloc_zeros::<u8>(8 << 20).unwrap());
        stream.synchronize().unwrap();
        drop(stream.alloc_zeros::<u8>(8 << 20).unwrap());
        assert_eq!(counter("driver_allocations"), 1);
        sys::cuMemPoolTrimTo(pool, 0).result().unwrap();
        assert_eq!(counter("reserved_bytes"), if is_eager() { 0 } else { 32 << 20 });
        stream.synchronize().unwrap();
        sys::cuMemPoolTrimTo(pool, 0).result().unwrap();
        assert_eq!(counter("reserved_bytes"), 0);
        sys::cuMemPoolGetAttribute(
            pool,
            Pool::CU_MEMPOOL_ATTR_USED_MEM_HIGH,
            (&raw mut value).cast(),
        )
        .result()
        .unwrap();
        assert_eq!(value, 8 << 20);
    });
}

#[test]
fn a_second_free_is_refused() {
    let stream = new_stream(0);
    let address = stream.alloc_zeros::<u8>(1).unwrap().leak();
    let free = || unsafe { result::free_async(address, stream.cu_stream()) };
    assert!(free().is_ok() && free().is_err());
}

#[test]
fn only_timed_events_give_a_time() {
    let stream = new_stream(0);
    let time = |flags| {
        stream.record_event(flags).unwrap().elapsed_ms(&stream.record_event(flags).unwrap())
    };
    assert!(time(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).is_ok() && time(None).is_err());
}

fn add_product(
    blas: &CudaBlas,
    trans: cublasOperation_t,
    a: &CudaSlice<f32>,
    x: &CudaSlice<f32>,
    y: &mut CudaSlice<f32>,
) {
    let config = GemvConfig { trans, m: 2, n: 3, alpha: 1.0, lda: 2, incx: 1, beta: 1.0, incy: 1 };
    unsafe { blas.gemv(config, a, x, y) }.unwrap();
}

#[test]
fn a_graph_replays() {
    let stream = new_stream(1);
    let (add_one, blas) = (kernel(&stream, "add_one"), CudaBlas::new(stream.clone()).unwrap());
    let a = stream.clone_htod(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    let (mut x, mut y) = (stream.alloc_zeros(128).unwrap(), stream.alloc_zeros(2).unwrap());
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    launch(&stream, &add_one, &mut x);
    add_product(&blas, cublasOperation_t::CUBLAS_OP_N, &a, &x, &mut y);
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let graph = stream.end_capture(flags).unwrap().unwrap();
    (0..3).for_each(|_| graph.launch().unwrap());
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [54.0, 72.0]);
}

#[test]
fn a_new_thread_multiplies_on_the_first_card() {
    let stream = new_stream(0);
    let (blas, a) = (
        CudaBlas::new(stream.clone()).unwrap(),
        stream.clone_htod(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap(),
    );
    let mut y = stream.alloc_zeros(3).unwrap();
    thread::scope(|scope| {
        drop(scope.spawn(|| add_product(&blas, cublasOperation_t::CUBLAS_OP_T, &a, &a, &mut y)))
    });
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [5.0, 11.0, 17.0]);
}

#[test]
fn nvml_sees_every_card_and_its_users() {
    alone(
        &[("CUDA_EMU_DEVICES", "64,32"), ("CUDA_EMU_BUSY", "0,8"), ("CUDA_VISIBLE_DEVICES", "1")],
        || {
            let (nvml, stream) = (Nvml::init().unwrap(), new_stream(0));
            let card = nvml.device_by_index(nvml.device_count().unwrap() - 1).unwrap();
            let uuid =
                stream.context().uuid().unwrap().bytes.map(|byte| format!("{byte:02x}")).concat();
            assert_eq!(card.uuid().unwrap()[4..].replace('-', ""), uuid);
            assert_eq!(card.name().unwrap(), stream.context().name().unwrap());
            assert_eq!(
                (card.memory_info().unwrap().free, card.utilization_rates().unwrap().gpu),
                (24 << 20, 90)
            );
            assert_eq!(
                nvml.device_by_pci_bus_id(card.pci_info().unwrap().bus_id)
                    .unwrap()
                    .index()
                    .unwrap(),
                1
            );
            let users = |i| nvml.device_by_index(i).unwrap().running_compute_processes().unwrap();
            assert!(
                users(0).is_empty() && users(1).iter().map(|user| user.pid).eq([1, process::id()])
            );
            drop(stream);
            assert_eq!(users(1).len(), 1);
        },
    );
}

#[test]
fn empty_settings_mean_none() {
    alone(&[("CUDA_EMU_DEVICES", ""), ("CUDA_EMU_FAIL_ALLOC", "")], || {
        assert_eq!(CudaContext::new(0).unwrap_err().0, sys::CUresult::CUDA_ERROR_NO_DEVICE);
        assert!(Nvml::init().is_err());
    });
}

#[test]
fn allocations_fail_on_request() {
    let settings = [
        ("CUDA_EMU_DEVICES", "64"),
        ("CUDA_EMU_BUSY", "60"),
        ("CUDA_EMU_BUSY_AFTER", "1"),
        ("CUDA_EMU_FAIL_ALLOC", "2"),
    ];
    alone(&settings, || {
        let stream = new_stream(0);
        let fits = || stream.alloc_zeros::<u8>(8 << 20).is_ok();
        assert_eq!([fits(), fits(), fits()], [true, false, true]);
        launch(&stream, &kernel(&stream, "add_one"), &mut stream.alloc_zeros(128).unwrap());
        assert!(!fits());
        symbol::<extern "C" fn(i32, u64)>("libcuda.so.1", "cuda_emu_set_busy")(0, 0);
        symbol::<extern "C" fn(u64)>("libcuda.so.1", "cuda_emu_fail_alloc")(2);
        assert_eq!([fits(), fits(), fits()], [true, false, true]);
    });
}

#[test]
fn a_process_ends_while_a_thread_works() {
    let file = env::temp_dir().join(format!("cuda-emu-{}.json", process::id()));
    alone(&[("CUDA_EMU_STATS", file.to_str().unwrap())], || {
        let (started, wait) = mpsc::channel();
        thread::spawn(move || {
            let stream = new_stream(0);
            let (add_one, mut x) = (kernel(&stream, "add_one"), stream.alloc_zeros(128).unwrap());
            loop {
                let pinned = unsafe { stream.context().alloc_pinned(128) }.unwrap();
                stream.memcpy_htod(&pinned, &mut x).unwrap();
                launch(&stream, &add_one, &mut x);
                started.send(()).ok();
            }
        });
        wait.recv().unwrap();
        process::exit(0);
    });
    let cards: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert!(cards[0]["launches"].as_u64() > Some(0));
    fs::remove_file(file).unwrap();
}
