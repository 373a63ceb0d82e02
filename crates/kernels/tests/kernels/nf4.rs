//! Four-bit codes, against numbers that `scripts/nf4_fixture.py` saved from bitsandbytes.

use std::iter::zip;

use serde_json::Value;
use tealight_kernels::DType::*;
use tealight_kernels::{Backend, DequantizeNf4, NF4_BLOCK, QuantizeNf4, Result, nf4_len};

use crate::support::*;

fn fixture(name: &str) -> Vec<f64> {
    let text = include_str!("../../../../tests/fixtures/pytorch/nf4.json");
    let all: Value = serde_json::from_str(text).unwrap();
    all[name].as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

fn quantize<'a>(device: &'a Device, values: &Array<'_>) -> Result<Array<'a>> {
    let (cpu, len) = (Backend::cpu(), values.view().len());
    let (mut on_host, mut words) =
        (cpu.allocate(values.view().dtype(), len)?, vec![0f32; nf4_len(len)]);
    device.backend.download(&mut [(values.view(), on_host.view_mut())])?;
    cpu.quantize_nf4(QuantizeNf4 { values: on_host.view(), out: words.as_mut_slice().into() })?;
    let mut codes = device.blank(F32, words.len());
    device.backend.upload(words.as_slice().into(), codes.view_mut())?;
    Ok(codes)
}

fn dequantize(device: &Device, codes: &Array<'_>, first: usize, out: &mut Array<'_>) -> Result<()> {
    device.backend.dequantize_nf4(DequantizeNf4 { codes: codes.view(), first, out: out.view_mut() })
}

#[test]
fn nf4_codes_and_scales_are_those_of_bitsandbytes() -> Result<()> {
    on_every_device(|device| {
        let codes = quantize(device, &device.array(F32, &fixture("values")))?;
        let mut words = vec![0f32; codes.view().len()];
        device.backend.download(&mut [(codes.view(), words.as_mut_slice().into())])?;

        let blocks = words.chunks(nf4_len(NF4_BLOCK));
        let scales = blocks.clone().map(|block| block[0]);
        assert!(scales.eq(fixture("absmax").iter().map(|&scale| scale as f32)));
        let bytes = blocks.flat_map(|block| bytemuck::cast_slice::<f32, u8>(&block[1..]));
        let found = Vec::from_iter(bytes.map(|&byte| f64::from(byte)));
        let expected = fixture("bytes");
        assert_eq!(found[..expected.len()], expected);
        Ok(())
    })
}

#[test]
fn any_range_of_nf4_codes_gives_the_values_of_bitsandbytes() -> Result<()> {
    on_every_device(|device| {
        // Repeats of the whole blocks make enough work for several threads.
        let [values, restored] = ["values", "restored"].map(|name| {
            let all = fixture(name);
            [all[..all.len() - all.len() % NF4_BLOCK].repeat(130), all].concat()
        });
        let (codes, len) = (quantize(device, &device.array(F32, &values))?, values.len());
        for dtype in FLOATS {
            for range in [0..len, 0..0, 5..6, 63..2000, len - 70..len] {
                let mut out = device.blank(dtype, range.len());
                dequantize(device, &codes, range.start, &mut out)?;
                out.assert_equal(&restored[range.clone()], &(dtype, range));
            }
        }
        assert!(dequantize(device, &codes, len, &mut device.blank(F32, NF4_BLOCK)).is_err());
        Ok(())
    })
}

#[test]
fn nf4_takes_sixteen_bit_values_and_hides_no_nan() -> Result<()> {
    on_every_device(|device| {
        for (dtype, fault) in zip([F16, BF16], [f64::NAN, f64::INFINITY]) {
            let mut values = device.numbers(3 * NF4_BLOCK - 5, 1.0);
            values[NF4_BLOCK + 1] = fault;
            let narrow = device.array(dtype, &values);
            let wide = device.array(F32, &narrow.read());
            let [mut found, mut expected] = [0; 2].map(|_| device.blank(F32, values.len()));
            dequantize(device, &quantize(device, &narrow)?, 0, &mut found)?;
            dequantize(device, &quantize(device, &wide)?, 0, &mut expected)?;

            found.assert_equal(&expected.read(), &dtype);
            for (at, value) in found.read().iter().enumerate() {
                assert_eq!(value.is_finite(), at / NF4_BLOCK != 1);
            }
        }
        Ok(())
    })
}
