//! The hub client against a server of the test's own, the tokenizer, and picture preparation.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::thread::{self, JoinHandle};

use gradwright_pretrained::hub::{Hub, HubError};
use gradwright_pretrained::picture::imagenet_input;
use gradwright_pretrained::word_piece::WordPiece;

/// The digest of `abc`, from FIPS 180-2.
const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// A hub that gives these `(status, length, body)` answers in turn, and the requests that it got.
fn serving(
    cache: &Path,
    answers: &'static [(&str, usize, &str)],
) -> (Hub, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}/", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let answer = |(status, length, body): &(&str, usize, &str)| {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let head =
                format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}");
            write!(stream, "{head}\r\n\r\n{body}").unwrap();
            request[0].clone()
        };
        answers.iter().map(answer).collect()
    });
    (Hub { endpoint, cache: cache.to_owned() }, server)
}

#[test]
fn a_file_is_downloaded_once_and_again_if_the_cached_one_is_damaged() {
    let cache = tempfile::tempdir().unwrap();
    let (hub, server) = serving(cache.path(), &[("200 OK", 3, "abc"), ("200 OK", 3, "abc")]);
    let path = hub.file("owner/model", "weights", Some(ABC)).unwrap();
    assert_eq!(hub.file("owner/model", "weights", Some(ABC)).unwrap(), path);
    fs::write(&path, "abd").unwrap();
    hub.file("owner/model", "weights", Some(ABC)).unwrap();
    assert_eq!(fs::read_to_string(path).unwrap(), "abc");
    assert_eq!(server.join().unwrap(), ["GET /owner/model/resolve/main/weights HTTP/1.1"; 2]);
}

#[test]
fn a_wrong_cut_or_missing_download_leaves_nothing_in_the_cache() {
    let cache = tempfile::tempdir().unwrap();
    let answers = &[("200 OK", 3, "abd"), ("200 OK", 9, "abc"), ("404 Not Found", 0, "")];
    let (hub, server) = serving(cache.path(), answers);
    let error = |sha256| hub.file("owner/model", "weights", sha256).unwrap_err();
    assert!(matches!(error(Some(ABC)), HubError::Digest { .. }));
    assert!(matches!(error(None), HubError::Download(..)));
    assert!(error(None).to_string().contains("404"));
    assert_eq!(fs::read_dir(cache.path().join("owner/model")).unwrap().count(), 0);
    server.join().unwrap();
}

#[test]
fn a_folder_is_read_in_place_and_other_names_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (hub, _) = serving(folder.path(), &[]);
    let (model, weights) = (folder.path().to_str().unwrap(), folder.path().join("weights"));
    assert!(matches!(hub.file(model, "weights", None), Err(HubError::File(..))));
    fs::write(&weights, "abc").unwrap();
    assert_eq!(hub.file(model, "weights", Some(ABC)).unwrap(), weights);
    for name in ["model", "../no-such-folder", "a/b/c", "owner/", "owner/a?b"] {
        assert!(matches!(hub.file(name, "weights", None), Err(HubError::Name(_))), "{name}");
    }
}

#[test]
fn words_are_cut_into_their_longest_pieces() {
    let vocabulary = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nun\n##a\n##able\ncafe\n,\n中";
    let tokenizer = WordPiece::new(vocabulary).unwrap();
    assert_eq!(tokenizer.encode("Unable,\tCAF\u{200b}É中 unknown", 99), [2, 4, 6, 8, 7, 9, 1, 3]);
    let (ids, mask) = tokenizer.encode_batch(&["cafe cafe cafe".to_owned(), String::new()], 4);
    assert_eq!(ids.to_vec::<i64>(), [2, 7, 7, 3, 2, 3, 0, 0]);
    assert_eq!(mask.to_vec::<bool>(), [true, true, true, true, true, true, false, false]);
    assert_eq!(WordPiece::new("[PAD]").unwrap_err().to_string(), "the vocabulary has no `[UNK]`");
}

#[test]
fn a_picture_is_cropped_to_its_centre_and_normalised() {
    // Red in the middle, between green margins that the crop removes.
    let colour = |column| if (20..80).contains(&column) { [255, 0, 0] } else { [0, 255, 0] };
    let pixels: Vec<u8> = (0..40 * 100).flat_map(|pixel| colour(pixel % 100)).collect();
    let input = imagenet_input(&pixels, 40, 100);
    assert_eq!(input.shape(), [3, 224, 224]);
    let red = [(1.0 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225];
    for (plane, expected) in input.to_vec::<f64>().chunks(224 * 224).zip(red) {
        assert!(plane.iter().all(|value| (value - expected).abs() < 1e-5));
    }
}
