//! Folders and tables of pictures.

use std::fs;

use image::ImageFormat;
use tealight_data::{Batch, Batching, DataError, Dataset, ImagePaths, Images, Result};

use crate::image_support::{
    encoded, fixture, levels_and_classes, plain, ramp, unscaled, with_pictures, write,
};
use crate::support::{Folder, assert_fails, assert_warns, epoch, whole};

fn open(folder: &Folder, name: &str) -> Result<Images> {
    Images::builder().open(folder.files(&[name]), &unscaled(2, 2))
}

fn found(folder: &Folder, name: &str) -> Vec<(u8, u32)> {
    levels_and_classes(&open(folder, name).unwrap().examples())
}

#[test]
fn each_folder_is_a_class_and_what_is_no_picture_is_passed_over() -> Result<()> {
    let folder = with_pictures(&[
        "all/10/a.png",
        "all/10/deep/er/b.jpg",
        "all/9/no ending",
        "all/9/._c.png",
        "all/9/.ipynb_checkpoints/c.png",
        "all/__MACOSX/9/c.png",
        "all/.thumbnails/c.png",
    ]);
    for name in [".DS_Store", "9/.DS_Store", "9/Thumbs.db", "9/notes.txt", "10/a.xml", "README"] {
        write(&folder, &format!("all/{name}"), "BMW, and more than sixteen bytes");
    }
    let images = open(&folder, "all")?;
    assert_eq!(images.classes(), ["9", "10"]);
    assert_eq!(levels_and_classes(&images.examples()), [(0, 1), (1, 1), (2, 0)]);
    assert!(images.summary().contains("passed over: 2"));
    assert_warns(images.warnings(), "a single picture, too few to learn from and to hold out: 1");
    Ok(())
}

#[test]
fn parts_of_a_data_set_are_never_classes() -> Result<()> {
    for [train, scored] in [["train", "test"], ["Training Set", "seg_val"], ["训练集", "验证集"]]
    {
        let names = [[train, "a"], [train, "b"], [scored, "b"]].map(|own| own.join("/") + "/x.png");
        let folder = with_pictures(&names.each_ref().map(String::as_str));
        let images = open(&folder, "")?;
        assert_eq!(levels_and_classes(&images.examples()), [(0, 0), (1, 1)]);
        assert_eq!(images.validation_folders(), [folder.path(scored)]);
        let scored = Images::builder().open_validation(
            folder.files(&[""]),
            &unscaled(2, 2),
            images.classes(),
        )?;
        assert_eq!(levels_and_classes(&scored.examples()), [(2, 1)]);
    }
    let all = with_pictures(&[
        "train/a/x.png",
        "train/b/x.png",
        "test/a/x.png",
        "val/a/x.png",
        "raw/x.png",
    ]);
    assert_eq!(open(&all, "")?.validation_folders(), [all.path("val")]);
    assert_warns(&open(&all, "")?.warnings()[..1], "raw is not read");

    assert_fails(open(&with_pictures(&["train/x.png", "test/x.png"]), ""), &["without labels"]);
    assert_fails(
        open(&with_pictures(&["val/a/x.png", "test/a/x.png"]), ""),
        &["none is named train"],
    );
    assert_fails(open(&with_pictures(&["train/a/x.png", "car/a/x.png"]), ""), &["may be a class"]);
    Ok(())
}

#[test]
fn runs_among_the_data_are_passed_over() -> Result<()> {
    let folder = with_pictures(&["train/a/x.png", "train/b/x.png", "test/a/x.png"]);
    for name in ["test-run/.lock", "train/tries/1/.lock", "train/tries/1/log.csv", "train/b/.lock"]
    {
        write(&folder, name, "");
    }
    fs::create_dir_all(folder.path("train/runs/images-1")).unwrap();
    let images = open(&folder, "")?;
    assert_eq!(images.classes(), ["a", "b"]);
    assert_eq!(images.validation_folders(), [folder.path("test")]);
    Ok(())
}

