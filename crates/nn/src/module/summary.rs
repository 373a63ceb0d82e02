use std::collections::BTreeSet;
use std::fmt;

use tealight_core::internal::ParameterExt;
use tealight_core::{DType, Device, Parameter, Precision};
use tealight_sys::{Bytes, write_columns};

use crate::Module;
use crate::module::ModuleTree;

/// Each layer's device, precision and size. Displays as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    rows: Vec<SummaryRow>,
}

/// One layer of a [`Summary`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SummaryRow {
    /// The layer's path in the model.
    pub name: String,
    /// The layer's type.
    pub kind: &'static str,
    /// The device of the layer's weights, gradients, optimizer state and computation.
    pub device: Device,
    /// The precision of the computation. Trained weights are float32.
    pub precision: Precision,
    /// The layer's sizes, such as `256 → 512`.
    pub shape: String,
    /// The number of weights, without those shared with an earlier layer.
    pub parameters: usize,
    /// How many of those weights are frozen.
    pub frozen: usize,
    /// The memory of those weights.
    pub bytes: usize,
}

impl Summary {
    /// The layers of a prepared model whose passes run on `device`, in `precision`.
    #[doc(hidden)]
    pub fn new(model: &(impl Module + ?Sized), device: Device, precision: Precision) -> Self {
        let tree = ModuleTree::of(model);
        let layers = tree.layers.iter().enumerate();
        let shown = layers.filter(|(_, layer)| !layer.has_children || !layer.parameters.is_empty());
        let rows = shown.map(|(index, layer)| {
            let nodes = tree.parameters.iter().filter(|node| node.layer == index);
            let own = nodes.map(|node| &node.parameter);
            let shapes = layer.parameters.iter().map(|own| format!("{:?}", own.shape()));
            let weights_device = layer.parameters.first().map(Parameter::device);
            let parameters = sum(own.clone().map(Parameter::element_count));
            let bytes = sum(own.clone().map(Parameter::bytes));
            SummaryRow {
                name: layer.owner.path().into(),
                kind: layer.owner.kind(),
                device: weights_device.or(layer.pin).unwrap_or(device),
                precision: match layer.precision.unwrap_or(precision) {
                    own if layer.avoids_16_bits && own.dtype() != DType::F32 => Precision::F32,
                    own => own,
                },
                shape: layer.shape.clone().unwrap_or_else(|| Vec::from_iter(shapes).join(" ")),
                parameters,
                frozen: sum(own.filter(|own| own.is_frozen()).map(Parameter::element_count)),
                bytes,
            }
        });
        Self { rows: rows.collect() }
    }

    /// The layers that compute or hold weights, in the order of the model's fields.
    pub fn rows(&self) -> &[SummaryRow] {
        &self.rows
    }

    /// The devices that the model uses, the CPU first.
    pub fn devices(&self) -> Vec<Device> {
        Vec::from_iter(BTreeSet::from_iter(self.rows.iter().map(|row| row.device)))
    }

    fn total(&self, amount: impl Fn(&SummaryRow) -> usize) -> usize {
        sum(self.rows.iter().map(amount))
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const HEADINGS: [&str; 7] =
            ["layer", "type", "device", "precision", "shape", "parameters", "bytes"];
        const FIRST_NUMBER: usize = 5;
        let mut table = vec![HEADINGS.map(String::from)];
        table.extend(self.rows.iter().map(|row| {
            let SummaryRow { name, kind, device, precision, shape, parameters, bytes, .. } = row;
            let cells: [&dyn ToString; 7] =
                [name, kind, device, precision, shape, &with_commas(*parameters), &Bytes(*bytes)];
            cells.map(ToString::to_string)
        }));
        write_columns(formatter, &table, FIRST_NUMBER)?;

        write!(formatter, "{} parameters", with_commas(self.total(|row| row.parameters)))?;
        if let frozen @ 1.. = self.total(|row| row.frozen) {
            write!(formatter, " ({} frozen)", with_commas(frozen))?;
        }
        let on = |device| {
            let bytes = self.total(|row| if row.device == device { row.bytes } else { 0 });
            format!("{} on {device}", Bytes(bytes))
        };
        write!(formatter, ": {}", Vec::from_iter(self.devices().into_iter().map(on)).join(", "))
    }
}

fn sum(amounts: impl Iterator<Item = usize>) -> usize {
    amounts.fold(0, usize::saturating_add)
}

/// Formats a number with a comma between thousands.
fn with_commas(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), number % 1000),
    }
}
