//! The hub's client, against a server of the test's own.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use gradwright_models::Hub;

use crate::*;

/// The digest of `abc`, from FIPS 180-2.
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn answer(status: &str, headers: &str, length: usize, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}

fn about(commit: &str, etag: &str) -> String {
    answer("200 OK", &format!("X-Repo-Commit: {commit}\r\nETag: \"{etag}\"\r\n"), 3, "")
}

fn contents(body: &str) -> String {
    answer("200 OK", "", body.len(), body)
}

fn status(status: &str) -> String {
    answer(status, "", 0, "")
}

/// A hub that gives these answers in turn, and the method and path of each request.
fn serving<const N: usize>(
    cache: &TempDir,
    answers: [String; N],
) -> (Hub, JoinHandle<[String; N]>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hub = Hub::new(&format!("http://{}/", listener.local_addr().unwrap()), cache.path());
    let server = thread::spawn(move || {
        answers.map(|answer| {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            stream.write_all(answer.as_bytes()).unwrap();
            request[0].replace("/owner/model/resolve/", "").replace(" HTTP/1.1", "")
        })
    });
    (hub, server)
}

fn model(hub: &Hub) -> Pretrained {
    Pretrained::on_hub(hub.clone(), "owner/model").unwrap()
}

#[test]
fn files_come_once_and_from_one_commit_into_the_hubs_layout() {
    let cache = tempfile::tempdir().unwrap();
    let (first, absent) = (about("c1", ABC), status("404 Not Found"));
    let answers =
        [first.clone(), contents("abc"), about("c2", "e2"), contents("def"), absent, first];
    let (hub, server) = serving(&cache, answers);
    for _ in 0..2 {
        let files = model(&hub);
        let snapshot = cache.path().join("models--owner--model/snapshots/c1");
        assert_eq!(files.file("a").unwrap(), snapshot.join("a"));
        assert_eq!(fs::read_to_string(files.file("sub/b").unwrap()).unwrap(), "def");
        assert_eq!(files.find("c").unwrap(), None);
    }
    let requests =
        ["HEAD main/a", "GET main/a", "HEAD c1/sub/b", "GET c1/sub/b", "HEAD c1/c", "HEAD main/a"];
    assert_eq!(server.join().unwrap(), requests);
    assert_eq!(fs::read(cache.path().join("models--owner--model/refs/main")).unwrap(), b"c1");
}

#[test]
fn redirects_are_followed() {
    let cache = tempfile::tempdir().unwrap();
    let renamed = answer("307 Moved", "Location: /new\r\n", 0, "");
    let linked = format!("Location: /store\r\nX-Repo-Commit: c1\r\nX-Linked-ETag: \"{ABC}\"\r\n");
    let stored = answer("302 Found", &format!("{linked}X-Linked-Size: 3\r\n"), 0, "");
    let (hub, server) = serving(&cache, [renamed, stored.clone(), stored, contents("abc")]);
    assert_eq!(fs::read_to_string(model(&hub).file("a").unwrap()).unwrap(), "abc");
    assert_eq!(server.join().unwrap(), ["HEAD main/a", "HEAD /new", "GET /new", "GET /store"]);
}

#[test]
fn a_download_that_breaks_leaves_nothing_that_looks_whole() {
    let cache = tempfile::tempdir().unwrap();
    let folder = cache.path().join("models--owner--model");
    for (body, word) in [
        (contents("abd"), "SHA-256"),
        (contents("ab"), "2 bytes"),
        (answer("200 OK", "", 3, "a"), "cannot download"),
        (status("503 Busy"), "503"),
    ] {
        let (hub, server) = serving(&cache, [about("c1", ABC), body]);
        assert_refused(model(&hub).file("a"), &[word]);
        assert!(!folder.join("snapshots").exists() && !folder.join("blobs").join(ABC).exists());
        server.join().unwrap();
    }
    // As after a kill.
    fs::write(folder.join(format!("blobs/{ABC}.gradwright.incomplete")), "longer than it").unwrap();
    let (hub, _) = serving(&cache, [about("c1", ABC), contents("abc")]);
    assert_eq!(fs::read_to_string(model(&hub).file("a").unwrap()).unwrap(), "abc");
}

#[test]
fn the_cache_serves_offline_and_while_the_hub_fails() {
    let cache = tempfile::tempdir().unwrap();
    let busy = || status("503 Busy");
    let (mut hub, server) = serving(&cache, [about("c1", ABC), contents("abc"), busy(), busy()]);
    let (path, files) = (model(&hub).file("a").unwrap(), model(&hub));
    assert_eq!(files.file("a").unwrap(), path);
    // Only a file that the hub lacks may be done without.
    assert_refused(files.settings("b"), &["503"]);
    server.join().unwrap();

    hub.is_offline = true;
    assert_eq!(model(&hub).file("a").unwrap(), path);
    assert_refused(model(&hub).file("b"), &["HF_HUB_OFFLINE"]);
}

#[test]
fn unknown_models_and_names_that_lead_elsewhere_are_refused() {
    let cache = tempfile::tempdir().unwrap();
    let answers = [status("404 Not Found"), status("401 Who"), about("../c1", ABC)];
    let (hub, server) = serving(&cache, answers);
    for word in ["no such model", "HF_TOKEN", "no hub"] {
        assert_refused(model(&hub).config(), &[word]);
    }
    server.join().unwrap();
    for name in ["", "../folder", "a/b/c", "owner/", "owner/a?b"] {
        assert_refused(Pretrained::on_hub(hub.clone(), name), &["owner/model"]);
    }
    assert_refused(model(&hub).file("../a"), &["no name of a file"]);
}
