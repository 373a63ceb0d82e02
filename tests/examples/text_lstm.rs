use crate::support::{Sandbox, head, utf16};

const STORY: &str = include_str!("../../examples/data/story.txt");

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new("text_lstm");
    sandbox.write("story.txt", head(STORY, 20));
    sandbox
}

#[test]
fn micro_batches_of_64_16_and_7_give_the_same_losses_with_dropout_on() {
    let sandbox = sandbox();
    let whole = sandbox.losses("--steps 4 --validation 0 --micro-batch 64");
    for size in [16, 7] {
        let split = sandbox.losses(&format!("--steps 4 --validation 0 --micro-batch {size}"));
        assert_eq!(split.len(), 4);
        assert!(whole.iter().zip(&split).all(|(a, b)| (a - b).abs() < 1e-4), "{whole:?} {split:?}");
    }
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let sandbox = sandbox();
    let [first, second, other] = [("a", 1), ("b", 1), ("c", 2)].map(|(folder, seed)| {
        sandbox.run(&format!(
            "--data story.txt --steps 2 --batch-size 8 --seed {seed} --out {folder}"
        ));
        sandbox.read(&format!("{folder}/model.safetensors"))
    });
    assert!(first == second && first != other);
}

#[test]
fn a_saved_model_continues_a_prompt_as_the_trained_one_did() {
    let sandbox = sandbox();
    sandbox.write("rhyme.txt", "One two three four five.\n".repeat(10));
    let trained = sandbox.run("--data rhyme.txt --steps 60 --out run --prompt One_two --words 3");
    for part in [
        "CpuEmbedding",
        "SoftmaxHead",
        "perplexity",
        "accuracy 1.0000",
        "One two three four five\n",
    ] {
        assert!(trained.stdout.contains(part), "{part} not in: {}", trained.stdout);
    }
    assert!(trained.stderr.contains("tokens/s") && !trained.stderr.contains('\r'));
    assert_eq!(sandbox.run("--model run --prompt one --words 2").stdout, "one two three\n");

    assert!(sandbox.run("--model run --prompt one_zzz").stderr.contains("does not know: 1 of 2"));
    assert_eq!(sandbox.report("--model run --validation rhyme.txt --steps 0")["examples"], 10);
    let unknown = "not in the model's vocabulary";
    sandbox.assert_refused("--model run --validation story.txt --steps 0", &["story.txt", unknown]);
    sandbox.assert_refused("--model run --data story.txt", &["story.txt", unknown]);
    sandbox.assert_refused("--model run --prompt zzz", &["zzz", unknown]);
    sandbox.assert_refused("--model run --prompt one --memory 2MiB", &["too small", "--memory"]);
    sandbox.assert_refused("--model run --prompt one --report unused.json", &["--report"]);
    std::fs::remove_file(sandbox.path("run/model.safetensors")).unwrap();
    sandbox.assert_refused("--model run --prompt one", &["unfinished", "--resume"]);
    sandbox.run("--data rhyme.txt --out run --resume --steps 0");

    let drawn = |seed| {
        sandbox
            .run(&format!("--model run --prompt two --temperature 50 --top-k 3 --seed {seed}"))
            .stdout
    };
    assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2));
}

#[test]
fn prefixes_score_the_same_words_one_at_a_time() {
    let sandbox = sandbox();
    let flags = "--data story.txt --validation story.txt --steps 0";
    let [lines, prefixes] =
        ["", "--prefixes"].map(|form| sandbox.report(&format!("{flags} {form}")));
    let loss = |report: &serde_json::Value| report["validation"]["loss"].as_f64().unwrap();
    assert!((loss(&lines) - loss(&prefixes)).abs() < 1e-5);
    assert!(lines["examples"] == 20 && prefixes["examples"].as_u64() > Some(100));
}

#[test]
fn the_head_starts_at_the_frequencies_of_the_training_lines_alone() {
    let sandbox = sandbox();
    sandbox.write("text.txt", format!("{}a c\n", "a b\n".repeat(4)));
    let loss = |flags: &str| {
        let report = sandbox.report(&format!("--data text.txt --steps 0 {flags}"));
        report["validation"]["loss"].as_f64().unwrap()
    };
    // Five ids and four targets, none of them `c`.
    assert!((loss("") - 9f64.ln()).abs() < 0.02);
    assert!((loss("--zero-bias") - 5f64.ln()).abs() < 0.02);
}

#[test]
fn a_dense_embedding_starts_alike_and_then_differs() {
    let sandbox = sandbox();
    let flags = "--data story.txt --steps 4 --batch-size 2";
    let [row_wise, dense] =
        ["", "--dense-embedding"].map(|form| sandbox.losses(&format!("{flags} {form}")));
    assert!(row_wise[0] == dense[0] && row_wise[3] != dense[3]);
}

#[test]
fn the_report_has_the_documented_fields() {
    let report = sandbox().report("--synthetic --vocab 50 --batch-size 2 --steps 3");
    assert!(
        report["steps"] == 3 && report["examples"] == 6 && report["vocabulary"] == 50,
        "{report}"
    );
    assert!(
        report["seconds_per_step"].is_f64() && report["peak_bytes"]["cpu"].is_u64(),
        "{report}"
    );
    assert!((report["losses"][0].as_f64().unwrap() - 50f64.ln()).abs() < 0.05);
}

