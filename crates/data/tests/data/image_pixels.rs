//! Decoding and preprocessing, against Pillow, timm and `transformers`.

use std::fs;

use image::{ImageFormat, Rgb, RgbImage};
use tealight_data::{Batch, Example, Field, ImageProcessor, Result};

use crate::image_support::{encoded, fixture, largest_difference, ramp, unscaled, write};
use crate::support::{Folder, assert_fails};

fn planes(picture: &RgbImage) -> impl Iterator<Item = f32> {
    (0..3).flat_map(|channel| picture.pixels().map(move |pixel| f32::from(pixel[channel])))
}

#[test]
fn every_kind_and_orientation_gives_pillows_upright_colours() -> Result<()> {
    let names = fs::read_dir(fixture("kinds")).unwrap().map(|entry| entry.unwrap().file_name());
    let names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
    assert_eq!(names.len(), 26);
    for name in names {
        let expected = image::open(fixture(&format!("upright/{name}.png"))).unwrap().into_rgb8();
        let found =
            unscaled(expected.height(), expected.width()).read(fixture("kinds").join(&name))?;
        // JPEG's decoders round their transforms and their chroma in different ways.
        let allowed = if name.ends_with(".jpg") { 3.01 } else { 1.01 };
        let difference = largest_difference(&found, planes(&expected));
        assert!(difference < allowed, "{name} is {difference} levels off");
    }
    Ok(())
}

#[test]
fn a_models_files_give_the_pixels_of_timm_and_transformers() -> Result<()> {
    let deviations = [
        ("timm", 0.2),
        ("timm-squash", 0.2),
        ("convnext", 0.2),
        ("vit", 0.5),
        ("vit-unscaled", 1.0),
    ];
    for (name, least_deviation) in deviations {
        let processor = ImageProcessor::load(fixture(name))?;
        let bytes = fs::read(fixture(name).join("expected.f32")).unwrap();
        let expected = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        for (index, expected) in expected.chunks(expected.len() / 3).enumerate() {
            let found = processor.read(fixture(&format!("sizes/{index}.png")))?;
            assert_eq!(found.row_shape(), processor.shape());
            let levels = largest_difference(&found, expected.to_vec()) * least_deviation * 255.0;
            assert!(levels < 2.01, "{name} is {levels} levels off on picture {index}");
        }
    }
    Ok(())
}

#[test]
fn shrinking_a_checkerboard_gives_even_grey() -> Result<()> {
    let board = RgbImage::from_fn(1000, 1000, |x, y| Rgb([255 * ((x + y) % 2) as u8; 3]));
    let folder = Folder::new();
    write(&folder, "board.bmp", encoded(&board, ImageFormat::Bmp));
    let found = unscaled(224, 224).read(folder.path("board.bmp"))?;
    assert!(largest_difference(&found, vec![127.5; 3 * 224 * 224]) < 2.0);
    Ok(())
}

#[test]
fn a_jpeg_that_is_read_in_stripes_has_every_row_in_its_place() -> Result<()> {
    let (folder, picture) = (Folder::new(), ramp(2001, 203));
    write(&folder, "wide.jpg", encoded(&picture, ImageFormat::Jpeg));
    let whole = image::open(folder.path("wide.jpg")).unwrap().into_rgb8();
    let found = unscaled(203, 2001).read(folder.path("wide.jpg"))?;
    assert!(largest_difference(&found, planes(&whole)) < 0.01);
    Ok(())
}

#[test]
fn a_picture_that_is_cut_off_anywhere_is_refused() {
    let folder = Folder::new();
    for name in
        ["plain.jpg", "progressive.jpg", "grey.png", "alpha.webp", "plain.bmp", "palette.gif"]
    {
        let whole = fs::read(fixture("kinds").join(name)).unwrap();
        // The last bytes only mark the end, or hold a checksum.
        for len in 0..whole.len() - 24 {
            write(&folder, name, &whole[..len]);
            assert_fails(unscaled(4, 4).read(folder.path(name)), &[name]);
        }
    }
}

