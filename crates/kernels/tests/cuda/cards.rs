//! Finding and opening cards.

use std::thread;

use tealight_kernels::{Backend, DType, Location, Matrix, Product, Result, cards};

use crate::emulator::{Counters, assert_counters, emulated, with_and_without_counters};
use crate::process::{alone, is_alone, output_alone};
use crate::support::{MIB, assert_says, get, put};

const TWO_CARDS: (&str, &str) = ("CUDA_EMU_DEVICES", "1024,512");

fn square(gpu: &Backend, dtype: DType) -> Result<()> {
    let (matrix, mut result) = (gpu.allocate(dtype, 4)?, gpu.allocate(dtype, 4)?);
    let matrix = Matrix::new(matrix.view(), 2, 2);
    gpu.product(Product::new(matrix, matrix, result.view_mut()))
}

with_and_without_counters!(listing_cards_makes_no_context);
fn listing_cards_makes_no_context() -> Result<()> {
    alone(&[], || {
        let card = &cards()?[0];

        assert!(card.uuid.starts_with("GPU-") && card.uuid.len() == 40, "{card:?}");
        assert!(card.total_bytes > 0 && card.capability >= (3, 0), "{card:?}");
        assert_counters(&[("contexts", 0)]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_has_its_own_figures_when_nvml_numbers_it_differently() -> Result<()> {
    emulated(&[TWO_CARDS, ("CUDA_VISIBLE_DEVICES", "1,0"), ("CUDA_EMU_BUSY", "1000,0")], || {
        let [small, busy] = &cards()?[..] else { panic!("two cards are visible") };

        assert_eq!((small.ordinal, small.nvml_index), (0, Some(1)));
        assert_eq!((small.total_bytes, small.free_bytes), (512 * MIB, Some(512 * MIB)));
        assert_eq!((busy.ordinal, busy.nvml_index), (1, Some(0)));
        assert_eq!((busy.total_bytes, busy.free_bytes), (1024 * MIB, Some(24 * MIB)));
        assert!(small.load_percent < busy.load_percent);
        Ok(())
    })
}

#[test]
fn a_listed_uuid_selects_its_card() -> Result<()> {
    if is_alone() {
        cards()?.iter().for_each(|card| println!("[{} {}]", card.ordinal, card.uuid));
        return Ok(());
    }
    let uuid = cards()?.pop().unwrap().uuid;

    let listing = output_alone(&[("CUDA_VISIBLE_DEVICES", &uuid)]);

    assert!(listing.contains(&format!("[0 {uuid}]")) && !listing.contains("[1 "), "{listing}");
    Ok(())
}

#[test]
fn hidden_cards_are_blamed_on_the_variable() -> Result<()> {
    alone(&[("CUDA_VISIBLE_DEVICES", "")], || {
        assert_says(cards(), &["CUDA_VISIBLE_DEVICES=\"\"", "Unset it"]);
        assert_says(Backend::cuda(0), &["CUDA_VISIBLE_DEVICES=\"\""]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn a_machine_without_cards_says_so() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "")], || {
        assert_says(cards(), &["found no NVIDIA card", "nvidia-smi"]);
        Ok(())
    })
}

#[test]
fn opening_a_missing_card_lists_those_there_are() -> Result<()> {
    let first = format!("cuda:0 ({})", cards()?[0].name);

    assert_says(Backend::cuda(99), &["no cuda:99", &first]);
    Ok(())
}

#[test]
#[ignore = "needs the emulator"]
fn a_card_older_than_the_build_is_told_how_to_build() -> Result<()> {
    emulated(&[("CUDA_EMU_CAPABILITY", "50")], || {
        assert_says(Backend::cuda(0), &["capability 5.0", "CUDA_COMPUTE_CAP=50", "CUDA 12"]);
        assert_counters(&[("contexts", 0)]);
        Ok(())
    })
}

#[test]
fn bf16_products_run_or_name_the_way_out() -> Result<()> {
    let gpu = Backend::cuda(0)?;
    if cards()?[0].capability >= (8, 0) {
        return square(&gpu, DType::BF16);
    }
    assert_says(square(&gpu, DType::BF16), &["bf16", "Use f16 or f32"]);
    square(&gpu, DType::F16)
}

#[test]
#[ignore = "needs the emulator"]
fn work_from_any_thread_stays_on_the_open_card() -> Result<()> {
    fn on_a_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }
    emulated(&[TWO_CARDS], || {
        let gpu = on_a_new_thread(|| Backend::cuda(1))?;
        let buffer = on_a_new_thread(|| put(&gpu, &[1.0f32, 2.0]))?;
        on_a_new_thread(|| square(&gpu, DType::F32))?;
        assert_eq!(on_a_new_thread(|| get(&gpu, &buffer))?, [1.0, 2.0]);
        assert_eq!(buffer.view().location(), Location::Cuda(1));
        on_a_new_thread(|| gpu.release())?;
        on_a_new_thread(move || drop(gpu));
        on_a_new_thread(move || drop(buffer));

        let counters = Counters::now();
        assert_eq!([counters.get(0, "contexts"), counters.get(1, "contexts")], [0, 1]);
        assert_eq!(counters.get(1, "bytes"), 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn one_thread_can_alternate_between_cards() -> Result<()> {
    emulated(&[TWO_CARDS], || {
        let [first, second] = [Backend::cuda(0)?, Backend::cuda(1)?];
        let buffers = [put(&first, &[1.0f32])?, put(&second, &[2.0f32])?];
        square(&first, DType::F32)?;
        square(&second, DType::F32)?;

        assert_eq!([get(&first, &buffers[0])?, get(&second, &buffers[1])?], [[1.0], [2.0]]);
        Ok(())
    })
}
