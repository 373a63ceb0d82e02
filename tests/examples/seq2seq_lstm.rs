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
