use tealight_data::{
    Batching, CharacterVocabulary, MaxLength, PairVocabularies, Result, SentencePairs, Slot,
};

use crate::support::*;

/// Each pair as the model gets it, with a bar between its sides.
fn decoded(pairs: &SentencePairs) -> Vec<String> {
    let (batch, sides) = (whole(&pairs.examples()), pairs.vocabularies());
    let pairs = sequences(&batch.inputs()[0]).into_iter().zip(sequences(&batch.targets()[0]));
    pairs
        .map(|(from, to)| format!("{}|{}", sides.source().decode(from), sides.target().decode(to)))
        .collect()
}

/// Pairs of 1 to `count` characters, the shortest first.
fn ever_longer(count: usize) -> String {
    (1..=count).map(|length| format!("a\t{}\n", "é".repeat(length))).collect()
}

#[test]
fn the_decoder_is_fed_the_target_one_step_late() -> Result<()> {
    const START: u32 = CharacterVocabulary::START;
    const STOP: u32 = CharacterVocabulary::STOP;
    let examples = SentencePairs::open(text("ba\tzyx\na\ty"))?.examples();
    let batch = whole(&examples);

    assert_eq!(sequences(&batch.inputs()[0]), [&[5, 4][..], &[4]]);
    assert_eq!(sequences(&batch.inputs()[1]), [&[START, 6, 5, 4][..], &[START, 5]]);
    assert_eq!(sequences(&batch.targets()[0]), [&[6, 5, 4, STOP][..], &[5, STOP]]);
    assert_eq!(examples.id_limits().largest(Slot::Input(0)), Some(5));
    assert_eq!(examples.id_limits().largest(Slot::Target(0)), Some(6));
    Ok(())
}

#[test]
fn quotation_marks_are_characters_and_further_columns_are_ignored() -> Result<()> {
    let pairs = SentencePairs::open(text("\"Go\t\"Ve\tcredit\n\t\t\nStop\"\tPara\"\t\n"))?;
    assert_eq!(decoded(&pairs), ["\"Go|\"Ve", "Stop\"|Para\""]);
    Ok(())
}

