//! Data in JSON Lines.

use gradwright_models::{Dataset, Error, IGNORED};
use serde_json::json;

use crate::*;

fn read_for(model: &str, bytes: impl AsRef<[u8]>, max_tokens: usize) -> Result<Dataset, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Dataset::read(&file, &open(fixture(model)), max_tokens)
}

#[test]
fn each_kind_of_line_has_the_ids_and_labels_of_transformers() {
    let expected = read_json(fixture("llama/text.json"));
    let (text, chat) = (
        json!({ "text": expected["texts"][0], "id": 1 }),
        json!({ "messages": expected["messages"] }),
    );
    let data = read_for("llama", format!("{text}\n{chat}\n"), usize::MAX).unwrap();
    let examples: Vec<_> = data.examples().collect();
    assert_eq!(json!(examples[0]), json!([expected["ids"][0], expected["ids"][0]]));
    assert_eq!(json!(examples[1].0), expected["conversation"]);
    for (at, (&id, &label)) in examples[1].0.iter().zip(examples[1].1).enumerate() {
        assert_eq!(label, if expected["assistant"][at] == 1 { id } else { IGNORED });
    }
}

#[test]
fn a_batch_is_shifted_and_padded_and_ids_need_no_tokenizer() {
    let lines =
        "{\"input_ids\": [7, 8]}\n{\"input_ids\": [1, 2, 3, 4], \"labels\": [1, -100, 3, 4]}";
    let batch = read_for("qwen2", lines, 9).unwrap().batch(&[1, 0]);
    assert_eq!(batch.tokens.to_vec::<i64>(), [1, 2, 3, 7, 0, 0]);
    assert_eq!(batch.targets.to_vec::<i64>(), [IGNORED, 3, 4, 8, IGNORED, IGNORED]);
    assert_eq!((batch.tokens.shape(), batch.counted, batch.unpadded), (&[2, 3][..], 3, 4));
    assert_refused(read_for("qwen2", r#"{"text": "a b"}"#, 9), &["line 1", "tokenizer.json"]);
}

#[test]
fn what_is_cut_is_counted() {
    let late = json!({ "input_ids": [1, 2, 3, 4], "labels": [-100, -100, -100, 4] });
    let (long, fitting) = (json!({ "input_ids": vec![9; 50] }), json!({ "input_ids": [1, 2, 3] }));
    let counts = |max_tokens| {
        let data = read_for("gpt2", format!("{late}\n{long}\n{fitting}"), max_tokens).unwrap();
        [data.len(), data.cut().lines, data.cut().tokens, data.cut().emptied]
    };
    assert_eq!(counts(3), [2, 2, 48, 1]);
    assert_eq!(counts(1000), [3, 1, 2, 0], "the model has 48 positions");
    assert_refused(read_for("gpt2", late.to_string(), 3), &["first 3 tokens"]);
}

#[test]
fn a_file_reads_the_same_as_editors_save_it() {
    let plain = "{\"text\": \"café 世界\"}\n{\"text\": \"a\u{2028}b\"}\n";
    let ids =
        |bytes: &[u8]| json!(Vec::from_iter(read_for("llama", bytes, 99).unwrap().examples()));
    let wide = |text: String| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(),
        plain.replace('\n', "\r").into_bytes(),
        plain.replace('\n', " \n\n\u{feff}").into_bytes(),
        plain.trim_end().into(),
        wide(format!("\u{feff}{plain}")),
    ] {
        assert_eq!(ids(&bytes), ids(plain.as_bytes()));
    }
    assert_refused(read_for("llama", b"\n{\"text\": \"caf\xe9\"}", 99), &["line 2", "UTF-8"]);
    assert_refused(read_for("llama", wide("{}".into()), 99), &["line 1", "UTF-8"]);
    assert_refused(read_for("llama", " \n", 99), &["no examples"]);
}

#[test]
fn a_bad_line_is_refused_with_its_number() {
    let chat = |turn: Value| {
        json!({ "messages": [{ "role": "user", "content": "Hi" }, turn] }).to_string()
    };
    for (line, word) in [
        (r#"{"text": "cut"#.to_owned(), "column"),
        (r#"[{"text": "in a list"}]"#.into(), "one JSON object"),
        (r#"{"prompt": "a"}"#.into(), "prompt"),
        (r#"{"text": 5}"#.into(), "not text"),
        (r#"{"text": ""}"#.into(), "nothing to learn"),
        (r#"{"text": "a", "input_ids": [1, 2]}"#.into(), "keep one"),
        (r#"{"input_ids": [1, 300]}"#.into(), "300 tokens"),
        (r#"{"input_ids": [1, -100]}"#.into(), "-100 is none"),
        (r#"{"input_ids": [1, 2.5]}"#.into(), "2.5"),
        (r#"{"input_ids": [1, 2], "labels": [1]}"#.into(), "1 `labels`"),
        (r#"{"input_ids": [1, 2], "labels": [1, 999]}"#.into(), "999"),
        (r#"{"input_ids": [1, 2], "attention_mask": [1, 0]}"#.into(), "attention_mask"),
        (r#"{"messages": "Hi"}"#.into(), "not a list"),
        (r#"{"messages": [{"role": "assistant", "content": "Hi"}]}"#.into(), "speaks first"),
        (chat(json!({ "role": "user", "content": "Hello?" })), "`assistant`"),
        (chat(json!({ "role": "Assistant", "content": "Yes" })), "\"Assistant\""),
        (chat(json!({ "from": "gpt", "value": "Yes" })), "message 2 needs"),
        (chat(json!({ "role": "assistant", "content": "", "tool_calls": [{}] })), "tool_calls"),
    ] {
        let lines = format!("{{\"text\": \"fine\"}}\n\n{line}\n");
        assert_refused(read_for("llama", lines, 99), &["line 3:", word]);
    }
}
