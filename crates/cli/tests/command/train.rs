use crate::support::{LEARN, PAIRS, Sandbox, TRAIN, assert_close, losses};

/// Scores `model` on the training file.
fn loss_of(sandbox: &Sandbox, model: &str) -> Vec<f64> {
    losses(
        &sandbox.report(&format!("train chat --model {model} --validation chats.jsonl --steps 0")),
    )
}

#[test]
fn it_learns_a_few_answers_and_ends_each_by_itself() {
    let sandbox = Sandbox::with_model("llama");
    let said = sandbox.run(&format!("{TRAIN} {LEARN} --out run --report report.json"));
    assert!(said.stdout.starts_with("validation: loss ") && said.stdout.lines().count() == 1);
    assert!(said.stderr.contains("⟦short<|im_end|>⟧"), "{}", said.stderr);
    assert_eq!(sandbox.json("report.json")["validation"]["exact_match"], 100.0);

    for (question, answer) in PAIRS {
        let said = sandbox.run(&format!("predict run {question}"));
        assert_eq!((said.stdout, &*said.stderr), (format!("{answer}\n"), ""));
    }
    let answers = PAIRS.map(|(_, answer)| format!("{answer}\n")).concat();
    sandbox.write("prompts.txt", PAIRS.map(|(question, _)| format!("{question}\n")).concat());
    sandbox.run("export run merged");
    for rest in ["run chats.jsonl", "run/adapter prompts.txt --batch-size 3", "merged prompts.txt"]
    {
        assert_eq!(sandbox.run(&format!("predict {rest}")).stdout, answers, "{rest}");
    }
    assert_eq!(sandbox.run("predict run tin? --json").stdout, "{\"answer\":\"cold\"}\n");

    // One of the four is expected to end sooner than the model ends it.
    let chats = String::from_utf8(sandbox.read("chats.jsonl")).unwrap();
    sandbox.write("other.jsonl", chats.replace("soft and warm", "soft"));
    let scored = sandbox.report("train chat --model run --validation other.jsonl --steps 0");
    assert_eq!(scored["validation"]["exact_match"], 75.0);

    sandbox.run("export run bot.gguf --type q8_0");
    assert!(sandbox.read("bot.gguf").starts_with(b"GGUF"));
}

#[test]
fn a_budget_and_micro_batches_give_the_same_losses() {
    let sandbox = Sandbox::with_model("llama");
    let whole = losses(&sandbox.report(&format!("{TRAIN} --steps 4")));
    let line = format!("{TRAIN} --steps 4 --memory 128MiB --micro-batch 1");
    assert_close(&losses(&sandbox.report(&line)), &whole);
    sandbox.assert_refused(&format!("{TRAIN} --memory 1MiB"), &["--memory"]);
}

#[test]
fn a_run_without_out_gets_a_new_folder_unless_it_only_scores_plans_or_fails() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TRAIN} --steps 0"));
    assert!(sandbox.run(&format!("{TRAIN} --plan")).stdout.contains("predicted peak"));
    assert!(!sandbox.path("runs").exists());
    sandbox.assert_refused("train chat --model base --data lost.jsonl", &["lost.jsonl"]);

    for folder in ["runs/chat-1", "runs/chat-2"] {
        let said = sandbox.run("train chat --model base --data chats.jsonl --checkpoint-every 2");
        assert!(said.stderr.contains(folder), "{}", said.stderr);
        assert_eq!(
            sandbox.json(&format!("{folder}/adapter/adapter_config.json"))["lora_alpha"],
            32.0
        );
    }
}

#[test]
fn a_killed_run_resumes_with_its_settings_and_gives_the_same_bits() {
    let sandbox = Sandbox::new();
    let line =
        format!("{TRAIN} --steps 30 --batch-size 3 --checkpoint-every 1 --exact-match-rows 0");
    let settings = "--lora 4 --base-bits 4 --system Brief. --max-length 99";
    sandbox.kill_at_first_checkpoint(&format!("{line} {settings} --out run"));

    for (other, name) in
        [("--system Long.", "--system"), ("--lora 8", "Lora(4)"), ("--max-length 98", "99")]
    {
        sandbox.assert_refused(
            &format!("{line} {other} --out run --resume"),
            &["cannot resume", name],
        );
    }
    let resumed = sandbox.report(&format!("{line} --out run --resume"));
    let unbroken = sandbox.report(&format!("{line} {settings} --out unbroken"));
    assert_eq!(losses(&resumed), losses(&unbroken));
    for file in ["model.safetensors", "adapter/adapter_model.safetensors"] {
        assert!(
            sandbox.read(&format!("run/{file}")) == sandbox.read(&format!("unbroken/{file}")),
            "{file}"
        );
    }
}

