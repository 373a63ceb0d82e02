//! Naming, choosing and opening devices.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::{LazyLock, Once};
use std::{env, fmt};

use parking_lot::Mutex;
use tealight_kernels::{Card, Location};

use super::AnyCell;
use crate::{Error, Result};
use tealight_sys::warn;

/// The CPU, or one GPU. Naming a GPU uses none of its memory: the first tensor opens it.
///
/// ```
/// # use tealight_core::Device;
/// assert_eq!("cpu".parse::<Device>()?, Device::cpu());
/// assert!("cuda:999".parse::<Device>().is_err());
/// # Ok::<(), tealight_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Device(&'static DeviceState);

/// One for each device in the process, because two CUDA contexts could not share buffers.
#[derive(Default)]
struct DeviceState {
    card: Option<Card>,
    resources: AnyCell,
}

static CPU: LazyLock<DeviceState> = LazyLock::new(Default::default);
static CARDS: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());

impl Device {
    /// The host.
    pub fn cpu() -> Self {
        Self(&CPU)
    }

    /// The GPU with this number, counted among those that `CUDA_VISIBLE_DEVICES` leaves visible.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        let refusal = |reason| Error::NoDevice { name: format!("cuda:{ordinal}"), reason };
        let cards = tealight_kernels::cards().map_err(|error| refusal(error.to_string()))?;
        match cards.iter().find(|card| card.ordinal == ordinal) {
            Some(card) => Ok(Self::of(card)),
            None => {
                let names: Vec<_> = cards.iter().map(|card| Self::of(card).to_string()).collect();
                let mut reason = format!("there is no such card. Choose cpu, {}", names.join(", "));
                if let Ok(visible) = env::var("CUDA_VISIBLE_DEVICES") {
                    reason +=
                        &format!(". Cards count from 0 within CUDA_VISIBLE_DEVICES={visible}");
                }
                Err(refusal(reason))
            }
        }
    }

    /// The GPU with the most free memory. Without one it is the CPU, and a build with GPU support
    /// says so once on standard error.
    pub fn auto() -> Result<Self> {
        let free_bytes = |card: &&Card| card.free_bytes.unwrap_or(card.total_bytes);
        match tealight_kernels::cards() {
            // Reversed, so that the first of equal cards wins.
            Ok(cards) => {
                Ok(cards.iter().rev().max_by_key(free_bytes).map_or(Self::cpu(), Self::of))
            }
            Err(reason) => {
                static NOTICE: Once = Once::new();
                if cfg!(feature = "cuda") {
                    NOTICE.call_once(|| warn(format_args!("using the CPU: {reason}")));
                }
                Ok(Self::cpu())
            }
        }
    }

    /// The visible GPUs as they are now, or an error that says why there are none. Opens none of them.
    pub fn list() -> Result<Vec<Card>> {
        tealight_kernels::cards()
            .map_err(|error| Error::NoDevice { name: "a GPU".into(), reason: error.to_string() })
    }

    /// Reads `auto`, `cpu`, `cuda` (which is `cuda:0`), `cuda:1` or `cuda:1,2,3`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        let refusal =
            |reason: &str| Error::NoDevice { name: format!("{text:?}"), reason: reason.into() };
        let unknown = || refusal("a device is auto, cpu, cuda:N, or a list such as cuda:1,2,3");
        let name = text.trim().to_ascii_lowercase();
        let ordinals = match name.as_str() {
            "auto" => return Ok(vec![Self::auto()?]),
            "cpu" => return Ok(vec![Self::cpu()]),
            "cuda" => "0",
            _ => name.strip_prefix("cuda:").ok_or_else(unknown)?,
        };
        let mut seen = Vec::new();
        for item in ordinals.split(',').map(str::trim) {
            let ordinal =
                item.strip_prefix("cuda:").unwrap_or(item).parse().map_err(|_| unknown())?;
            if seen.contains(&ordinal) {
                return Err(refusal(&format!("card {ordinal} is named twice")));
            }
            seen.push(ordinal);
        }
        seen.into_iter().map(Self::cuda).collect()
    }

    /// Whether this is the host.
    pub fn is_cpu(self) -> bool {
        self.0.card.is_none()
    }

    /// A GPU's description, with the free memory and load that it had when it was first named.
    pub fn card(self) -> Option<&'static Card> {
        self.0.card.as_ref()
    }

    fn of(card: &Card) -> Self {
        let state = || DeviceState { card: Some(card.clone()), resources: AnyCell::default() };
        *CARDS.lock().entry(card.ordinal).or_insert_with(|| Self(Box::leak(Box::new(state()))))
    }

    /// The CPU, and the cards that have been named.
    pub(crate) fn known() -> Vec<Self> {
        [Self::cpu()].into_iter().chain(CARDS.lock().values().copied()).collect()
    }

    pub(crate) fn location(self) -> Location {
        self.card().map_or(Location::Cpu, |card| Location::Cuda(card.ordinal))
    }

    /// The backend and the ledger, whose types belong to the `memory` module.
    pub(crate) fn resources(self) -> &'static AnyCell {
        &self.0.resources
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match Self::parse_list(text)?[..] {
            [device] => Ok(device),
            _ => Err(Error::NoDevice {
                name: format!("{text:?}"),
                reason:
                    "one device is wanted here. To use several cards, pin layers with `.on(device)`"
                        .into(),
            }),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location() {
            Location::Cpu => formatter.pad("cpu"),
            Location::Cuda(ordinal) => formatter.pad(&format!("cuda:{ordinal}")),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl PartialOrd for Device {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The CPU first, then the cards by number.
impl Ord for Device {
    fn cmp(&self, other: &Self) -> Ordering {
        self.location().cmp(&other.location())
    }
}

impl Hash for Device {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.location().hash(hasher);
    }
}
