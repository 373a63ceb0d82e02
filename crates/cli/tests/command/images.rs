use std::fs;
use std::io::Cursor;
use std::iter::zip;
use std::path::Path;

use image::{ImageFormat, Rgb, RgbImage};
use safetensors::SafeTensors;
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
    assert!(held_out.stderr.contains("held out for") && held_out.stdout.contains("predicted peak"));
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
fn a_stated_rate_holds_for_the_head_too_and_is_resumed() {
    let sandbox = sandbox();
    // Adam's first step moves a weight by the rate.
    let head_to_others = |flags: &str| {
        sandbox.run(&format!("{TRAIN} --steps 1 --learning-rate 0 --out still"));
        sandbox.run(&format!("{TRAIN} --steps 1 {flags} --out moved"));
        let [before, after] = ["still", "moved"].map(|run| {
            let weights = sandbox.read(&format!("{run}/model.safetensors"));
            fs::remove_dir_all(sandbox.path(run)).unwrap();
            weights
        });
        let [before, after] = [&before, &after].map(|own| SafeTensors::deserialize(own).unwrap());
        let (mut head, mut others) = (0.0f32, 0.0f32);
        for (name, old) in before.iter().filter(|(name, _)| name.ends_with("weight")) {
            let largest = if name.starts_with("fc.") { &mut head } else { &mut others };
            let new = after.tensor(name).unwrap();
            for (old, new) in zip(old.data().as_chunks().0, new.data().as_chunks().0) {
                *largest = largest.max((f32::from_le_bytes(*new) - f32::from_le_bytes(*old)).abs());
            }
        }
        (head / others).round()
    };
    assert_eq!(head_to_others(""), 10.0);
    assert_eq!(head_to_others("--learning-rate 0.01"), 1.0);

    let line = format!("{TRAIN} --steps 12 --checkpoint-every 1");
    sandbox.kill_at_first_checkpoint(&format!("{line} --learning-rate 0.01 --out run"));
    let unbroken = sandbox.report(&format!("{line} --learning-rate 0.01 --out unbroken"));
    assert_eq!(losses(&sandbox.report(&format!("{line} --out run --resume"))), losses(&unbroken));

    sandbox.run(&format!("{TRAIN} --steps 1 --out later"));
    let resume = format!("{TRAIN} --steps 2 --learning-rate 0.002 --out later --resume");
    assert!(sandbox.run(&resume).stderr.contains("0.002 and 0.002"));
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

#[test]
fn a_run_may_lie_among_the_classes() {
    let sandbox = sandbox();
    let mut inside = sandbox.command("train images --model ../../vit --data . --steps 1");
    let said = inside.current_dir(sandbox.path("photos/train")).output().unwrap();
    assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
    sandbox.run(&format!("{TRAIN} --steps 1 --out photos/train/run"));
    sandbox.run(&format!("{TRAIN} --steps 2 --out photos/train/run --resume"));
}

#[test]
fn what_is_validated_on_is_told_and_so_is_an_overlap() {
    let sandbox = sandbox();
    let said = sandbox.run(&format!("{TRAIN} --plan")).stderr;
    assert!(said.contains("Validation pictures: 3") && !said.contains("held out"), "{said}");
    assert!(!said.contains("warning"), "{said}");
    let said = sandbox.run(&format!("{TRAIN} --validation photos/train --plan")).stderr;
    assert!(said.contains("also in the training data: 12 of 12"), "{said}");
}

#[test]
fn batch_norm_is_never_left_with_one_value() {
    let sandbox = sandbox();
    for number in 5..10 {
        sandbox.write(&format!("photos/train/blue/{number}.png"), picture(2, number));
    }
    let mut config = sandbox.json("resnet/config.json");
    let mut set_side = |side: usize| {
        config["pretrained_cfg"]["input_size"] = json!([3, side, side]);
        sandbox.write("resnet/config.json", config.to_string());
    };
    let line = "train images --model resnet --data photos --epochs 1";
    set_side(32);
    sandbox.run(line);
    for flags in ["--batch-size 16", "--batch-size 6 --batch-norm 5", "--batch-norm 1"] {
        sandbox
            .assert_refused(&format!("{line} {flags}"), &["--batch-size", "--batch-norm frozen"]);
    }
    sandbox.run(&format!("{line} --batch-size 16 --batch-norm frozen"));
    set_side(33);
    sandbox.run(&format!("{line} --batch-size 16"));
}

#[test]
fn predict_takes_several_pictures_but_one_text() {
    let sandbox = sandbox();
    let said =
        sandbox.run("predict vit photos/test/blue/4.png photos/train/blue/0.png photos/test");
    assert_eq!(said.stdout.lines().count(), 6);
    sandbox.assert_refused("predict base two words", &["\"words\"", "quotes"]);
    sandbox.assert_refused("predict vit - photos", &["too many"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_picture_that_memory_is_refused_for_is_named() {
    let sandbox = sandbox();
    let mut gif = Cursor::new(Vec::new());
    RgbImage::new(8, 8).write_to(&mut gif, ImageFormat::Gif).unwrap();
    let mut gif = gif.into_inner();
    gif[6..10].copy_from_slice(&[12_000u16.to_le_bytes(); 2].concat());
    let mut jpeg = fs::read(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../tests/fixtures/pictures/kinds/progressive.jpg"),
    )
    .unwrap();
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc2]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[12_000u16.to_be_bytes(); 2].concat());
    for (name, content) in [("huge.gif", gif), ("huge.jpg", jpeg)] {
        let name = format!("photos/train/blue/{name}");
        sandbox.write(&name, content);
        for line in [format!("predict vit {name}"), format!("{TRAIN} --skip-bad-rows")] {
            let mut limited = std::process::Command::new("sh");
            limited.args(["-c", "ulimit -v 1200000; exec \"$@\" --threads=1 --device=cpu", "sh"]);
            sandbox.enter(limited.arg(env!("CARGO_BIN_EXE_tealight")).args(line.split(' ')));
            let said = crate::support::finish(limited, b"");
            assert_eq!(said.status, Some(1), "{}", said.stderr);
            assert!(said.stderr.contains(&format!("{name}: decoding it takes")), "{}", said.stderr);
        }
        let line = format!("predict vit {name} --memory 256MiB");
        let said = crate::support::finish(sandbox.command(&line), b"").stderr;
        assert!(said.contains("shrink the picture") && !said.contains("optimizer"), "{said}");
        fs::remove_file(sandbox.path(&name)).unwrap();
    }
}
