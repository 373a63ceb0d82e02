//! Transfers that are begun and finished, on every device.

use tealight_kernels::DType::*;
use tealight_kernels::Result;

use crate::contracts::assert_refused;
use crate::support::*;

#[test]
fn values_come_back_as_they_were_when_the_upload_began() -> Result<()> {
    on_every_device(|device| {
        for len in [0, 1, 300_001] {
            let (backend, sent) = (device.backend, device.below(len, u32::MAX));
            let (mut host, mut array) = (sent.clone(), device.blank(U32, len));

            let upload = backend.begin_upload(host[..].into(), array.view_mut())?;
            host.fill(0);
            backend.finish_upload(upload)?;
            let download = backend.begin_download(array.view())?;
            backend.finish_download(download, host.as_mut_slice().into())?;

            assert!(host == sent);
            assert!(array.read().into_iter().eq(sent.into_iter().map(f64::from)));
        }
        Ok(())
    })
}

#[test]
fn a_transfer_of_the_wrong_size_or_direction_is_refused() -> Result<()> {
    on_every_device(|device| {
        let (backend, mut array, mut host) = (device.backend, device.random(F32, 3), [0f32; 3]);

        let short = backend.begin_upload(host[..2].into(), array.view_mut());
        assert_refused(short.map(drop), "3 elements");
        let upload = backend.begin_upload(host[..].into(), array.view_mut())?;
        assert_refused(backend.finish_download(upload, (&mut host[..]).into()), "not a download");

        let download = || backend.begin_download(array.view());
        assert_refused(backend.finish_upload(download()?), "not an upload");
        assert_refused(backend.finish_download(download()?, (&mut host[..2]).into()), "3 of f32");
        Ok(())
    })
}

#[test]
fn only_a_card_knows_what_is_obtainable() -> Result<()> {
    on_every_device(|device| {
        assert_eq!(device.backend.obtainable_bytes()?.is_none(), device.is_cpu());
        Ok(())
    })
}
