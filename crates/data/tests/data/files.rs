use tealight_data::{Files, Result, TextCorpus};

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
            utf16(text, u16::to_le_bytes),
            utf16(text, u16::to_be_bytes),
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
fn windows_1252_is_read_with_a_warning() -> Result<()> {
    let (folder, plain) = (Folder::new(), "plain words\n".repeat(9000));
    for text in [TEXT.to_owned(), plain + TEXT] {
        let bytes = encoding_rs::WINDOWS_1252.encode(&text).0;
        let corpus = TextCorpus::open(folder.file("old.txt", bytes))?;

        assert_eq!(corpus.next_word().fingerprint(), fingerprint(Files::from_text(&text))?);
        assert!(
            matches!(corpus.warnings(), [one] if one.contains("old.txt") && one.contains("1252"))
        );
    }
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
        (cyrillic.into_owned(), "Save it as UTF-8"),
        (gzip(TEXT)[..30].to_vec(), "cannot read"),
        (utf16("\u{feff}a b c", u16::to_le_bytes)[..11].to_vec(), "broken UTF-16"),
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
