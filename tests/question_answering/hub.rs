//! Downloads and the cache, against a mock of the hub.

use std::time::Duration;
use std::{fs, thread};

use sha2::{Digest, Sha256};
use tealight::models::{Hub, HubError, Pretrained};
use tealight::{ErrorKind, Result};
use tempfile::TempDir;

use crate::mock_hub::{Fault, MockHub, NAME};
use crate::support::{MODEL_FILES, answerer, assert_refused, fixture};

fn start() -> (MockHub, Hub, TempDir) {
    let (server, cache) = (MockHub::start(), tempfile::tempdir().unwrap());
    let hub = Hub::new(cache.path()).endpoint(&server.endpoint).progress(false);
    (server, hub.retry_pause(Duration::ZERO), cache)
}

#[track_caller]
fn assert_gives(hub: &Hub, name: &str, family: &str) {
    let pretrained = Pretrained::open_with(hub, name).unwrap();
    for file in MODEL_FILES {
        let (found, expected) = (pretrained.folder().join(file), fixture(family).join(file));
        assert!(fs::read(found).unwrap() == fs::read(expected).unwrap(), "{file} differs");
    }
}

/// Where each download of the weights started.
fn weight_downloads(server: &MockHub) -> Vec<usize> {
    let downloads = &server.state().downloads;
    downloads.iter().filter(|(file, _)| file == "model.safetensors").map(|own| own.1).collect()
}

#[test]
fn a_model_is_downloaded_once_into_the_usual_layout() -> Result<()> {
    let (server, hub, cache) = start();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_gives(&hub, NAME, "distilbert"));
        }
    });
    assert_gives(&hub, "tea/tiny@c0ffee", "distilbert");
    assert_eq!(server.state().downloads.len(), MODEL_FILES.len());

    let repository = cache.path().join("models--tea--tiny");
    assert_eq!(fs::read_to_string(repository.join("refs/main"))?, "c0ffee");
    let config = repository.join("snapshots/c0ffee/config.json");
    assert!(config.is_file());
    let has_links = cfg!(unix) && std::env::var_os("TEALIGHT_PLATFORM").is_none();
    assert_eq!(config.read_link().is_ok_and(|link| link.starts_with("../../blobs")), has_links);
    Ok(())
}

#[test]
fn the_cache_serves_offline_and_when_the_hub_is_down() {
    let (server, hub, _cache) = start();
    assert_gives(&hub, NAME, "distilbert");

    (server.state().commit, server.state().family) = ("decaf", "bert");
    assert_gives(&hub.clone().offline(true), NAME, "distilbert");
    server.state().is_down = true;
    assert_gives(&hub, NAME, "distilbert");
    server.state().is_down = false;
    assert_gives(&hub, NAME, "bert");
}

#[test]
fn no_network_and_no_cache_is_an_error_with_advice() {
    let (server, hub, _cache) = start();
    server.state().is_down = true;
    let advice = [NAME, "not in the cache", "Run once with a network", "the model's folder"];
    assert_refused(
        Pretrained::open_with(&hub, NAME),
        &[&advice[..], &["cannot be reached"]].concat(),
    );
    assert_refused(Pretrained::open_with(&hub.offline(true), NAME), &["HF_HUB_OFFLINE"]);
}

#[test]
fn a_truncated_download_is_an_error_and_the_next_resumes_it() {
    let (server, hub, _cache) = start();
    server.state().fault = Some(Fault::EndsAt(5000));
    assert_refused(
        Pretrained::open_with(&hub, NAME),
        &["model.safetensors", "after 5000 of", "Run again"],
    );
    assert_refused(Pretrained::open_with(&hub.clone().offline(true), NAME), &["not in the cache"]);

    server.state().fault = None;
    assert_gives(&hub, NAME, "distilbert");
    assert_eq!(weight_downloads(&server).last(), Some(&5000));
}

#[test]
fn a_download_completes_over_a_connection_that_keeps_breaking() {
    let (server, hub, _cache) = start();
    server.state().fault = Some(Fault::BreaksAfter(3000));
    assert_gives(&hub, NAME, "distilbert");
    assert_eq!(weight_downloads(&server), [0, 3000, 6000, 9000, 12_000]);
}