#[test]
fn a_run_its_adapter_and_its_export_all_score_as_the_run_ended_and_train_on_from_there() {
    let sandbox = Sandbox::with_model("gemma3");
    for (run, flags) in [("lora", "--lora 4"), ("nf4", "--base-bits 4"), ("full", "--full")] {
        let line =
            format!("{TRAIN} --steps 3 --learning-rate 0.01 --system Brief. {flags} --out {run}");
        let ended = losses(&sandbox.report(&line)).split_off(3);
        sandbox.run(&format!("export {run} {run}-merged"));
        assert_close(&loss_of(&sandbox, &format!("{run}-merged")), &ended);

        // The batch is the whole file, so the first step's loss is the score.
        let start = if run == "nf4" { "nf4/adapter" } else { run };
        let line =
            format!("train chat --model {start} --data chats.jsonl --validation 0 --steps 2");
        assert_close(&losses(&sandbox.report(&line))[..1], &ended);
    }
    let in_place =
        "train chat --model lora --data chats.jsonl --validation chats.jsonl --steps 2 --out lora";
    let ended = losses(&sandbox.report(in_place)).split_off(2);
    assert_close(&loss_of(&sandbox, "lora"), &ended);
    sandbox.run(&format!("{in_place} --resume"));

    sandbox.assert_refused(
        "train chat --model lora --data chats.jsonl --full",
        &["rank 4", "export it"],
    );
    let adapters_over_base = "train chat --model full --data chats.jsonl --out full";
    sandbox.assert_refused(adapters_over_base, &["replace their own base"]);
    loss_of(&sandbox, "full");
}

#[test]
fn a_model_that_was_trained_on_text_continues_its_prompt() {
    let sandbox = Sandbox::with_model("llama");
    sandbox.write("texts.jsonl", "{\"text\": \"one two three\"}\n{\"text\": \"red green blue\"}\n");
    let line = "train chat --model base --data texts.jsonl --validation texts.jsonl";
    let report = sandbox.report(&format!("{line} {LEARN} --full --out run"));
    assert_eq!(report["validation"].get("exact_match"), None);
    assert_eq!(
        sandbox.run_with_input("predict run", "red\none two\n").stdout,
        " green blue\n three\n"
    );
    sandbox.assert_refused(&format!("{line} --system Brief."), &["--system"]);
}

#[test]
fn synthetic_data_times_a_model_and_saves_nothing() {
    let sandbox = Sandbox::new();
    let report = sandbox.report("train chat --synthetic --model base --max-length 16 --steps 3");
    assert_eq!((&report["steps"], &report["examples"]), (&3.into(), &12.into()));
    let totals = sandbox.run("train chat --synthetic --plan --batch-size 1 --max-length 8").stderr;
    // PEFT counts the same for SmolLM2-135M with rank 16.
    assert!(totals.contains("139,399,488 parameters (134,515,008 frozen)"), "{totals}");
    assert!(!sandbox.path("runs").exists());
}

#[test]
fn help_shows_only_the_flags_that_the_job_takes() {
    let sandbox = Sandbox::new();
    let help = sandbox.run("train chat --help").stdout;
    assert!(
        help.contains("--base-bits") && help.contains("--memory") && !help.contains("--dropout")
    );
    sandbox.assert_refused(&format!("{TRAIN} --dropout 0.1"), &["no use for --dropout"]);
    assert!(!sandbox.run("gpus").stdout.is_empty());
}

#[test]
fn no_steps_need_something_to_score_or_to_save() {
    let (sandbox, line) =
        (Sandbox::new(), "train chat --model base --data chats.jsonl --validation 0");
    sandbox.assert_refused(&format!("{line} --steps 0"), &["nothing to score"]);
    sandbox.run(&format!("{line} --steps 1 --out run"));
    let said = sandbox.run(&format!("{line} --steps 0 --out run --resume")).stderr;
    assert!(said.contains("stays at step 1"), "{said}");
}

#[test]
fn a_run_on_plain_text_drops_the_earlier_system_prompt() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TRAIN} --steps 1 --system Brief --out first"));
    sandbox.write("text.txt", "The wax melts.");
    sandbox.run("train chat --model first --data text.txt --validation 0 --steps 1 --out run");
    assert!(sandbox.json("run/tealight_job.json")["system"].is_null());
}
