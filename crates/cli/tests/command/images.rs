use std::fs;
use std::io::Cursor;
use std::path::Path;

use image::{ImageFormat, Rgb, RgbImage};
use serde_json::json;

use crate::support::{Sandbox, assert_close, losses};

/// One class is a formula, and one is HTML. Each is a colour.
const CLASSES: [&str; 3] = ["<b>red", "=green", "blue"];
pub const TRAIN: &str = "train images --model resnet --data photos --batch-size 6";
const LEARN: &str = "--steps 40 --learning-rate 0.03";

/// Mostly of its class's colour, with a texture that `number` varies.
fn picture(class: usize, number: u32) -> Vec<u8> {
    let pixel = |x: u32, y: u32| {
        let mut colour = [3, 5, 7].map(|step| ((x * step + y * y + 31 * number) % 70) as u8);
        colour[class] += 180;
        Rgb(colour)
    };
    let mut file = Cursor::new(Vec::new());
    RgbImage::from_fn(44, 36, pixel).write_to(&mut file, ImageFormat::Png).unwrap();
    file.into_inner()
}

/// Four pictures of each class in `photos/train`, and one in `photos/test`.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/image_models");
    for (name, fixture) in [("resnet", "timm-basic"), ("vit", "vit"), ("headless", "vit-bare")] {
        for file in fs::read_dir(models.join(fixture)).unwrap().map(Result::unwrap) {
            let name = format!("{name}/{}", file.file_name().display());
            sandbox.write(&name, fs::read(file.path()).unwrap());
        }
    }
    for (class, name) in CLASSES.iter().enumerate() {
        for number in 0..5 {
            let part = if number < 4 { "train" } else { "test" };
            sandbox.write(&format!("photos/{part}/{name}/{number}.png"), picture(class, number));
        }
    }
    sandbox
}

/// The CSV without its last column.
fn answers(csv: &str) -> Vec<&str> {
    csv.lines().map(|line| line.rsplit_once(',').unwrap().0).collect()
}

#[test]
fn it_learns_and_predicts_for_a_picture_a_folder_a_table_and_standard_input() {
    let sandbox = sandbox();
    let report = sandbox.report(&format!("{TRAIN} {LEARN} --out run"));
    assert_eq!((&report["validation"]["accuracy"], &report["examples"]), (&json!(1.0), &json!(12)));
    assert_eq!(sandbox.json("run/config.json")["label_names"], json!(CLASSES));

    let folder = sandbox.run("predict run photos/test --batch-size 2 --memory 128MiB").stdout;
    let expected = [
        "path,label",
        "photos/test/<b>red/4.png,<b>red",
        "photos/test/=green/4.png,'=green",
        "photos/test/blue/4.png,blue",
    ];
    assert_eq!(answers(&folder), expected);
    sandbox.write("photos/list.csv", "id,file\n1,test/blue/4.png\n");
    for (input, piped) in
        [("photos/test/blue/4.png", ""), ("photos/list.csv", ""), ("-", "photos/test/blue/4.png\n")]
    {
        let said = sandbox.run_with_input(&format!("predict run {input}"), piped).stdout;
        assert_eq!(answers(&said), [expected[0], expected[3]]);
    }
    sandbox.write("inbox/1.jpg", "");
    sandbox.write("inbox/2.png", picture(2, 9));
    sandbox.assert_refused("predict run inbox", &["inbox/1.jpg", "empty", "--skip-bad-rows"]);
    let rest = sandbox.run("predict run inbox --skip-bad-rows");
    assert!(answers(&rest.stdout)[1..] == ["inbox/2.png,blue"] && rest.stderr.contains("1.jpg"));

    // The export scores as the run did, on the test folder and not on the training one.
    sandbox.run("export run exported");
    let scored = sandbox.report("train images --model exported --validation photos --steps 0");
    assert_close(&losses(&scored), &losses(&report)[40..]);

    // The page shows the wrong answers, and a name stays text.
    sandbox.write("wrong/blue/\"><script>.png", picture(0, 9));
    sandbox.write("wrong/blue/right.png", picture(2, 9));
    sandbox.run("train images --model run --validation wrong --steps 0 --out scored");
    let page = String::from_utf8(sandbox.read("scored/report.html")).unwrap();
    assert_eq!(page.matches("data:image/jpeg;base64,/9j/").count(), 1);
    assert!(page.contains("blue/&#34;&#62;&#60;script&#62;.png") && !page.contains("<script"));
    assert!(page.contains("label: blue") && page.contains("answer: &#60;b&#62;red"));
}

