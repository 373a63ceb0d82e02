use tealight_data::{Files, Result, SentencePairs, TextCorpus};

use crate::support::*;

const TEXT: &str = "Un café, s’il vous plaît\nDeux thés\n";

fn fingerprint(files: Files) -> Result<u64> {
    Ok(TextCorpus::open(files)?.next_word().fingerprint())
}

#[test]
fn however_a_text_is_saved_it_reads_the_same() -> Result<()> {
    let folder = Folder::new();
    for text in [TEXT, "天地玄黄\n宇宙洪荒\n", "два слова\nещё два\n"] {
        let marked = format!("\u{feff}{text}");
        let forms = [
            marked.clone().into_bytes(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.replace('\n', "\n\n \n").into_bytes(),
            text.trim_end().into(),
            utf16(&marked, u16::to_le_bytes),
            gzip(utf16(&marked, u16::to_be_bytes)),
            text.split_inclusive('\n').flat_map(gzip).collect(),
        ];
        for (number, form) in forms.iter().enumerate() {
            let corpus = TextCorpus::open(folder.file("text", form))?;
            let expected = fingerprint(Files::from_text(text))?;
            assert_eq!(corpus.next_word().fingerprint(), expected, "form {number} of {text}");
            assert!(corpus.warnings().is_empty());
        }
    }
    Ok(())
}

#[test]
fn another_encoding_is_read_by_its_name_and_never_guessed() -> Result<()> {
    let (folder, plain) = (Folder::new(), "plain words\n".repeat(9000));
    let texts = [
        ("windows-1252", TEXT),
        ("windows-1250", "Příliš žluťoučký kůň\n"),
        ("GBK", "今天没有下雨\n"),
        ("shift_jis", "今日は晴れです\n"),
    ];
    for (name, text) in texts {
        let encoding = encoding_rs::Encoding::for_label(name.as_bytes()).unwrap();
        for (text, line) in [(text.repeat(3000), "line 1 "), (plain.clone() + text, "line 9001 ")] {
            let files = folder.file("old.txt", encoding.encode(&text).0);

            assert_fails(TextCorpus::open(files.clone()), &["old.txt", line, "--encoding"]);
            assert_eq!(fingerprint(files.encoding(name))?, fingerprint(Files::from_text(&text))?);
        }
    }
    let unmarked = folder.file("wide.txt", utf16(TEXT, u16::to_be_bytes));
    assert_fails(TextCorpus::open(unmarked.clone()), &["line 1 ", "--encoding utf-16"]);
    assert_eq!(fingerprint(unmarked.encoding("utf-16be"))?, fingerprint(text(TEXT))?);
    Ok(())
}

#[test]
fn a_byte_order_mark_goes_before_the_name() -> Result<()> {
    let (folder, marked) = (Folder::new(), format!("\u{feff}{TEXT}"));
    for bytes in [utf16(&marked, u16::to_le_bytes), marked.into_bytes()] {
        let files = folder.file("marked.txt", bytes).encoding("gbk");
        assert_eq!(fingerprint(files)?, fingerprint(text(TEXT))?);
    }
    Ok(())
}

#[test]
fn bytes_that_are_not_valid_are_never_replaced_or_skipped() {
    let folder = Folder::new();
    let files = folder.file("pairs.tsv", b"yes\tja\nhave\t\xd3\xd0\ncut\t\xd3\nno\tnein\n");
    let read = |files| SentencePairs::builder().skip_bad_rows(true).open(files);

    assert_fails(read(files.clone()), &["line 2 is not valid UTF-8", "--encoding"]);
    assert_fails(read(files.clone().encoding("gbk")), &["line 3 is not valid GBK", "--encoding"]);
    assert_fails(read(files.encoding("klingon")), &["klingon", "gbk"]);
    let long = folder.file("long.txt", b"\xd3\xd0".repeat(100)).line_limit_bytes(100);
    assert_fails(TextCorpus::open(long), &["line 1 is not valid UTF-8"]);
}

#[test]
fn a_cached_scan_does_not_serve_another_encoding() -> Result<()> {
    let folder = Folder::new();
    let files = folder.file("book", b"one \xe8aj\n".repeat(40_000));
    for (name, word) in [("windows-1252", "èaj"), ("windows-1250", "čaj")] {
        assert!(TextCorpus::open(files.clone().encoding(name))?.vocabulary().id(word).is_some());
    }
    assert_fails(TextCorpus::open(files), &["--encoding"]);
    Ok(())
}

#[test]
fn several_files_read_as_one() -> Result<()> {
    let folder = Folder::new();
    let _ = (folder.file("first", "a b"), folder.file("second", gzip("c d\n")));

    let joined = fingerprint(folder.files(&["first", "second"]))?;
    assert_eq!(joined, fingerprint(Files::from_text("a b\nc d"))?);
    Ok(())
}

#[test]
fn what_is_not_text_is_refused_by_name() {
    let folder = Folder::new();
    let floats: Vec<u8> = (0..999).flat_map(|number| (number as f32).to_le_bytes()).collect();
    let cyrillic = encoding_rs::WINDOWS_1251.encode("совсем другая кодировка текста").0;
    let cases = [
        (Vec::new(), "empty"),
        (floats, "binary"),
        (vec![0; 64], "binary"),
        (("two words\n".repeat(9000) + "\0").into_bytes(), "line 9001"),
        (b"two words\nand more\0\nto come\n".to_vec(), "line 2 has a NUL"),
        (b"PK\x03\x04 a b".to_vec(), "zip"),
        (cyrillic.into_owned(), "Save the file as UTF-8"),
        (gzip(TEXT)[..30].to_vec(), "cannot read"),
        (utf16("\u{feff}a b c", u16::to_le_bytes)[..11].to_vec(), "line 1 is not valid UTF-16"),
    ];
    for (content, cause) in cases {
        assert_fails(TextCorpus::open(folder.file("input.txt", content)), &["input.txt", cause]);
    }
    assert_fails(TextCorpus::open(folder.path("absent.txt")), &["cannot open", "absent.txt"]);
    assert_fails(TextCorpus::open(folder.path("")), &["folder"]);
    assert_fails(TextCorpus::open(folder.files(&[])), &["at least one"]);
}

#[test]
fn a_word_longer_than_the_line_limit_is_refused() {
    let files = Files::from_text(&format!("a b\n{}", "x".repeat(200))).line_limit_bytes(100);
    assert_fails(TextCorpus::open(files), &["line 2", "100 bytes"]);
}