#[test]
fn a_train_may_be_a_class() -> Result<()> {
    assert_eq!(
        open(&with_pictures(&["car/x.png", "train/x.png"]), "")?.classes(),
        ["car", "train"]
    );
    let folder = with_pictures(&["bullet_train/x.png", "cat/x.png", "test_tube/x.png"]);
    assert_eq!(open(&folder, "")?.classes().len(), 3);
    Ok(())
}

#[test]
fn classes_that_cannot_be_learnt_are_errors() {
    let folder = with_pictures(&["a/x.png", "b/x.png"]);
    assert_fails(open(&folder, "a"), &["without labels"]);
    assert_fails(open(&folder, "a/x.png"), &["one picture"]);
    assert_fails(open(&folder, "nowhere"), &["cannot open", "nowhere"]);
    let other =
        Images::builder().open_validation(folder.files(&[""]), &unscaled(2, 2), &["A".into()]);
    assert_fails(other, &["the class \"b\""]);
    write(&folder, "empty/.DS_Store", "");
    assert_fails(open(&folder, ""), &["\"empty\" has no picture"]);
    assert_fails(open(&with_pictures(&["only/a/x.png"]), ""), &["the only class"]);
}

#[test]
fn a_picture_that_cannot_be_read_is_named_or_skipped() -> Result<()> {
    let jpeg = encoded(&ramp(200, 200), ImageFormat::Jpeg);
    for (name, content, phrase) in [
        ("empty.jpg", &b""[..], "is empty"),
        ("page.jpg", b"<html>Not found</html>", "is not JPEG"),
        ("half.jpg", &jpeg[..jpeg.len() / 2], "cut off"),
        ("phone.jpg", b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC"),
        ("web", b"\0\0\0\x18ftypavif\0\0\0\0", "AVIF"),
        ("raw.dng", &fs::read(fixture("kinds/cmyk.tiff")).unwrap(), "DNG"),
    ] {
        let folder = with_pictures(&["a/x.png", "b/x.png"]);
        write(&folder, &format!("a/{name}"), content);
        assert_fails(open(&folder, ""), &[name, phrase, "--skip-bad-rows"]);
        let images =
            Images::builder().skip_bad_rows(true).open(folder.files(&[""]), &unscaled(2, 2))?;
        assert_eq!(levels_and_classes(&images.examples()), [(0, 0), (1, 1)]);
        assert_warns(&images.warnings()[..1], name);
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn links_are_followed_and_loops_end() {
    let folder = with_pictures(&["all/a/x.png", "elsewhere/b/x.png", "elsewhere/y.png"]);
    let link = |target: &str, name: &str| {
        std::os::unix::fs::symlink(folder.path(target), folder.path(name)).unwrap()
    };
    link("elsewhere/b", "all/b");
    link("elsewhere/y.png", "all/a/y.png");
    for (target, name) in
        [("all/a", "all/a/itself"), ("all", "all/a/up"), ("", "all/top"), ("all", "all/b/back")]
    {
        link(target, name);
    }
    assert_eq!(found(&folder, "all"), [(0, 0), (2, 0), (1, 1)]);
    link("gone", "all/a/z.png");
    assert_fails(open(&folder, "all"), &["z.png", "cannot be read"]);
}

#[test]
fn tables_name_pictures_beside_them() {
    let folder = with_pictures(&["set/p/0.png", "set/p/1 é.png"]);
    for (name, content) in [
        ("a.csv", "path,label\np/0.png,cat\np/1 é.png,dog\n"),
        ("b.csv", "id;Breed;Filename\r\n7;cat;p\\0.png\r\n8; dog ; p\\1 é.png\r\n"),
        ("c.csv", "p/0.png,cat\np/1 e\u{301}.png,dog\n"),
        ("d.tsv", "Tier\tBild\ncat\tp/0.png\ndog\tp/1 é.png\n"),
        (
            "e.jsonl",
            "{\"file_name\": \"p/0.png\", \"label\": 9}\n{\"file_name\": \"p/1 é.png\", \"label\": 10}",
        ),
    ] {
        write(&folder, &format!("set/{name}"), content);
        assert_eq!(found(&folder, &format!("set/{name}")), [(0, 0), (1, 1)], "{name}");
    }
}

#[test]
fn a_tables_doubts_and_bad_rows_are_named() -> Result<()> {
    let (folder, processor) = (with_pictures(&["0.png", "1.png"]), unscaled(2, 2));
    let two = folder.file("two.csv", "photo,colour,shape\n0.png,red,round\n1.png,Red,flat\n");
    assert_fails(open(&folder, "two.csv"), &["--label-column", "\"shape\""]);
    let shapes = Images::builder().label_column("shape").open(two.clone(), &processor)?;
    assert_eq!(shapes.classes(), ["flat", "round"]);
    assert_fails(Images::builder().label_column("colour").open(two, &processor), &["only class"]);

    for (row, phrase) in [("2.png,a", "2.png"), ("1.png,", "missing"), ("1.png,a,b", "line 4")] {
        let table = folder.file("bad.csv", format!("path,label\n0.png,a\n1.png,b\n{row}\n"));
        assert_fails(open(&folder, "bad.csv"), &["bad.csv, line 4", phrase]);
        assert_eq!(
            Images::builder().skip_bad_rows(true).open(table, &processor)?.skipped_rows(),
            1
        );
    }
    Ok(())
}

#[test]
fn paths_come_from_a_picture_a_folder_a_list_or_a_table() -> Result<()> {
    let folder = with_pictures(&["p/b.png", "p/a/c.png", "p/.hidden.png"]);
    write(&folder, "list.txt", "p/b.png\n\np/a/c.png\n");
    write(&folder, "table.csv", "id,image\n1,p/b.png\n2,p/a/c.png\n");
    let paths = |name: &str| {
        let mut paths = Vec::new();
        let push = |path| {
            paths.push(path);
            Ok::<(), DataError>(())
        };
        ImagePaths::new(folder.path(name)).read(push).map(|()| paths)
    };
    for name in ["p", "list.txt", "table.csv"] {
        assert_eq!(paths(name)?, ["p/b.png", "p/a/c.png"].map(|own| folder.path(own)));
    }
    assert_eq!(paths("p/b.png")?, [folder.path("p/b.png")]);
    write(&folder, "none/notes.txt", "wax");
    assert_fails(paths("none"), &["no pictures"]);
    Ok(())
}

#[test]
fn the_cache_gives_the_same_examples_and_notices_a_changed_picture() -> Result<()> {
    let (folder, processor) = (Folder::new(), unscaled(40, 40));
    // The first is stored as pixels, and the second as its file.
    let names = ["all/a/large.bmp", "all/b/small.jpg"];
    let mut large = encoded(&ramp(10, 10), ImageFormat::Bmp);
    large[18..26].copy_from_slice(&[2048u32.to_le_bytes(); 2].concat());
    large.resize(54 + 3 * 2048 * 2048, 90);
    write(&folder, names[0], &large);
    write(&folder, names[1], encoded(&ramp(50, 30), ImageFormat::Jpeg));
    let open =
        || Images::builder().open(folder.files(&["all"]), &processor).map(|own| own.examples());

    let (first, cached) = (open()?, open()?);
    assert_eq!(fs::read_dir(folder.path("cache")).unwrap().count(), 1);
    assert_eq!((whole(&first), first.fingerprint()), (whole(&cached), cached.fingerprint()));
    for (index, name) in names.into_iter().enumerate() {
        let alone = processor.read(folder.path(name))?;
        assert_eq!(whole(&cached).slice(index..index + 1).inputs(), [alone]);
    }
    fs::rename(folder.path(names[1]), folder.path("all/b/renamed.jpg")).unwrap();
    assert_eq!(open()?.fingerprint(), first.fingerprint());
    large[1000] += 1;
    write(&folder, names[0], &large);
    assert_ne!(open()?.fingerprint(), first.fingerprint());
    Ok(())
}

#[test]
fn a_picture_that_does_not_fit_the_budget_is_refused_and_never_skipped() {
    let (folder, mut header) =
        (with_pictures(&["a/x.png"]), encoded(&ramp(2, 2), ImageFormat::Bmp));
    header[18..26].copy_from_slice(&[12_000u32.to_le_bytes(); 2].concat());
    write(&folder, "b/large.bmp", &header);
    header[18..22].copy_from_slice(&12_001u32.to_le_bytes());
    write(&folder, "b/largest.bmp", header);
    write(&folder, "b/x.png", plain(1));
    let reader = Images::builder().skip_bad_rows(true).memory("400MiB");
    assert_fails(
        reader.open(folder.files(&[""]), &unscaled(2, 2)),
        &["largest.bmp", "--memory is 400"],
    );
    let small = with_pictures(&["a/x.png", "b/x.png"]);
    let error = reader.memory("1MiB").open(small.files(&[""]), &unscaled(2, 2)).unwrap_err();
    assert!(error.to_string().contains("own memory") && !error.to_string().contains("x.png"));
}

fn ramps(count: usize) -> Images {
    let (folder, file) = (Folder::new(), encoded(&ramp(64, 64), ImageFormat::Png));
    for index in 0..count {
        // What follows the end makes each a file of its own.
        write(&folder, &format!("{}/{index}.png", index % 2), [&file[..], &[index as u8]].concat());
    }
    Images::builder().open(folder.files(&[""]), &unscaled(32, 32)).unwrap()
}

#[test]
fn augmentation_is_a_function_of_seed_epoch_and_example() {
    let (data, ordered) = (ramps(12).augmented(), Batching::examples(12).shuffle(false));
    let pictures = |batching: &Batching, number| {
        let batches = epoch(&data, batching, number);
        let split = |batch: &Batch| {
            Vec::from_iter((0..batch.len()).map(|at| batch.slice(at..at + 1).inputs().to_vec()))
        };
        Vec::from_iter(batches.iter().flat_map(split))
    };
    let first = pictures(&ordered, 0);
    assert!(first.windows(2).all(|pair| pair[0] != pair[1]));
    assert_eq!(pictures(&Batching::examples(5).shuffle(false), 0), first);
    assert!(pictures(&Batching::examples(5), 0).iter().all(|own| first.contains(own)));
    assert_eq!(pictures(&ordered.clone().share(1, 2), 0), first[6..]);
    assert_ne!(pictures(&ordered, 1), first);
    assert_ne!(pictures(&ordered.seed(1), 0), first);
}

#[test]
fn crops_are_mild_and_half_are_mirrored() {
    let values = whole(&ramps(100).augmented()).inputs()[0].to_floats().unwrap();
    let mut mirrored = 0;
    for picture in values.chunks(3 * 32 * 32) {
        // From the first pixel's centre to the last one's.
        let share =
            |first: usize, last: usize| (picture[last] - picture[first]) / 255.0 * 32.0 / 31.0;
        let (width, height) = (share(0, 31), share(1024, 2047));
        assert!((0.54..1.04).contains(&(width.abs() * height)), "{width} × {height}");
        assert!((0.77..1.3).contains(&(width.abs() / height)), "{width} × {height}");
        mirrored += usize::from(width < 0.0);
    }
    assert!((35..=65).contains(&mirrored), "{mirrored}");
}

#[test]
fn what_is_held_out_is_never_augmented() {
    let images = ramps(10);
    let ((train, held_out), (plain_train, plain)) =
        (images.augmented().split(0.2), images.examples().split(0.2));
    assert_eq!(whole(&held_out), whole(&plain));
    assert_ne!(whole(&train), whole(&plain_train));
    assert_ne!(train.fingerprint(), plain_train.fingerprint());
    let unchanged = |data: &Dataset| epoch(data, &Batching::examples(8).augment(false), 0);
    assert_eq!(unchanged(&train), unchanged(&plain_train));
}
