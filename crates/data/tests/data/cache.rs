use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use tealight_data::{Lines, Result, TextCorpus};

use crate::support::*;

/// Large enough to be cached.
fn book(last_word: &str) -> String {
    format!("{}the {last_word}", "call me early in the morning\n".repeat(10_000))
}

fn cached(folder: &Folder) -> Vec<PathBuf> {
    fs::read_dir(folder.path("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_copy_under_another_name_uses_the_same_scan() -> Result<()> {
    let folder = Folder::new();
    let first = TextCorpus::open(folder.file("first", book("end")))?;
    // A new scan would remove this file, and a cache hit leaves it.
    fs::write(folder.path("cache/tealight-old.partial"), "").unwrap();
    let second = TextCorpus::open(folder.file("second", book("end")))?;

    assert_eq!(cached(&folder).len(), 2);
    assert!(folder.path("cache/tealight-old.partial").exists());
    assert_eq!(first.next_word().fingerprint(), second.next_word().fingerprint());
    assert_eq!(whole(&first.next_word()), whole(&second.next_word()));
    Ok(())
}

#[test]
fn an_edit_of_the_same_size_and_time_is_noticed() -> Result<()> {
    let folder = Folder::new();
    let before = TextCorpus::open(folder.file("book", book("cat")))?;
    let time = folder.path("book").metadata().unwrap().modified().unwrap();
    let files = folder.file("book", book("dog"));
    File::options().write(true).open(folder.path("book")).unwrap().set_modified(time).unwrap();
    let after = TextCorpus::open(files)?;

    assert!(after.vocabulary().id("dog").is_some());
    assert_ne!(before.next_word().fingerprint(), after.next_word().fingerprint());
    Ok(())
}

#[test]
fn a_damaged_scan_is_made_again() -> Result<()> {
    let folder = Folder::new();
    let files = folder.file("book", book("end"));
    TextCorpus::open(files.clone())?;
    let path = cached(&folder).remove(0);
    let intact = fs::read(&path).unwrap();
    let mut flipped = intact.clone();
    flipped[1000] ^= 1;

    for damaged in [&flipped[..], &intact[..intact.len() / 2], &[]] {
        fs::write(&path, damaged).unwrap();
        TextCorpus::open(files.clone())?;
        assert!(fs::read(&path).unwrap() == intact);
    }
    Ok(())
}

#[test]
fn a_killed_scans_file_is_removed_and_a_running_scans_is_kept() -> Result<()> {
    let folder = Folder::new();
    fs::create_dir(folder.path("cache")).unwrap();
    let [killed, running] =
        ["killed", "running"].map(|name| folder.path(&format!("cache/tealight-{name}.partial")));
    fs::write(&killed, "half a scan").unwrap();
    let held = File::create(&running).unwrap();
    held.lock().unwrap();

    TextCorpus::open(folder.file("book", book("end")))?;
    assert_eq!((killed.exists(), running.exists()), (false, true));
    Ok(())
}

#[test]
fn scans_at_the_same_time_agree() {
    let folder = Folder::new();
    let files = folder.file("book", book("end"));
    let scan = || whole(&TextCorpus::open(files.clone()).unwrap().next_word());
    let batches = std::thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(scan)).map(|thread| thread.join().unwrap())
    });

    assert!(batches.iter().all(|batch| *batch == batches[0]));
    assert_eq!(cached(&folder).len(), 1);
}

#[test]
fn of_scans_at_the_same_time_one_does_the_work() {
    static LINES_READ: AtomicUsize = AtomicUsize::new(0);
    let folder = Folder::new();
    let files = folder.file("book", book("end"));
    let scan = || {
        let counted = Lines::builder().cache_as("counted").open(files.clone(), |_: &str| {
            LINES_READ.fetch_add(1, Ordering::Relaxed);
            Ok(numbered_example(0))
        });
        counted.map(drop).unwrap()
    };
    std::thread::scope(|scope| drop([(); 3].map(|()| scope.spawn(scan))));

    assert_eq!(LINES_READ.load(Ordering::Relaxed), 10_001);
}

#[test]
fn eviction_spares_scans_in_use_and_files_of_the_user() -> Result<()> {
    let folder = Folder::new();
    let first = TextCorpus::open(folder.file("first", book("cat")))?;
    fs::write(folder.path("cache/mine.scan"), "keep this").unwrap();
    TextCorpus::open(folder.file("second", book("dog")).cache_limit_bytes(1))?;

    assert_eq!(cached(&folder).len(), 2);
    assert!(folder.path("cache/mine.scan").exists());
    assert_eq!(whole(&first.next_word()).len(), 10_001);
    Ok(())
}

#[test]
fn a_scan_works_without_a_writable_cache() -> Result<()> {
    let folder = Folder::new();
    fs::write(folder.path("cache"), "a file where the folder should be").unwrap();
    let corpus = TextCorpus::open(folder.file("book", book("end\n").repeat(5)))?;

    assert_eq!(targets(&corpus.next_word()).len(), 5 * 50_001);
    Ok(())
}