#[test]
fn a_plan_is_printed_and_then_kept_to() {
    let (sandbox, flags) =
        (sandbox(), "--synthetic --vocab 9000 --batch-size 4 --steps 2 --threads 2");
    let shown = sandbox.run(&format!("{flags} --memory 64MiB --plan"));
    assert!(shown.stdout.contains("predicted peak") && !shown.stderr.contains("epoch"));

    let report = sandbox.report(&format!("{flags} --memory 64MiB"));
    let [predicted, measured] =
        [&report["plan"], &report].map(|part| part["peak_bytes"]["cpu"].as_u64().unwrap());
    assert!(measured <= predicted && predicted <= 64 << 20, "{report}");
    let unlimited = sandbox.losses(flags);
    assert!((report["losses"][1].as_f64().unwrap() - unlimited[1]).abs() < 1e-4);
}

#[test]
fn files_as_people_save_them_train_alike() {
    let (sandbox, text) = (sandbox(), "Un café très noir.\nIl fait déjà nuit.\n");
    let train = |bytes: &[u8]| {
        sandbox.write("text.txt", bytes);
        sandbox.losses("--data text.txt --validation 0 --steps 2")
    };
    let expected = train(text.as_bytes());
    assert_eq!(train(format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")).as_bytes()), expected);
    assert_eq!(train(&utf16(text)), expected);
    sandbox.write("old.txt", Vec::from_iter(text.chars().map(|letter| letter as u8)));
    sandbox.assert_refused("--data old.txt", &["old.txt", "line 1 ", "--encoding"]);
    let named = "--data old.txt --encoding windows-1252 --validation 0 --steps 2";
    assert_eq!(sandbox.losses(named), expected);
}

#[test]
fn a_book_on_one_line_is_cut_into_windows() {
    let sandbox = sandbox();
    sandbox.write("line.txt", STORY.replace('\n', " "));
    let report = sandbox.report("--data line.txt --validation 0 --batch-size 1 --steps 1");
    assert!(report["examples"].as_u64() > Some(40), "{report}");
}

#[test]
fn bad_input_is_refused_before_training() {
    let sandbox = sandbox();
    sandbox.write("empty.txt", "");
    sandbox.write("binary.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x01\0");
    sandbox.write("list.txt", "one\ntwo\nthree\n");
    sandbox.assert_refused("--data missing.txt", &["missing.txt"]);
    sandbox.assert_refused("--data empty.txt", &["empty.txt"]);
    sandbox.assert_refused("--data binary.txt", &["binary.txt"]);
    sandbox.assert_refused("--data list.txt", &["list.txt", "two words"]);
    sandbox.assert_refused("--device cuda:99", &["cuda:99"]);
    sandbox.assert_refused("--validation 1.5", &["1.5"]);
    sandbox.assert_refused("--model nowhere --prompt hello", &["nowhere"]);
    sandbox.assert_refused("--prompt ...", &["prompt"]);
    sandbox.assert_refused("--data story.txt --report ./story.txt", &["a file of its own"]);
    sandbox.assert_refused("--memory 1MiB", &["The smallest that works is --memory"]);
    sandbox.assert_refused("--synthetic --vocab 4000000000", &["on disk", "--spill-folder"]);
    sandbox.assert_refused("--no-such-flag", &["--no-such-flag"]);
}

#[test]
fn a_flag_that_the_program_never_reads_is_refused() {
    let sandbox = Sandbox::new("text_lstm");
    sandbox.write("text.txt", STORY);
    sandbox.assert_refused("--data text.txt --targets text.txt", &["no use for --targets"]);
}

#[test]
fn a_file_is_read_in_the_encoding_that_is_named_and_shown() {
    let sandbox = sandbox();
    sandbox.write("gbk.txt", include_bytes!("../fixtures/cases/gbk-text.txt"));
    sandbox.write("czech.txt", include_bytes!("../fixtures/cases/windows-1250.txt"));
    for (file, encoding, shown) in
        [("gbk.txt", "gbk", "清晨渡口"), ("czech.txt", "windows-1250", "zażółć gęślą")]
    {
        sandbox.assert_refused(&format!("--data {file}"), &[file, "line 1 ", "--encoding"]);
        let flags = format!("--data {file} --validation {file} --encoding {encoding} --steps 0");
        let said = sandbox.run(&flags).stdout;
        assert!(said.contains(&format!("first example: \"{shown}")), "{said}");
    }
}

#[test]
fn chinese_is_continued_without_spaces() {
    let sandbox = sandbox();
    sandbox.write("verse.txt", include_str!("../fixtures/cases/chinese-verse.txt"));
    sandbox.run("--data verse.txt --validation 0 --steps 1 --out run");
    for prompt in ["晓雾笼江", "晓雾笼江树，"] {
        let said = sandbox.run(&format!("--model run --prompt {prompt} --words 6")).stdout;
        let rest = said.strip_prefix(prompt).unwrap().trim_end();
        assert!(rest.chars().count() == 6 && !rest.contains(' '), "{said}");
    }
}

#[test]
fn to_predict_the_unknown_word_is_no_right_answer() {
    let sandbox = sandbox();
    sandbox
        .write("text.txt", String::from_iter((0..9).map(|line| format!("a a x{line} y{line}\n"))));
    // The head's first bias makes the unknown word, which is two targets of three, the likeliest.
    let report = sandbox.report("--data text.txt --vocab 3 --steps 0");
    assert_eq!(report["validation"]["accuracy"], 0.0);
}