#[test]
fn a_budget_and_a_table_give_the_same_losses() {
    let sandbox = sandbox();
    let run = |flags: &str| losses(&sandbox.report(&format!("{TRAIN} --steps 3 {flags}")));
    let whole = run("");
    assert_close(&run("--memory 128MiB"), &whole);
    assert!(run("--no-augment") != whole && run("--batch-norm 3") != whole);
    assert_close(&run("--batch-norm frozen --micro-batch 2"), &run("--batch-norm frozen"));

    let rows =
        CLASSES.map(|name| (0..4).map(move |number| format!("train/{name}/{number}.png,{name}\n")));
    sandbox.write("photos/train.csv", String::from_iter(rows.into_iter().flatten()));
    let line = TRAIN.replace("photos", "photos/train.csv --validation photos/test --steps 3");
    assert_eq!(losses(&sandbox.report(&line)), whole);

    let held_out = sandbox.run(&format!("{TRAIN} --validation 0.5 --plan"));
    assert!(
        held_out.stderr.contains("for validation: 6") && held_out.stdout.contains("predicted peak")
    );
    sandbox.assert_refused(&format!("{TRAIN} --memory 1MiB"), &["--memory"]);
    sandbox.assert_refused("predict resnet photos --memory 1MiB", &["--memory"]);
}

#[test]
fn a_killed_run_gives_the_same_bits_and_refuses_a_changed_picture() {
    let sandbox = sandbox();
    let line = format!("{TRAIN} --steps 12 --checkpoint-every 1");
    sandbox.kill_at_first_checkpoint(&format!("{line} --batch-norm 3 --out run"));

    let resume = format!("{line} --out run --resume");
    sandbox.assert_refused(&format!("{resume} --no-augment"), &["cannot resume", "augment"]);
    sandbox.write("photos/train/blue/1.png", picture(2, 9));
    sandbox.assert_refused(&resume, &["cannot resume", "data"]);
    sandbox.write("photos/train/blue/1.png", picture(2, 1));

    let unbroken = sandbox.report(&format!("{line} --batch-norm 3 --out unbroken"));
    assert_eq!(losses(&sandbox.report(&resume)), losses(&unbroken));
    assert!(sandbox.read("run/model.safetensors") == sandbox.read("unbroken/model.safetensors"));
}

#[test]
fn a_vits_adapters_are_merged_into_its_export() {
    let sandbox = sandbox();
    let line = TRAIN.replace("resnet", "headless");
    let trained = losses(
        &sandbox.report(&format!("{line} --lora 2 --steps 4 --learning-rate 0.03 --out run")),
    );
    assert!(sandbox.path("run/adapter/adapter_config.json").exists());
    sandbox.run("export run merged");
    assert_eq!(
        sandbox.json("merged/preprocessor_config.json"),
        sandbox.json("headless/preprocessor_config.json")
    );
    let scored = sandbox.report("train images --model merged --validation photos/test --steps 0");
    assert_close(&losses(&scored), &trained[4..]);
    assert_eq!(sandbox.run("predict vit photos/test").stdout.lines().count(), 4);
}

#[test]
fn what_cannot_work_is_refused_before_training() {
    let sandbox = sandbox();
    sandbox.assert_refused(&format!("{TRAIN} --lora 2"), &["LoRA", "ResNet"]);
    sandbox.assert_refused(&format!("{TRAIN} --max-length 9"), &["--max-length"]);
    sandbox.assert_refused(
        "train images --model vit --data photos --batch-norm frozen",
        &["no batch norm"],
    );
    sandbox.assert_refused("train images --model base --data photos", &["qwen2"]);
    sandbox.assert_refused("train images --model vit --validation photos --steps 0", &["\"ant\""]);
    sandbox.assert_refused("predict headless photos", &["no head"]);
    sandbox.assert_refused("predict vit photos --temperature 1", &["images", "--temperature"]);
    sandbox.assert_refused("predict vit nowhere.jpg", &["nowhere.jpg"]);

    sandbox.write("photos/test/blue/half.png", &picture(2, 0)[..200]);
    sandbox.assert_refused(TRAIN, &["photos/test/blue/half.png", "--skip-bad-rows"]);
    assert!(sandbox.run(&format!("{TRAIN} --steps 1 --skip-bad-rows")).stderr.contains("half.png"));
    sandbox.write("photos/train/grey/Thumbs.db", "");
    sandbox.assert_refused(TRAIN, &["\"grey\" has no picture"]);
}

#[test]
fn synthetic_pictures_need_no_data() {
    let report =
        sandbox().report("train images --synthetic --model resnet --batch-size 2 --steps 2");
    assert_eq!((losses(&report).len(), &report["vocabulary"]), (2, &json!(3)));
}