#[test]
fn stray_bytes_in_a_jpegs_header_and_after_its_end_are_harmless() -> Result<()> {
    let (folder, whole) = (Folder::new(), fs::read(fixture("kinds/plain.jpg")).unwrap());
    let (start, rest) = whole.split_at(20);
    write(&folder, "padded.jpg", [start, &[0; 9], rest, b"a phone's video"].concat());
    let read = |path| unscaled(16, 24).read(path);
    assert_eq!(read(folder.path("padded.jpg"))?, read(fixture("kinds/plain.jpg"))?);
    Ok(())
}

#[test]
fn an_orientation_after_the_pixels_or_only_in_xmp_is_followed() -> Result<()> {
    let (folder, read) = (Folder::new(), |path| unscaled(24, 16).read(path));
    let png = fs::read(fixture("kinds/turned-6.png")).unwrap();
    let start = png.windows(4).position(|name| name == b"eXIf").unwrap() - 4;
    let (end, last) = (start + 12 + usize::from(png[start + 3]), png.len() - 12);
    let late = [&png[..start], &png[end..last], &png[start..end], &png[last..]];
    write(&folder, "late.png", late.concat());
    assert_eq!(read(folder.path("late.png"))?, read(fixture("kinds/turned-6.png"))?);

    for (name, xmp, expected) in [
        ("plain.jpg", "<a tiff:Orientation=\"6\"/>", "turned-6.jpg"),
        ("plain.jpg", "<tiff:Orientation>3</tiff:Orientation>", "turned-3.jpg"),
        ("turned-8.jpg", "<a tiff:Orientation=\"6\"/>", "turned-8.jpg"),
    ] {
        let jpeg = fs::read(fixture("kinds").join(name)).unwrap();
        let content = format!("http://ns.adobe.com/xap/1.0/\0{xmp}");
        let marker = [0xff, 0xe1, 0, content.len() as u8 + 2];
        write(&folder, "xmp.jpg", [&jpeg[..20], &marker, content.as_bytes(), &jpeg[20..]].concat());
        assert_eq!(read(folder.path("xmp.jpg"))?, read(fixture("kinds").join(expected))?, "{xmp}");
    }
    Ok(())
}

/// One pixel of four bytes, with these tags added to an RGB picture's or in their place.
fn tiff(pixel: [u8; 4], changes: &[(u16, u16)]) -> Vec<u8> {
    let usual = [(256, 1), (257, 1), (258, 8), (259, 1), (262, 2), (273, 8), (277, 4), (279, 4)];
    let mut tags = std::collections::BTreeMap::from(usual);
    tags.extend(changes.iter().copied());
    let entries = tags.iter().flat_map(|(&tag, &value)| [tag, 3, 1, 0, value, 0]);
    let words = [tags.len() as u16].into_iter().chain(entries).chain([0, 0]);
    b"II*\0\x0c\0\0\0"
        .iter()
        .copied()
        .chain(pixel)
        .chain(words.flat_map(u16::to_le_bytes))
        .collect()
}

#[test]
fn a_tiffs_premultiplied_alpha_is_undone_and_unread_kinds_are_named() -> Result<()> {
    let folder = Folder::new();
    let read = |content: Vec<u8>| {
        write(&folder, "a.tif", content);
        unscaled(1, 1).read(folder.path("a.tif"))
    };
    for (pixel, alpha_kind) in [([255, 0, 100, 51], 2), ([51, 0, 20, 51], 1)] {
        let found = read(tiff(pixel, &[(338, alpha_kind)]))?;
        assert!(largest_difference(&found, [255.0, 204.0, 224.0]) < 0.01);
    }
    for (content, phrase) in [
        (tiff([0; 4], &[(284, 2), (322, 16), (323, 16)]), "tiles in separate planes"),
        (tiff([0; 4], &[(262, 3), (277, 1)]), "Palette"),
        (b"II+\0\x08\0\0\0".to_vec(), "BigTIFF"),
    ] {
        assert_fails(read(content), &["a.tif", phrase, "convert it to PNG"]);
    }
    Ok(())
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let (folder, mut file) = (Folder::new(), fs::read(fixture("kinds/plain.jpg")).unwrap());
    let frame = file.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    file[frame + 5..frame + 9].copy_from_slice(&[20_000u16.to_be_bytes(); 2].concat());
    write(&folder, "huge.jpg", file);
    let phrases = ["huge.jpg", "20000 × 20000", "150 million"];
    assert_fails(unscaled(4, 4).read(folder.path("huge.jpg")), &phrases);
}

