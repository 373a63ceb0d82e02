//! Lists the GPUs without opening any of them, or checks them.

use std::io::{IsTerminal, Write, stdout};
use std::thread::sleep;
use std::time::Duration;

use super::gpu_check::check;
use crate::{Bytes, Device, Error, ErrorKind, Result};

/// Shows each GPU's memory and load, and which one `--device auto` would take.
#[derive(Clone, Debug, clap::Parser)]
pub struct Gpus {
    /// Refresh every second, until Ctrl-C
    #[arg(long)]
    watch: bool,

    /// Run every kernel and a few training steps against the CPU, and measure the card's speed
    #[arg(long, conflicts_with = "watch")]
    check: bool,

    /// The cards to check, such as cuda:1 or cuda:0,2 [default: the one that `auto` takes]
    #[arg(long, requires = "check", value_name = "cuda:N")]
    device: Option<String>,
}

impl Gpus {
    /// Prints the [`table`](Self::table), as often as the flags say, or runs the check.
    pub fn show(self) -> Result<()> {
        if self.check {
            return self.check_cards();
        }
        const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";
        let start = if self.watch && stdout().is_terminal() { CLEAR_SCREEN } else { "" };
        loop {
            write!(stdout(), "{start}{}", Self::table()?)?;
            if !self.watch {
                return Ok(());
            }
            sleep(Duration::from_secs(1));
        }
    }

    fn check_cards(&self) -> Result<()> {
        // Without a card, this error says why.
        Device::list()?;
        let mut failed = Vec::new();
        for device in Device::parse_list(self.device.as_deref().unwrap_or("auto"))? {
            let card = device.card().ok_or_else(|| Error::setting("--device", device, "a GPU"))?;
            if !check(device, card, &mut stdout())? {
                failed.push(device.to_string());
            }
        }
        if failed.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::Device.error(format!(
            "{} failed the check, so training there may go wrong. Use a precision that passed, or \
             `--device cpu`, and put the block above into a bug report",
            failed.join(" and ")
        )))
    }

    /// A table of the cards, and the one that `--device auto` would take.
    pub fn table() -> Result<String> {
        let cards = match Device::list() {
            Ok(cards) => cards,
            Err(Error::NoDevice { reason, .. }) => return Ok(format!("No GPU: {reason}\n")),
            Err(error) => return Err(error),
        };
        let name_width = cards.iter().map(|card| card.name.len()).fold(4, usize::max);
        let line = |[device, smi, name, capability, total, free, load, uuid]: [&str; 8]| {
            format!(
                "{device:7}  {smi:10}  {name:name_width$}  {capability:>10}  {total:>10}  {free:>10}  {load:>4}  {uuid}\n"
            )
        };
        let known = |cell: Option<String>| cell.unwrap_or("?".into());
        let mut table =
            line(["device", "nvidia-smi", "name", "capability", "total", "free", "load", "uuid"]);
        for card in &cards {
            table += &line([
                &format!("cuda:{}", card.ordinal),
                &known(card.nvml_index.map(|index| index.to_string())),
                &card.name,
                &format!("{}.{}", card.capability.0, card.capability.1),
                &Bytes(card.total_bytes).to_string(),
                &known(card.free_bytes.map(|bytes| Bytes(bytes).to_string())),
                &known(card.load_percent.map(|percent| format!("{percent}%"))),
                &card.uuid,
            ]);
        }
        Ok(format!("{table}auto takes {}\n", Device::auto()?))
    }
}
