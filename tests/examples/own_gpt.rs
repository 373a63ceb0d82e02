use crate::support::Sandbox;

const LINES: &str =
    "the wick is short and black\nthe flame is tall and bright\na moth flies to the lamp\n";

#[test]
fn a_saved_model_continues_the_lines_that_it_learnt() {
    let sandbox = Sandbox::new("own_gpt");
    sandbox.write("lines.txt", LINES);
    sandbox.run("--data lines.txt --validation 0 --steps 40 --out model");
    let text = sandbox.run("--model model --prompt the_flame --temperature 0").stdout;
    assert!(text.starts_with("the flame is tall and bright"), "{text}");
}

#[test]
fn a_resumed_run_has_the_losses_and_the_sample_of_an_unbroken_one() {
    let sandbox = Sandbox::new("own_gpt");
    let whole = sandbox.run("--steps 4 --out whole").stdout;
    sandbox.run("--steps 2 --checkpoint-every 2 --out parts");
    let resumed = sandbox.run("--steps 4 --resume --out parts").stdout;
    assert_eq!(sandbox.read("parts/model.safetensors"), sandbox.read("whole/model.safetensors"));
    assert!(whole.lines().last().unwrap().starts_with("the"), "{whole}");
    assert_eq!(resumed.lines().last(), whole.lines().last());
}