#[test]
fn a_stalled_server_times_out() {
    let (server, hub, _cache) = start();
    server.state().fault = Some(Fault::Stalls);
    let outcome = Pretrained::open_with(&hub.timeout(Duration::from_millis(300)), NAME);
    assert_refused(outcome, &["timeout"]);
}

#[test]
fn wrong_bytes_are_not_kept_and_leave_the_older_commit_in_use() {
    let (server, hub, _cache) = start();
    assert_gives(&hub, NAME, "distilbert");
    (server.state().commit, server.state().family) = ("decaf", "bert");
    server.state().fault = Some(Fault::FlipsAByte);

    assert_refused(Pretrained::open_with(&hub, NAME), &["checksum"]);
    assert_gives(&hub.clone().offline(true), NAME, "distilbert");
    server.state().fault = None;
    assert_gives(&hub, NAME, "bert");
}

#[test]
fn a_cut_file_in_the_cache_is_fetched_again() -> Result<()> {
    let (_server, hub, _cache) = start();
    fs::write(Pretrained::open_with(&hub, NAME)?.folder().join("model.safetensors"), "cut")?;
    assert_gives(&hub, NAME, "distilbert");
    Ok(())
}

#[test]
fn a_private_model_needs_its_token_and_a_renamed_one_is_followed() {
    let (server, hub, _cache) = start();
    assert_refused(Pretrained::open_with(&hub, "tea/typo"), &["tea/typo", "404", "spelling"]);
    server.state().token = Some("hf_made_up");
    assert_refused(Pretrained::open_with(&hub, NAME), &["401", "HF_TOKEN"]);

    let hub = hub.token("hf_made_up");
    assert_gives(&hub, "renamed", "distilbert");
    assert!(!format!("{hub:?}").contains("hf_made_up"));
}

#[test]
fn a_mirrors_redirect_is_followed_without_the_token() {
    for scheme in ["http:", ""] {
        let ((mirror, hub, _cache), upstream) = (start(), MockHub::start());
        mirror.state().upstream = Some(upstream.endpoint.replace("http:", scheme));
        assert_gives(&hub.token("hf_made_up"), NAME, "distilbert");
        assert_eq!(upstream.state().tokens_seen, 0);
        assert_eq!(weight_downloads(&upstream), [0]);
    }
}

#[test]
fn a_store_on_another_port_is_only_asked_for_bytes_and_gets_no_token() {
    let ((server, hub, _cache), store) = (start(), MockHub::start());
    server.state().token = Some("hf_made_up");
    server.state().store = Some(store.endpoint.clone());
    assert_gives(&hub.token("hf_made_up"), NAME, "distilbert");
    let store = store.state();
    assert_eq!((store.requests, store.downloads.len(), store.tokens_seen), (1, 1, 0));
}

#[test]
fn metadata_on_a_redirect_is_used_without_following_it() {
    let (server, hub, _cache) = start();
    server.state().store = Some("/store".into());
    assert_gives(&hub, NAME, "distilbert");
}

#[test]
fn a_busy_hub_is_asked_again_unless_the_model_is_in_the_cache() {
    const BUSY: [&str; 4] = [
        "429 Too Many Requests\r\nretry-after: 0",
        "500 Internal Server Error",
        "503 Service Unavailable",
        "504 Gateway Timeout",
    ];
    let (server, hub, _cache) = start();
    server.state().interruptions.extend([("HEAD", BUSY[0]); 5]);
    assert_refused(Pretrained::open_with(&hub, NAME), &["HTTP 429"]);
    for method in ["HEAD", "GET"] {
        server.state().interruptions.extend(BUSY.map(|status| (method, status)));
    }
    assert_gives(&hub, NAME, "distilbert");
    assert!(server.state().interruptions.is_empty());

    server.state().interruptions.extend([("HEAD", BUSY[0]); 2]);
    assert_gives(&hub, NAME, "distilbert");
    assert_eq!(server.state().interruptions.len(), 1);
}

#[test]
fn an_expired_token_does_not_hide_a_public_model() {
    let (server, hub, _cache) = start();
    let hub = hub.token("hf_expired");
    server.state().token = Some("hf_made_up");
    assert_refused(
        Pretrained::open_with(&hub, NAME),
        &["401: Invalid credentials", "hf auth login"],
    );

    server.state().token = None;
    server.state().tokens_seen = 0;
    assert_gives(&hub, NAME, "distilbert");
    assert_eq!(server.state().tokens_seen, 1);
}

