//! What the examples `bert` and `resnet18` read beside the weights.

#[path = "../../examples/resnet18/picture.rs"]
mod picture;
#[path = "../../examples/bert/settings.rs"]
mod settings;
#[path = "../../examples/bert/word_piece.rs"]
mod word_piece;

use std::fs;

use gradwright_models::Pretrained;
use picture::Preparation;
use settings::token_limit;
use word_piece::WordPiece;

#[test]
fn words_are_cut_into_their_longest_pieces() {
    let vocabulary = "[PAD]\n[UNK]\n[CLS]\n[SEP]\nun\n##a\n##able\ncafe\n,\n中";
    let tokenizer = WordPiece::new(vocabulary).unwrap();
    assert_eq!(tokenizer.encode("Unable,\tCAF\u{200b}É中 unknown", 99), [2, 4, 6, 8, 7, 9, 1, 3]);
    let (ids, mask) = tokenizer.encode_batch(&["cafe cafe cafe".to_owned(), String::new()], 4);
    assert_eq!(ids.to_vec::<i64>(), [2, 7, 7, 3, 2, 3, 0, 0]);
    assert_eq!(mask.to_vec::<bool>(), [true, true, true, true, true, true, false, false]);
    assert_eq!(WordPiece::new("[PAD]").err().unwrap().to_string(), "the vocabulary has no `[UNK]`");
}

#[test]
fn an_id_is_its_line_number_beside_blank_padded_and_repeated_lines() {
    let tokenizer = WordPiece::new("[PAD] \r\n[UNK]\n\n[CLS]\n[SEP]\na\nb \na\nc\n\n").unwrap();
    assert_eq!(tokenizer.encode("a b c [SEP]", 6), [3, 7, 6, 8, 1, 4]);
}

#[test]
fn a_picture_is_cropped_to_its_centre_and_normalised() {
    // Red in the middle, between green margins that the crop removes.
    let colour = |column| if (20..80).contains(&column) { [255, 0, 0] } else { [0, 255, 0] };
    let pixels: Vec<u8> = (0..40 * 100).flat_map(|pixel| colour(pixel % 100)).collect();
    let input = Preparation::default().input(&pixels, 40, 100);
    assert_eq!(input.shape(), [3, 224, 224]);
    let red = [(1.0 - 0.485) / 0.229, -0.456 / 0.224, -0.406 / 0.225];
    for (plane, expected) in input.to_vec::<f64>().chunks(224 * 224).zip(red) {
        assert!(plane.iter().all(|value| (value - expected).abs() < 1e-5));
    }
}

fn folder_of(files: &[(&str, &str)]) -> (tempfile::TempDir, Pretrained) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("1_Pooling")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let model = Pretrained::open(folder.path()).unwrap();
    (folder, model)
}

const POOLED: (&str, &str) =
    ("modules.json", r#"[{"type": "sentence_transformers.models.Pooling"}]"#);

#[test]
fn a_text_is_cut_where_sentence_transformers_cuts_it() {
    let limit = |files: &[_]| {
        let (_folder, model) = folder_of(files);
        token_limit(&model, 512).unwrap()
    };
    let tokenizer =
        ("tokenizer_config.json", r#"{"model_max_length": 128, "strip_accents": null}"#);
    let sentence = ("sentence_bert_config.json", r#"{"max_seq_length": 256}"#);
    let mean = r#"{"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true}"#;
    assert_eq!(limit(&[]), 512);
    assert_eq!(limit(&[tokenizer]), 128);
    assert_eq!(limit(&[tokenizer, sentence, POOLED, ("1_Pooling/config.json", mean)]), 256);
}

#[test]
fn settings_that_are_not_implemented_are_refused() {
    for (file, cause) in [
        (("tokenizer_config.json", r#"{"do_lower_case": false}"#), "do_lower_case"),
        (("1_Pooling/config.json", r#"{"pooling_mode_cls_token": true}"#), "cls_token"),
        (("modules.json", r#"[{"type": "sentence_transformers.models.Dense"}]"#), "Dense"),
        (("config.json", r#"{"architecture": "resnet18d"}"#), "resnet18d"),
        (("config.json", r#"{"pretrained_cfg": {"input_size": [3, 160, 160]}}"#), "160"),
        (("config.json", r#"{"pretrained_cfg": {"interpolation": "lanczos"}}"#), "lanczos"),
    ] {
        let (_folder, model) = folder_of(&[POOLED, file]);
        let refusal = token_limit(&model, 512).and_then(|_| Preparation::read(&model));
        assert!(refusal.unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn a_picture_is_prepared_as_its_model_says() {
    let config = r#"{"pretrained_cfg": {"crop_pct": 0.875, "interpolation": "bilinear",
        "mean": [0.5, 0.5, 0.5], "std": [0.25, 0.25, 0.25]}}"#;
    let (_folder, model) = folder_of(&[("config.json", config)]);
    // Two pixels a side, black and then white. Spread over 256, their centres are at 64 and 192,
    // with a straight line between, and the crop starts at 16.
    let pixels = [[0; 3], [255; 3], [0; 3], [255; 3]].concat();
    let input = Preparation::read(&model).unwrap().input(&pixels, 2, 2).to_vec::<f64>();
    for (at, value) in input[..224].iter().enumerate() {
        let level = ((at as f64 + 16.5 - 64.0) / 128.0).clamp(0.0, 1.0);
        assert!((value - (level - 0.5) / 0.25).abs() < 1e-5, "{at}: {value}");
    }
}
