//! Tokenizers, chat templates and sampling.

use gradwright_models::{Message, Sampling, Tokenizer};
use serde_json::{from_value, json};

use crate::*;

fn messages(list: &Value) -> Vec<Message> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let each = list.as_array().unwrap().iter();
    each.map(|turn| Message::new(&text(&turn["role"]), &text(&turn["content"]))).collect()
}

pub fn check_tokenizer(case: &Path, files: &Pretrained) {
    let (tokenizer, expected) =
        (Tokenizer::load(files).unwrap(), read_json(case.join("text.json")));
    for (at, text) in
        from_value::<Vec<String>>(expected["texts"].clone()).unwrap().iter().enumerate()
    {
        let ids = tokenizer.encode(text).unwrap();
        assert_eq!(json!(ids), expected["ids"][at]);
        assert_eq!(&tokenizer.decode(&ids).unwrap(), text);
        let mut stream = tokenizer.stream(&[]).unwrap();
        assert_eq!(&ids.iter().map(|&id| stream.push(id).unwrap()).collect::<String>(), text);
    }
    let Some(turns) = expected.get("messages").map(messages) else { return };
    assert_eq!(json!(tokenizer.encode_prompt(&turns[1..4]).unwrap()), expected["prompt"]);
    let (ids, is_written) = tokenizer.encode_conversation(&turns).unwrap();
    assert_eq!(json!(ids), expected["conversation"]);
    if !expected["assistant"].is_null() {
        assert_eq!(
            json!(Vec::from_iter(is_written.into_iter().map(u8::from))),
            expected["assistant"]
        );
    }
}

#[test]
fn text_and_conversations_have_the_ids_of_transformers() {
    check_tokenizer(&fixture("llama"), &open(fixture("llama")));
}

#[test]
fn a_template_in_the_config_serves_and_its_failures_are_told() {
    let with_template = |template: Value| {
        let folder =
            copy_of("llama", "tokenizer_config.json", &json!({ "chat_template": template }));
        fs::remove_file(folder.path().join("chat_template.jinja")).unwrap();
        Tokenizer::load(&open(&folder)).unwrap()
    };
    let turns =
        [Message::new("user", "Q"), Message::new("assistant", "yes"), Message::new("user", "R")];
    let plain = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}\
                 {% if add_generation_prompt %}assistant:{% endif %}";
    let tokenizer = with_template(json!([{ "name": "default", "template": plain }]));
    let (ids, is_written) = tokenizer.encode_conversation(&turns).unwrap();
    let written: Vec<_> =
        ids.iter().zip(is_written).filter(|(_, is)| *is).map(|(&id, _)| id).collect();
    assert_eq!(tokenizer.decode(&written).unwrap(), "yes;");

    for (template, word) in [
        (json!(null), "no chat template"),
        (json!("{% if"), "syntax error"),
        (json!("{{ raise_exception('roles must alternate') }}"), "roles must alternate"),
        (json!("{{ messages[-1].content }}"), "message 2"),
    ] {
        let tokenizer = with_template(template);
        assert_refused(tokenizer.encode_conversation(&turns), &[word]);
        assert_eq!(tokenizer.encode("Q").unwrap().len(), 2);
    }
}

#[test]
fn the_filters_of_sampling_are_those_of_transformers() {
    let expected = tensors(fixture("operations.safetensors"));
    for (name, top_k, top_p, min_p) in
        [("top_k", 7, 1.0, 0.0), ("top_p", 20, 0.8, 0.0), ("min_p", 0, 1.0, 0.2)]
    {
        let mut sampling = Sampling::greedy();
        (sampling.repetition_penalty, sampling.temperature) = (1.3, 1.5);
        (sampling.top_k, sampling.top_p, sampling.min_p) = (top_k, top_p, min_p);
        let mut shares = vec![0.0; 40];
        for (token, share) in
            sampling.candidates(&expected["logits"], &expected["earlier"].to_vec())
        {
            shares[token as usize] = share as f32;
        }
        assert_close(&Tensor::from_vec(shares, [1, 40]), &expected[name]);
    }
}

#[test]
fn tokens_are_drawn_in_proportion() {
    const DRAWS: usize = 600;
    let (model, mut sampling) = (language_model(fixture("qwen3")), Sampling::greedy());
    (sampling.temperature, sampling.top_k) = (0.3, 3);
    gradwright::seed(0);
    let drawn: Vec<_> = (0..DRAWS).flat_map(|_| model.generate(&[7], 1, &sampling)).collect();
    let logits = model.logits(&Tensor::from_vec(vec![7i64], [1, 1])).flatten(0);
    let (likeliest, tokens) = logits.topk(3, 0);
    let shares = (likeliest / 0.3).softmax(0).to_vec::<f64>();
    for (token, share) in tokens.to_vec::<i64>().into_iter().zip(shares) {
        let found = drawn.iter().filter(|&&id| id == token).count() as f64 / DRAWS as f64;
        let deviation = (share * (1.0 - share) / DRAWS as f64).sqrt();
        assert!((found - share).abs() < 4.0 * deviation, "{found} is not near {share}");
    }
}

#[test]
fn generation_ends_at_an_end_token_or_the_last_position() {
    let (files, case) = (open(fixture("gpt2")), tensors(fixture("gpt2/expected.safetensors")));
    let (model, prompt) =
        (LanguageModel::load(&files).unwrap(), case["tokens"].select(0, 0).to_vec());
    assert_eq!(Sampling::read(&files).unwrap().end_tokens, [2]);
    let mut sampling = Sampling::greedy();
    assert_eq!(model.generate(&prompt, usize::MAX, &sampling).count(), 48 - prompt.len());
    sampling.end_tokens = vec![case["greedy"].select(0, 0).item()];
    assert_eq!(Vec::from_iter(model.generate(&prompt, 9, &sampling)), sampling.end_tokens);
}