#[test]
fn a_hub_error_has_its_kind_and_its_details() {
    let (_server, hub, _cache) = start();
    let error = Pretrained::open_with(&hub, "tea/typo").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Hub);
    assert!(matches!(error.downcast_ref(), Some(HubError::NotOnHub { status: 404, .. })));
}

#[test]
fn an_unknown_architecture_is_refused_before_its_weights_are_downloaded() {
    let (server, hub, _cache) = start();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("config.json"), r#"{"model_type": "gpt2"}"#).unwrap();
    fs::write(folder.path().join("model.safetensors"), "weights").unwrap();
    server.state().family = folder.path().display().to_string().leak();
    assert_refused(Pretrained::open_with(&hub, NAME), &["`model_type`"]);
    assert_eq!(server.state().downloads, [("config.json".to_owned(), 0)]);
}

#[test]
fn a_gated_file_is_not_taken_for_a_missing_one() {
    let (server, hub, _cache) = start();
    server.state().gated = Some("model.safetensors");
    let advice = ["denies access to model.safetensors", "403", "Ask for access"];
    assert_refused(Pretrained::open_with(&hub, NAME), &advice);
}

#[test]
fn a_pinned_commit_in_the_cache_needs_no_request() -> Result<()> {
    let (server, hub, _cache) = start();
    let folder = Pretrained::open_with(&hub, "tea/tiny@c0ffee")?.folder().to_owned();
    server.state().requests = 0;
    assert_gives(&hub, "tea/tiny@c0ffee", "distilbert");
    assert_eq!(server.state().requests, 0);

    // Python may have fetched the model without its tokenizer.
    fs::remove_file(folder.join("vocab.txt"))?;
    assert_gives(&hub, "tea/tiny@c0ffee", "distilbert");
    Ok(())
}

#[test]
fn pickled_weights_are_fetched_where_there_are_no_others() -> Result<()> {
    let (server, hub, _cache) = start();
    server.state().family = "../cases/bin-model";
    for hub in [hub.clone(), hub.offline(true)] {
        let pretrained = Pretrained::open_with(&hub, NAME)?;
        assert_eq!(pretrained.load(&answerer(&pretrained)?)?.newly_initialised(), [""; 0]);
    }
    Ok(())
}

#[test]
fn a_killed_download_is_resumed_and_its_partial_file_removed() -> Result<()> {
    let (server, hub, cache) = start();
    let blobs = cache.path().join("models--tea--tiny/blobs");
    let weights = fs::read(fixture("distilbert/model.safetensors"))?;
    let left = blobs.join(format!("{:x}.other.incomplete", Sha256::digest(&weights)));
    fs::create_dir_all(&blobs).and_then(|()| fs::write(&left, &weights[..700]))?;

    assert_gives(&hub, NAME, "distilbert");
    assert_eq!((weight_downloads(&server), left.exists()), (vec![700], false));
    Ok(())
}

/// Each thread has its own folder of locks, as if the file system gave the lock to all.
#[cfg(unix)]
#[test]
fn processes_that_all_get_the_lock_still_get_the_model() -> Result<()> {
    let (server, _, shared) = start();
    server.state().fault = Some(Fault::BreaksAfter(500));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let cache = tempfile::tempdir().unwrap();
                let repository = cache.path().join("models--tea--tiny");
                std::os::unix::fs::symlink(shared.path(), repository).unwrap();
                let hub = Hub::new(cache.path()).endpoint(&server.endpoint).progress(false);
                assert_gives(&hub, NAME, "distilbert");
            });
        }
    });
    let mut blobs = fs::read_dir(shared.path().join("blobs"))?.flatten();
    assert!(blobs.all(|blob| blob.path().extension().is_none()));
    Ok(())
}

#[test]
fn names_that_would_leave_the_cache_are_refused() -> Result<()> {
    let (server, hub, cache) = start();
    for name in ["../absent", "a/b/c", "tea/tiny@../x", "tea/tiny?x", ""] {
        assert_refused(Pretrained::open_with(&hub, name), &["no name on the hub"]);
    }
    server.state().commit = "..";
    assert_refused(Pretrained::open_with(&hub, NAME), &["not a hub's"]);
    assert_eq!(fs::read_dir(cache.path())?.count(), 0);
    Ok(())
}