#[test]
fn however_pairs_are_saved_they_read_the_same() -> Result<()> {
    let (folder, clean) = (Folder::new(), "Tea.\tTé.\nYes.\tSí.\n");
    let expected = SentencePairs::open(text(clean))?.examples().fingerprint();
    let forms = [
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\t', " \t ").replace('é', "e\u{301}").into_bytes(),
        utf16(&format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n")), u16::to_le_bytes),
        gzip(clean),
    ];
    for form in forms {
        let pairs = SentencePairs::open(folder.file("pairs", form))?;
        assert_eq!(pairs.examples().fingerprint(), expected);
    }
    let parallel = SentencePairs::builder().open_parallel(text("Tea.\nYes."), text("Té.\nSí.\n\n"));
    assert_eq!(parallel?.examples().fingerprint(), expected);
    Ok(())
}

#[test]
fn a_line_break_inside_a_sentence_keeps_parallel_files_aligned() -> Result<()> {
    for inside in ['\r', '\u{2028}', '\u{85}', '\t'] {
        let sources = text(&format!("a{inside}b\nc\n"));
        let pairs = SentencePairs::builder().open_parallel(sources, text("x\ny\n"))?;
        assert_eq!(decoded(&pairs), [format!("a{inside}b|x"), "c|y".to_owned()]);
    }
    Ok(())
}

#[test]
fn a_blank_line_drops_its_pair_and_shifts_no_other() -> Result<()> {
    let pairs = SentencePairs::builder().open_parallel(text("a\n\nc\n"), text("x\ny\n\n"))?;

    assert_eq!(decoded(&pairs), ["a|x"]);
    assert_warns(pairs.warnings(), "dropped: 2");
    Ok(())
}

#[test]
fn files_of_unequal_length_are_refused_even_for_a_few_samples() {
    let folder = Folder::new();
    let (long, short) = (folder.file("long.txt", "a\nb\nc"), folder.file("short.txt", "x\ny"));
    for builder in [SentencePairs::builder(), SentencePairs::builder().samples(1)] {
        for (sources, targets) in [(&long, &short), (&short, &long)] {
            let refused = builder.open_parallel(sources.clone(), targets.clone());
            assert_fails(refused, &["long.txt, line 3", "short.txt has ended"]);
        }
    }
    let two = folder.files(&["long.txt", "long.txt"]);
    assert_fails(SentencePairs::builder().open_parallel(two, long), &["one for each"]);
}

#[test]
fn a_bad_line_is_named_or_skipped_and_counted_once() -> Result<()> {
    let folder = Folder::new();
    for (line, cause) in [("b y", "no tab"), ("\ty", "source"), ("b\t\tcredit", "target")] {
        let file = folder.file("pairs.tsv", format!("a\tx\n{line}\nc\tz"));
        assert_fails(SentencePairs::open(file.clone()), &["pairs.tsv, line 2", cause]);

        let two_passes = SentencePairs::builder().max_length(MaxLength::Percentile(100.0));
        let rest = two_passes.skip_bad_rows(true).open(file)?;
        assert_eq!((decoded(&rest), rest.skipped_rows()), (vec!["a|x".into(), "c|z".into()], 1));
    }
    Ok(())
}

#[test]
fn only_an_empty_line_makes_a_title_of_what_is_above_it() -> Result<()> {
    let titled = SentencePairs::open(text("Phrases\t\nFor the trip\n\t\na\tx"))?;
    assert_eq!(decoded(&titled), ["a|x"]);
    assert_warns(titled.warnings(), "lines passed over: 2");

    for (content, line) in [("b\na\tx", "line 1"), ("b", "line 1"), ("a\tx\nb\n\n", "line 2")] {
        assert_fails(SentencePairs::open(text(content)), &[line, "no tab"]);
    }
    Ok(())
}

#[test]
fn samples_are_the_first_pairs_and_give_the_vocabulary() -> Result<()> {
    let folder = Folder::new();
    let _ = (folder.file("first", "a\tx\n"), folder.file("second", "b\ty\nc\tz\nno tab"));
    let pairs = SentencePairs::builder().samples(2).open(folder.files(&["first", "second"]))?;

    assert_eq!(decoded(&pairs), ["a|x", "b|y"]);
    assert_eq!(pairs.vocabularies().target().len(), 4 + 2);
    assert_fails(SentencePairs::builder().samples(0).open(text("a\tx")), &["at least 1"]);
    Ok(())
}

#[test]
fn longer_pairs_are_dropped_and_counted() -> Result<()> {
    for (limit, longest) in [("150", 150), ("99%", 198), ("99.5 %", 199), ("0.1%", 1)] {
        let builder = SentencePairs::builder().max_length(limit.parse::<MaxLength>()?);
        let pairs = builder.open(text(&ever_longer(200)))?;

        assert_eq!((pairs.longest(), pairs.examples().len()), (longest, Some(longest)));
        assert_eq!(pairs.too_long(), 200 - longest);
        assert_warns(pairs.warnings(), &format!("dropped: {}", 200 - longest));
    }
    for limit in ["0", "-3", "0%", "101%", "NaN%", "long"] {
        assert_fails(limit.parse::<MaxLength>(), &[limit, "99%"]);
    }
    let strict = SentencePairs::builder().max_length(MaxLength::Characters(1));
    assert_fails(strict.open(text("ab\tx")), &["every pair is longer"]);
    Ok(())
}

#[test]
fn a_line_over_the_limit_is_refused_even_when_bad_rows_are_skipped() {
    let file = text(&format!("a\tx\nb\t{}", "y ".repeat(100))).line_limit_bytes(50);
    assert_fails(SentencePairs::builder().skip_bad_rows(true).open(file), &["line 2", "50 bytes"]);
}

#[test]
fn saved_vocabularies_read_another_file_with_the_same_ids() -> Result<()> {
    let (folder, pairs) = (Folder::new(), SentencePairs::open(text("a\"b\t😀é"))?);
    let path = folder.path("characters.json");
    pairs.vocabularies().save(&path)?;
    let loaded = PairVocabularies::load(&path)?;
    assert_eq!(&loaded, pairs.vocabularies());
    assert_eq!(loaded.target().encode(" e\u{301}😀 "), [4, 5]);

    let other = SentencePairs::builder().vocabularies(&loaded).open(text("bc\té"))?;
    assert_eq!(decoded(&other), ["b\u{fffd}|é"]);

    let saved = std::fs::read_to_string(&path).unwrap();
    for (from, to, cause) in [("ters-1", "ters-2", "this version"), ("ab", "ba", "out of order")] {
        std::fs::write(&path, saved.replace(from, to)).unwrap();
        assert_fails(PairVocabularies::load(&path), &["characters.json", cause]);
    }
    Ok(())
}

#[test]
fn a_cached_scan_tells_the_same_and_follows_the_options() -> Result<()> {
    let folder = Folder::new();
    let file = folder.file("pairs", ever_longer(600) + "no tab");
    let builder = SentencePairs::builder().skip_bad_rows(true).max_length(MaxLength::from(500));
    let (first, again) = (builder.open(file.clone())?, builder.open(file.clone())?);

    assert_eq!((again.too_long(), again.skipped_rows()), (100, 1));
    assert_eq!(first.warnings(), again.warnings());
    assert_eq!(whole(&first.examples()), whole(&again.examples()));
    let fewer = builder.clone().samples(9).open(file.clone())?;
    assert_ne!(fewer.examples().fingerprint(), first.examples().fingerprint());
    assert_fails(builder.skip_bad_rows(false).open(file), &["line 601"]);
    Ok(())
}

#[test]
fn the_fingerprint_notices_any_changed_character() -> Result<()> {
    let fingerprint =
        |pairs| SentencePairs::open(text(pairs)).map(|it| it.examples().fingerprint());
    for changed in ["ab\tx\nb\tx", "ba\tx\nb\ty", "b\ty\nab\tx", "a\tbx\nb\ty"] {
        assert_ne!(fingerprint(changed)?, fingerprint("ab\tx\nb\ty")?);
    }
    Ok(())
}

#[test]
fn a_file_sorted_by_length_is_mixed_and_resumes_at_any_batch() -> Result<()> {
    let (train, _) = SentencePairs::open(text(&ever_longer(400)))?.examples().split(0.2);
    for batch in epoch(&train, &Batching::examples(64), 0) {
        assert!(batch.lengths().min() < Some(100) && batch.lengths().max() > Some(300));
    }
    let batching = Batching::tokens(2000).seed(5);
    let all = epoch(&train, &batching, 2);
    assert!(all.iter().all(|batch| batch.tokens() <= 2000));
    assert_eq!(train.batches(&batching, 2, 7)?.collect::<Result<Vec<_>>>()?, all[7..]);
    Ok(())
}

#[test]
fn pairs_that_are_mostly_unknown_on_either_side_are_refused() -> Result<()> {
    let (folder, learnt) = (Folder::new(), SentencePairs::open(text("tea.\tté."))?);
    let reader = SentencePairs::builder().vocabularies(learnt.vocabularies());

    assert_fails(reader.open(text("tea.\t喝茶.")), &["2 of its 3 target characters"]);
    let parallel = reader.open_parallel(folder.file("zh", "喝茶"), folder.file("es", "té"));
    assert_fails(parallel, &["zh: 2 of its 2 source characters"]);
    let some = reader.open(text("tea.\té茶"))?.examples();
    assert_eq!(whole(&some).slice(0..1).unknown_target(), Some(CharacterVocabulary::UNKNOWN));
    assert_eq!(whole(&some.map(|example| example)).unknown_target(), None);
    Ok(())
}
