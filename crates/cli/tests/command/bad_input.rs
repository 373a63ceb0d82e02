use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use serde_json::Value;

use crate::support::{Sandbox, TRAIN, chat, finish};

#[test]
fn a_missing_model_shard_or_file_of_data_is_named() {
    let sandbox = Sandbox::with_model("llama");
    sandbox.assert_refused("train chat --data chats.jsonl", &["--model"]);
    sandbox.assert_refused("train chat --model base", &["--data"]);
    sandbox.assert_refused("predict runs/lost wick?", &["runs/lost"]);
    let shard = "model-00002-of-00003.safetensors";
    fs::remove_file(sandbox.path(&format!("base/{shard}"))).unwrap();
    sandbox.assert_refused(TRAIN, &[shard]);
}

#[test]
fn a_gated_model_asks_for_a_token() {
    let (sandbox, hub) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = sandbox.command("train chat --model maker/gated --data chats.jsonl");
    command.env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()));
    command
        .env("HF_HUB_OFFLINE", "0")
        .env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        .env("NO_PROXY", "*");
    thread::spawn(move || {
        for mut client in hub.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let headers = "x-error-code: GatedRepo\r\ncontent-length: 0\r\nconnection: close";
            let _ = write!(client, "HTTP/1.1 403 Forbidden\r\n{headers}\r\n\r\n");
        }
    });
    let said = finish(command, b"");
    assert!(said.status == Some(1) && said.stderr.contains("HF_TOKEN"), "{}", said.stderr);
}

#[test]
fn a_base_may_move_but_not_change() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TRAIN} --steps 2 --out run"));
    let ask = "predict run wick? --max-new-tokens 4";
    let answer = sandbox.run(ask).stdout;
    fs::rename(sandbox.path("base"), sandbox.path("moved")).unwrap();
    sandbox.assert_refused(ask, &["no longer there", "--base"]);
    assert_eq!(sandbox.run(&format!("{ask} --base moved")).stdout, answer);
    sandbox.run(&format!("{} --steps 3 --out run --resume", TRAIN.replace("base", "moved")));

    let mut weights = sandbox.read("moved/model.safetensors");
    let middle = weights.len() / 4 * 2;
    weights[middle] ^= 1;
    sandbox.write("moved/model.safetensors", weights);
    let resume = format!("{} --steps 4 --out run --resume", TRAIN.replace("base", "moved"));
    for line in [ask, "export run merged", &resume] {
        sandbox.assert_refused(line, &["base"]);
    }
    assert!(!sandbox.path("merged").exists());
}

#[test]
fn a_template_that_is_missing_fails_or_never_ends_is_refused() {
    let sandbox = Sandbox::new();
    let endless = "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}\
                   {% endfor %}{% endfor %}{% endfor %}";
    for (template, part) in
        [("{{ raise_exception('no wicks') }}", "no wicks"), (endless, "template")]
    {
        sandbox.write("base/chat_template.jinja", template);
        sandbox.assert_refused(TRAIN, &[part]);
    }
    fs::remove_file(sandbox.path("base/chat_template.jinja")).unwrap();
    sandbox.assert_refused(TRAIN, &["chat template"]);
}

#[test]
fn a_bad_row_is_named_or_counted_and_rows_that_are_too_long_are_left_out() {
    let sandbox = Sandbox::new();
    let line = "train chat --model base --data rows.jsonl --validation 0 --steps 1";
    let no_answer = "{\"messages\": [{\"role\": \"user\", \"content\": \"wax?\"}]}\n".to_owned();
    for (row, part) in
        [(chat("wax?", "soft").replace("user", "wizard"), "wizard"), (no_answer, "answer")]
    {
        sandbox.write("rows.jsonl", chat("wick?", "short") + &row);
        sandbox.assert_refused(line, &["rows.jsonl", "line 2", part]);
        assert_eq!(sandbox.report(&format!("{line} --skip-bad-rows"))["examples"], 1);
    }
    sandbox.write("rows.jsonl", chat("wick?", "short") + &chat(&"7 ".repeat(99), "long"));
    assert_eq!(sandbox.report(&format!("{line} --max-length 64"))["examples"], 1);
    sandbox.assert_refused(&format!("{line} --max-length 4"), &["--max-length"]);
    sandbox.assert_refused(&format!("{line} --max-length 513"), &["--max-length", "512"]);
}

#[test]
fn chat_tokens_that_the_base_never_learnt_are_refused_unless_all_weights_are_trained() {
    let sandbox = Sandbox::new();
    let mut file = sandbox.read("base/model.safetensors");
    let data = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&file[8..data]).unwrap();
    let table =
        data + header["model.embed_tokens.weight"]["data_offsets"][0].as_u64().unwrap() as usize;
    // The rows of ids 1 and 2, each of 32 numbers of two bytes.
    file[table + 64..table + 192].fill(0);
    sandbox.write("base/model.safetensors", file);
    sandbox.assert_refused(TRAIN, &["<|im_end|>", "instruct", "--full"]);
    for way_out in ["--full", "--allow-untrained-tokens"] {
        sandbox.run(&format!("{TRAIN} {way_out} --steps 1"));
    }
}

#[test]
fn a_record_that_is_damaged_or_newer_and_a_run_that_is_unfinished_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TRAIN} --steps 1 --out run"));
    let record = String::from_utf8(sandbox.read("run/tealight_job.json")).unwrap();
    for text in [
        record.replace("tealight-job-1", "tealight-job-2"),
        record.replace("\"chat\"", "\"sing\""),
        "[".into(),
    ] {
        sandbox.write("run/tealight_job.json", text);
        sandbox.assert_refused("predict run wick?", &["tealight_job.json", "pgrade tealight"]);
    }
    fs::remove_file(sandbox.path("run/model.safetensors")).unwrap();
    sandbox.assert_refused("export run merged", &["unfinished", "--resume"]);
}

#[cfg(unix)]
#[test]
fn an_export_that_fails_or_is_refused_loses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{TRAIN} --steps 1 --out run"));
    for (to, file) in [("bot.gguf", "bot.gguf"), ("merged", "merged/model.safetensors")] {
        sandbox.run(&format!("export base {to}"));
        let before = sandbox.read(file);
        // A limit on the size of files stands in for a full disk.
        let mut limited = std::process::Command::new("sh");
        limited.args(["-c", "trap '' XFSZ; ulimit -f 30; exec \"$@\"", "sh"]);
        sandbox.enter(limited.args([env!("CARGO_BIN_EXE_tealight"), "export", "run", to]));
        let said = finish(limited, b"");
        assert!(said.status == Some(1) && said.stderr.contains(to), "{}", said.stderr);
        assert!(sandbox.read(file) == before);
    }
    for to in ["base", "run", "chats.jsonl"] {
        sandbox.assert_refused(&format!("export run {to}"), &[to]);
    }
    sandbox.assert_refused("export run merged --type q4_0", &[".gguf"]);
    sandbox.assert_refused("export run other.gguf --memory 1MiB", &["1.0 MiB"]);
}
