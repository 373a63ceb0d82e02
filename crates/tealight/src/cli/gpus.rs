//! Lists the GPUs without opening any of them.

use std::io::{IsTerminal, Write, stdout};
use std::thread::sleep;
use std::time::Duration;

use crate::{Bytes, Device, Error, Result};

/// Shows each GPU's memory and load, and which one `--device auto` would take.
#[derive(Clone, Debug, clap::Parser)]
pub struct Gpus {
    /// Refresh every second, until Ctrl-C
    #[arg(long)]
    watch: bool,
}

impl Gpus {
    /// Prints the [`table`](Self::table), as often as the flags say.
    pub fn show(self) -> Result<()> {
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
