use tealight_data::{Result, TextCorpus, WordTokenizer};

use crate::support::*;

/// Text, and its words with a bar between them.
const SCRIPTS: &[(&str, &str)] = &[
    ("Don't stop--the_end, 'tis 3.5%!", "don't|stop|the|end|'tis|3|5"),
    ("“Don’t,” she said—‘never’…", "don't|she|said|never"),
    ("CAFÉ cafe\u{301} ¿Qué? «Straße»", "café|café|qué|straße"),
    ("soft\u{ad}ly no\u{a0}break a\u{2028}b", "softly|no|break|a|b"),
    ("Привет, МИР! ΟΔΟΣ οδος İzmir", "привет|мир|οδος|οδος|izmir"),
    ("नमस्ते दुनिया। வணக்கம்", "नमस्ते|दुनिया|வணக்கம்"),
    ("مرحبا، بالعالم؟ می\u{200c}خواهم שָׁלוֹם", "مرحبا|بالعالم|می\u{200c}خواهم|שָׁלוֹם"),
    ("我爱Rust。猫がすきー、안녕 세상", "我|爱|rust|猫|が|す|き|ー|안녕|세상"),
    ("น้ำดี ok👍🏽❤️ €5", "น้|ำ|ดี|ok|👍🏽|❤️|5"),
    ("<unk> <pad>", "unk|pad"),
];

fn all_scripts() -> String {
    SCRIPTS.iter().map(|(text, _)| format!("{text}\n")).collect()
}

#[test]
fn words_are_found_in_every_script() -> Result<()> {
    let corpus = TextCorpus::from_text(&all_scripts())?;
    for (text, expected) in SCRIPTS {
        let ids = corpus.tokenizer().encode(text);
        let words: Vec<_> = ids.iter().map(|&id| corpus.vocabulary().word(id).unwrap()).collect();
        assert_eq!(words.join("|"), *expected);
    }
    Ok(())
}

#[test]
fn the_tokenizers_library_gives_the_same_ids() -> Result<()> {
    // Beside real text: all of ASCII, and a spread of characters from the rest of Unicode.
    let characters = (1..128).chain((128..0x2_0000).step_by(37)).filter_map(char::from_u32);
    let spread = characters.map(|found| format!("A{found}b {found}{found}'\n"));
    let text = all_scripts() + &spread.collect::<String>();
    let (folder, corpus) = (Folder::new(), TextCorpus::from_text(&text)?);
    corpus.tokenizer().save(folder.path("tokenizer.json"))?;
    let library = tokenizers::Tokenizer::from_file(folder.path("tokenizer.json")).unwrap();

    for line in text.lines().chain(["unheard of"]) {
        let theirs = library.encode(line, false).unwrap();
        assert_eq!(corpus.tokenizer().encode(line), theirs.get_ids(), "{line:?}");
    }
    Ok(())
}

#[test]
fn a_saved_tokenizer_loads_and_saves_to_the_same_bytes() -> Result<()> {
    let (folder, corpus) = (Folder::new(), TextCorpus::from_text(&all_scripts())?);
    corpus.tokenizer().save(folder.path("first"))?;
    let loaded = WordTokenizer::load(folder.path("first"))?;
    loaded.save(folder.path("second"))?;

    assert_eq!(&loaded, corpus.tokenizer());
    let read = |name| std::fs::read_to_string(folder.path(name)).unwrap();
    assert_eq!(read("first"), read("second"));

    for (from, to, cause) in
        [("NFC", "NFD", "other rules"), (": 5,", ": 6,", "gaps"), ("{", "", "")]
    {
        std::fs::write(folder.path("altered"), read("first").replace(from, to)).unwrap();
        assert_fails(WordTokenizer::load(folder.path("altered")), &["altered", cause]);
    }
    Ok(())
}

#[test]
fn decoding_puts_spaces_only_where_the_script_has_them() -> Result<()> {
    let corpus = TextCorpus::from_text("我爱 Rust too")?;
    assert_eq!(corpus.tokenizer().decode(&[2, 3, 0, 4, 5, 99]), "我爱rust too <unk>");
    Ok(())
}
