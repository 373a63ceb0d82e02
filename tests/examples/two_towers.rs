use crate::support::{Sandbox, head};

#[test]
fn the_towers_learn_and_micro_batches_give_the_same_losses() {
    let sandbox = Sandbox::new("two_towers");
    sandbox.write("pairs.tsv", head(include_str!("../../examples/data/pairs.tsv"), 40));
    let flags = "--data pairs.tsv --vocab 509 --steps 6";
    let whole = sandbox.losses(flags);
    assert!(whole[5] < whole[0] / 2.0, "{whole:?}");
    let split = sandbox.losses(&format!("{flags} --micro-batch 5"));
    assert_eq!(split.len(), whole.len());
    assert!(split.iter().zip(&whole).all(|(a, b)| (a - b).abs() < 1e-4), "{split:?} for {whole:?}");

    sandbox.write("bad.tsv", "one\tuno\nno tab\n");
    sandbox.assert_refused("--data bad.tsv", &["line 2", "tab"]);
}
