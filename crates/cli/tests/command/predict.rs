use serde_json::{Value, json};

use crate::support::{Sandbox, finish};

const SHORT: &str = "--max-new-tokens 6 --json";

#[test]
fn standard_input_is_a_conversation_whose_turns_see_the_earlier_ones() {
    let sandbox = Sandbox::new();
    let said = sandbox.run_with_input(&format!("predict base {SHORT}"), "wick?\r\n\nwax?");
    assert!(said.stderr.contains("--max-new-tokens 6"), "{}", said.stderr);
    let [first, second] = Vec::from_iter(said.stdout.lines())[..] else {
        panic!("{}", said.stdout)
    };

    let answer = serde_json::from_str::<Value>(first).unwrap()["answer"].take();
    let turns = [("user", json!("wick?")), ("assistant", answer), ("user", json!("wax?"))];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    sandbox.write("history.jsonl", json!({ "messages": messages }).to_string());
    assert_eq!(
        sandbox.run(&format!("predict base history.jsonl {SHORT}")).stdout.trim_end(),
        second
    );
    assert_ne!(sandbox.run(&format!("predict base wax? {SHORT}")).stdout.trim_end(), second);
}

#[test]
fn a_conversation_that_outgrows_the_model_drops_its_oldest_turns() {
    let turn = format!("{}\n", "7 ".repeat(100));
    let said = Sandbox::new().run_with_input(&format!("predict base {SHORT}"), &turn.repeat(4));
    assert_eq!(said.stdout.lines().count(), 4);
    assert!(said.stderr.contains("oldest turns"), "{}", said.stderr);
}

#[test]
fn the_seed_fixes_the_draws_and_a_budget_changes_none() {
    let sandbox = Sandbox::new();
    let drawn = |flags: &str| sandbox.run(&format!("predict base wick? {SHORT} {flags}")).stdout;
    let first = drawn("--temperature 3");
    assert_eq!(drawn("--temperature 3 --memory 128MiB"), first);
    assert_ne!(drawn("--temperature 3 --seed 1"), first);
    assert_eq!(drawn("--temperature 3 --top-p 0.0001"), drawn(""));
}

#[test]
fn what_cannot_be_answered_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.assert_refused("predict base lost.jsonl", &["lost.jsonl"]);
    sandbox.assert_refused("predict base wick? --temperature -1", &["temperature"]);
    sandbox.assert_refused("predict base wick? --memory 1MiB", &["1.0 MiB"]);
    sandbox.assert_refused(&format!("predict base {}", "7,".repeat(400)), &["512"]);
    for (input, problem) in [(b"\xff\n".to_vec(), "UTF-8"), (vec![b'a'; 2 << 20], "1 MiB")] {
        let said = finish(sandbox.command("predict base"), &input);
        assert!(said.status == Some(1) && said.stderr.contains(problem), "{}", said.stderr);
    }
}

#[test]
fn a_blank_line_gets_a_blank_answer_and_an_overlong_one_is_named() {
    let sandbox = Sandbox::new();
    let (ask, long) = (format!("predict base {SHORT}"), "7,".repeat(400));
    sandbox.write("prompts.txt", "\nwick?\n \nwax?\n\n");
    let answers = sandbox.run(&format!("{ask} prompts.txt --batch-size 2")).stdout;
    let blanks = Vec::from_iter(answers.lines().map(|line| line == r#"{"answer":""}"#));
    assert_eq!(blanks, [true, false, true, false, true]);

    let turns = format!("wick?\n{long}\nwax?\n");
    let said = finish(sandbox.command(&ask), turns.as_bytes());
    assert!(said.status == Some(1) && said.stderr.contains("line 2"), "{}", said.stderr);
    assert_eq!(said.stdout, sandbox.run_with_input(&ask, "wick?\nwax?\n").stdout);
    sandbox.write("prompts.txt", turns);
    sandbox.assert_refused("predict base prompts.txt", &["line 2", "512", "Mend the row\n"]);
}

#[test]
fn the_refusal_of_a_budget_names_one_that_works() {
    let (sandbox, ask) = (Sandbox::new(), format!("predict base wick? {SHORT} --memory"));
    let refusal = finish(sandbox.command(&format!("{ask} 1MiB")), b"").stderr;
    assert!(!refusal.contains("--vocab"), "{refusal}");
    sandbox.run(&format!("{ask} {}", refusal.rsplit_once("Try --memory").unwrap().1));
}