#[test]
fn preprocessing_that_is_not_computed_is_refused_by_name() {
    let vit =
        |setting: &str| format!(r#"{{"image_processor_type": "ViTImageProcessor", {setting}}}"#);
    let timm = |setting: &str| format!(r#"{{"pretrained_cfg": {{{setting}}}}}"#);
    for (name, content, phrase) in [
        (
            "preprocessor_config.json",
            vit(r#""do_flip_channel_order": true"#),
            "do_flip_channel_order",
        ),
        ("preprocessor_config.json", vit(r#""resample": 0"#), "resample"),
        ("preprocessor_config.json", vit(r#""do_resize": false"#), "do_resize"),
        ("preprocessor_config.json", vit(r#""size": 100000"#), "size"),
        ("preprocessor_config.json", vit(r#""size": {"shortest_edge": 8}"#), "size"),
        ("preprocessor_config.json", vit(r#""image_std": [1, 0, 1]"#), "image_std"),
        (
            "preprocessor_config.json",
            vit(r#""do_center_crop": true, "crop_size": 300"#),
            "crop_size",
        ),
        (
            "preprocessor_config.json",
            r#"{"image_processor_type": "CLIPImageProcessor"}"#.into(),
            "CLIP",
        ),
        ("config.json", timm(r#""crop_mode": "border""#), "crop_mode"),
        ("config.json", timm(r#""crop_pct": 1.15"#), "crop_pct"),
        ("config.json", timm(r#""input_size": [1, 28, 28]"#), "input_size"),
        ("config.json", r#"{"model_type": "vit"}"#.into(), "no preprocessor_config.json"),
    ] {
        let folder = Folder::new();
        write(&folder, name, content);
        assert_fails(ImageProcessor::load(folder.path("")), &[phrase]);
    }
    assert_fails(ImageProcessor::new(0, 8).read(fixture("kinds/plain.jpg")), &["0 × 8"]);
}

#[test]
fn a_saved_processor_loads_as_the_same() -> Result<()> {
    let own = ImageProcessor::new(5, 7).normalize([0.1, 0.2, 0.3], [0.5, 0.6, 0.7]);
    for processor in [own, ImageProcessor::load(fixture("convnext"))?] {
        let folder = Folder::new();
        processor.save(folder.path(""))?;
        assert_eq!(ImageProcessor::load(folder.path(""))?, processor);
    }
    Ok(())
}

#[test]
fn pixels_stay_bytes_in_a_batch_and_between_workers() -> Result<()> {
    let example = |first: u8| {
        let pixels =
            Field::pixels([first, 255, 0, 51, 102, 0], [2, 1, 3], &[0.0, 0.2], &[1.0, 0.5]);
        Example::new(pixels.unwrap(), Field::id(0))
    };
    let batch = Batch::from_examples([0, 51, 102].map(example))?;
    assert_eq!(batch.inputs()[0].size_bytes(), 18);
    let second = batch.slice(1..2);
    assert_eq!(second.input(0)?.shape(), [1, 2, 1, 3]);
    assert_eq!(second.input(0)?.to_vec()?, second.inputs()[0].to_floats().unwrap());
    assert!(largest_difference(&second.inputs()[0], [0.2, 1.0, 0.0, 0.0, 0.4, -0.4]) < 1e-6);
    let shares = [batch.slice(0..1).to_words(), batch.slice(1..3).to_words()];
    assert_eq!(Batch::from_words(&shares)?, Some(batch));
    assert_fails(Field::pixels([0; 5], [2, 1, 3], &[0.0; 2], &[1.0; 2]), &["5 bytes"]);
    assert_fails(Field::pixels([0; 6], [2, 1, 3], &[0.0; 2], &[1.0, 0.0]), &["deviation"]);
    Ok(())
}
