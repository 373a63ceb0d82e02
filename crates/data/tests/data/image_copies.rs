//! Which pictures are held out, and the copies among them.

use std::collections::BTreeSet;
use std::ops::Range;

use tealight_data::{Dataset, Images, Result};

use crate::image_support::{levels_and_classes, plain, unscaled, write};
use crate::support::{Folder, assert_warns};

fn add(folder: &Folder, start: &str, levels: Range<u8>) {
    levels.for_each(|level| write(folder, &format!("{start}{level}.png"), plain(level)));
}

fn open(folder: &Folder, name: &str) -> Images {
    Images::builder().open(folder.files(&[name]), &unscaled(2, 2)).unwrap()
}

fn levels((train, held_out): (Dataset, Dataset)) -> [BTreeSet<u8>; 2] {
    [train, held_out].map(|part| levels_and_classes(&part).iter().map(|own| own.0).collect())
}

#[test]
fn copies_stay_together_and_added_pictures_move_no_others() {
    let folder = Folder::new();
    add(&folder, "a/", 0..60);
    add(&folder, "b/", 60..120);
    let before = levels(open(&folder, "").examples().split(0.25));
    assert!((18..=42).contains(&before[1].len()), "{before:?}");

    add(&folder, "a/copy of ", 0..60);
    add(&folder, "b/deep/", 50..70);
    add(&folder, "a/0 new ", 120..200);
    add(&folder, "0/", 200..250);
    let images = open(&folder, "");
    let after = levels(images.augmented().split(0.25));
    assert!(after[0].is_disjoint(&after[1]));
    assert!(before[0].is_subset(&after[0]) && before[1].is_subset(&after[1]));
    assert_eq!(levels(images.examples().map(|example| example).split(0.25)), after);

    let again = levels(images.examples().split(0.25).0.split(0.25));
    assert!(again[0].is_disjoint(&again[1]) && (28..=66).contains(&again[1].len()), "{again:?}");
}

#[test]
fn a_class_of_two_pictures_is_on_both_sides_and_one_of_one_is_trained_on() {
    let folder = Folder::new();
    (0..5).for_each(|class| add(&folder, &format!("{class}/"), 2 * class..2 * class + 2));
    add(&folder, "5/", 10..11);
    for fraction in [0.01, 0.99] {
        let (train, held_out) = open(&folder, "").examples().split(fraction);
        let classes = |part| Vec::from_iter(levels_and_classes(part).iter().map(|own| own.1));
        assert_eq!(classes(&train), [0, 1, 2, 3, 4, 5]);
        assert_eq!(classes(&held_out), [0, 1, 2, 3, 4]);
    }
}

#[test]
fn a_picture_in_two_classes_or_in_both_parts_is_named() -> Result<()> {
    let folder = Folder::new();
    for (start, levels) in [("one/a/", 0..3), ("one/a/copy", 0..3), ("one/b/", 3..6)] {
        add(&folder, start, levels);
    }
    for (start, levels) in
        [("two/a/", 5..8), ("two/b/", 7..9), ("new/a/", 10..12), ("new/b/", 12..14)]
    {
        add(&folder, start, levels);
    }
    let [one, two, new] = ["one", "two", "new"].map(|name| open(&folder, name));
    assert!(one.warnings().is_empty());
    assert_warns(two.warnings(), "another class: 1, such as \"b");
    assert_warns(one.overlap_with(&two)?.as_slice(), "training data: 1 of 5");
    assert_eq!(one.overlap_with(&new)?, None);
    let scored = new.with_classes(&["a", "b", "c"].map(String::from))?;
    assert!(scored.summary().contains("3 classes, with 0 to 2 pictures"));
    Ok(())
}
