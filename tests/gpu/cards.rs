//! Choosing a card, and leaving the others alone.

use std::thread;

use tealight::cli::Gpus;
use tealight::prelude::*;

use crate::emulator::{Counters, emulated, set_busy};
use crate::process::{alone, is_alone, output_alone};
use crate::support::{MIB, TWO_CARDS, Words, assert_says};

/// CUDA's card 0 is the one that `nvidia-smi` calls 1.
const SWAPPED: (&str, &str) = ("CUDA_VISIBLE_DEVICES", "1,0");

/// The number of contexts on each card, in the order of `nvidia-smi`.
fn contexts() -> [usize; 2] {
    let counters = Counters::now();
    [0, 1].map(|card| counters.get(card, "contexts"))
}

#[test]
#[ignore = "needs the emulator"]
fn auto_opens_the_card_that_it_measured_when_nvml_numbers_them_differently() -> Result<()> {
    emulated(&[TWO_CARDS, SWAPPED], || {
        assert_eq!(Device::auto()?, Device::cuda(1)?);
        set_busy(0, 900 * MIB);
        let chosen = Device::auto()?;
        assert_eq!((chosen, contexts()), (Device::cuda(0)?, [0, 0]));

        Words::SMALL.losses([Device::cpu(), chosen], Precision::F32, 1)?;

        assert_eq!(contexts(), [0, 1]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn gpus_shows_both_numbers_of_each_card_and_opens_none() -> Result<()> {
    emulated(&[TWO_CARDS, SWAPPED, ("CUDA_EMU_BUSY", "900,0")], || {
        let table = Gpus::table()?;

        let lines = table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
        let [_, first, second, choice] = &Vec::from_iter(lines)[..] else { panic!("{table}") };
        assert_says(first, &["cuda:0 1 ", "512.0 MiB 512.0 MiB 0%"]);
        assert_says(second, &["cuda:1 0 ", "1.0 GiB 124.0 MiB"]);
        assert_eq!((choice.as_str(), contexts()), ("auto takes cuda:0", [0, 0]));
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn training_and_releasing_on_the_second_card_never_touches_the_first() -> Result<()> {
    emulated(&[TWO_CARDS], || {
        let (card, words, folder) = (Device::cuda(1)?, Words::SMALL, tempfile::tempdir()?);
        let model = words.model(Device::cpu());
        let mut trainer = words.trainer(&model, card).precision(Precision::MixedF16);
        trainer = trainer.gpu_memory("50%").checkpoints(folder.path());

        trainer.fit_steps(&words.data(), 3)?;
        card.release()?;
        drop(trainer);
        thread::spawn(move || card.release().map(|()| drop(model))).join().unwrap()?;

        assert_eq!(contexts(), [0, 1]);
        assert_eq!(Counters::now().get(1, "reserved_bytes"), 0);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn lists_of_cards_are_read_in_their_order_and_checked() -> Result<()> {
    emulated(&[TWO_CARDS], || {
        assert_eq!(Device::parse_list("cuda:1,0")?, [Device::cuda(1)?, Device::cuda(0)?]);
        assert_says(Device::parse_list("cuda:1,1").unwrap_err(), &["named twice"]);
        assert_says(Device::parse_list("cuda:0,2").unwrap_err(), &["cuda:2", "cuda:0, cuda:1"]);
        assert_eq!(contexts(), [0, 0]);
        Ok(())
    })
}

#[test]
fn a_uuid_makes_its_card_the_only_one() -> Result<()> {
    if is_alone() {
        println!("[{} of {}]", Device::auto()?.card().unwrap().uuid, Device::list()?.len());
        return Ok(());
    }
    let uuid = Device::list()?.pop().unwrap().uuid;

    let printed = output_alone(&[("CUDA_VISIBLE_DEVICES", &uuid)]);

    assert_says(printed, &[&format!("[{uuid} of 1]")]);
    Ok(())
}

#[test]
fn auto_says_once_that_it_uses_the_cpu() -> Result<()> {
    if is_alone() {
        assert_eq!([Device::auto()?, Device::auto()?], [Device::cpu(); 2]);
        return Ok(());
    }
    let printed = output_alone(&[("CUDA_VISIBLE_DEVICES", "")]);

    assert_eq!(printed.matches("using the CPU").count(), 1, "{printed}");
    Ok(())
}

#[test]
fn asking_for_a_hidden_card_blames_the_variable() -> Result<()> {
    alone(&[("CUDA_VISIBLE_DEVICES", "")], || {
        assert_says(Device::cuda(0).unwrap_err(), &["cannot use cuda:0", "CUDA_VISIBLE_DEVICES"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn asking_for_a_card_by_its_number_in_nvidia_smi_explains_the_numbering() -> Result<()> {
    emulated(&[TWO_CARDS, ("CUDA_VISIBLE_DEVICES", "1")], || {
        assert_says(Device::cuda(1).unwrap_err(), &["cuda:0", "from 0", "CUDA_VISIBLE_DEVICES=1"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs the emulator"]
fn asking_for_a_card_on_a_machine_without_one_says_why() -> Result<()> {
    emulated(&[("CUDA_EMU_DEVICES", "")], || {
        assert_says(Device::cuda(0).unwrap_err(), &["cannot use cuda:0", "found no NVIDIA card"]);
        assert_says(Gpus::table()?, &["No GPU: found no NVIDIA card"]);
        Ok(())
    })
}
