use crate::support::Sandbox;

const PAIRS: &str = "one\tuno\tcredit\ntwo\tdos\tcredit\n\"six\tseis\tcredit\n";

#[test]
fn a_saved_model_translates_greedily_and_by_beam() {
    let sandbox = Sandbox::new("seq2seq_lstm");
    sandbox.write("pairs.tsv", PAIRS);
    for (folder, form) in [("one-hot", ""), ("embedded", "--embedding 16")] {
        sandbox.run(&format!("--data pairs.tsv --validation 0 --steps 120 {form} --out {folder}"));
        for beam in [1, 4] {
            let flags = format!("--model {folder} --beam {beam} --translate two --translate \"six");
            assert_eq!(sandbox.run(&flags).stdout, "dos\nseis\n", "{flags}");
        }
    }
}

#[test]
fn parallel_files_train_as_one_file_of_pairs_does() {
    let sandbox = Sandbox::new("seq2seq_lstm");
    sandbox.write("pairs.tsv", PAIRS);
    sandbox.write("english.txt", "one\n\ntwo\n\"six\nten\n");
    sandbox.write("spanish.txt", "uno\nnada\ndos\nseis\n\n");
    assert_eq!(
        sandbox.losses("--data english.txt --targets spanish.txt --validation 0 --steps 2"),
        sandbox.losses("--data pairs.tsv --validation 0 --steps 2"),
    );
}

#[test]
fn samples_and_max_length_limit_the_pairs_and_say_so() {
    let sandbox = Sandbox::new("seq2seq_lstm");
    sandbox.write("pairs.tsv", PAIRS);
    assert_eq!(
        sandbox.report("--data pairs.tsv --samples 2 --validation 0 --steps 0")["examples"],
        2
    );
    let said = sandbox.run("--data pairs.tsv --max-length 3 --validation 0 --steps 0").stderr;
    assert!(said.contains("dropped: 1"), "{said}");
}

#[test]
fn bad_pairs_are_refused_by_the_scan_or_skipped() {
    let sandbox = Sandbox::new("seq2seq_lstm");
    sandbox.write("pairs.tsv", format!("{PAIRS}no tab here\n"));
    sandbox.write("short.txt", "uno\n");
    sandbox.assert_refused("--data pairs.tsv", &["pairs.tsv, line 4", "tab", "--skip-bad-rows"]);
    sandbox.assert_refused("--data pairs.tsv --targets short.txt", &["pairs.tsv", "short.txt"]);
    assert_eq!(sandbox.report("--data pairs.tsv --skip-bad-rows --steps 1")["examples"], 3);
}

#[test]
fn numbered_and_quoted_pairs_train_as_the_plain_ones_do() {
    let sandbox = Sandbox::new("seq2seq_lstm");
    let quoted = include_str!("../fixtures/cases/quoted-pairs.tsv");
    sandbox.write("numbered.tsv", include_str!("../fixtures/cases/numbered-pairs.tsv"));
    sandbox.write("spanish.tsv", include_str!("../fixtures/cases/spanish.tsv"));
    sandbox.write("quoted.tsv", quoted);
    sandbox.write("raw.tsv", quoted.replace("\"\"", "\0").replace('"', "").replace('\0', "\""));
    let losses = |data: &str| sandbox.losses(&format!("--data {data} --steps 1 --batch-size 8"));

    sandbox.assert_refused("--data numbered.tsv", &["column 1", "--columns 2,4"]);
    assert_eq!(losses("numbered.tsv --columns 2,4"), losses("spanish.tsv"));
    assert_eq!(losses("quoted.tsv"), losses("raw.tsv"));
    let said = sandbox.run("--data numbered.tsv --columns 4,2 --steps 0").stdout;
    for part in ["60 pairs from columns 4 and 2", r#""Queremos dos tazas." -> "We want two cups.""#]
    {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn a_model_refuses_a_language_that_it_has_no_characters_for() {
    let sandbox = Sandbox::new("seq2seq_lstm");
    sandbox.write("spanish.tsv", include_str!("../fixtures/cases/spanish.tsv"));
    sandbox.write("chinese.tsv", include_str!("../fixtures/cases/chinese.tsv"));
    sandbox.run("--data spanish.tsv --steps 1 --out spanish");
    sandbox.run("--data chinese.tsv --steps 1 --out chinese");

    sandbox.assert_refused(
        "--model spanish --data chinese.tsv",
        &["chinese.tsv", "target characters"],
    );
    sandbox.assert_refused("--model spanish --translate 我喜欢茶", &["4 of its 4 characters"]);
    sandbox.run("--model chinese --translate I_like_tea");
    sandbox.run("--model chinese --validation chinese.tsv --steps 0");
}
