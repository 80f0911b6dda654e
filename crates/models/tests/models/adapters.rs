//! Adapters in PEFT's format. `families.rs` compares their numbers with peft's.

use gradwright::nn::merge_lora;
use gradwright_models::adapter;
use serde_json::json;

use crate::*;

fn adapted(name: &str, folder: impl AsRef<Path>) -> LanguageModel {
    let mut model = language_model(fixture(name));
    adapter::load(&mut model, &open(folder)).unwrap();
    model
}

fn output(model: &LanguageModel, case: &BTreeMap<String, Tensor>) -> Tensor {
    model.logits(&case["tokens"]).select(0, 0).narrow(0, 7, 3)
}

#[test]
fn an_adapter_of_peft_is_written_as_it_was_and_merges() {
    for name in ["llama", "gpt2"] {
        let (theirs, ours) = (fixture(name).join("adapter"), tempfile::tempdir().unwrap());
        let mut model = adapted(name, &theirs);
        assert_refused(model.save(&open(fixture(name)), &ours), &["merge_lora"]);
        adapter::save(&model, name, &ours).unwrap();

        let folders = [ours.path(), &theirs];
        let [written, expected] = folders.map(|folder| tensors(folder.join(adapter::FILES[1])));
        assert!(written.keys().eq(expected.keys()));
        assert!(written.iter().all(|(name, tensor)| error(tensor, &expected[name]) == 0.0));
        let [written, expected] = folders.map(|folder| read_json(folder.join(adapter::FILES[0])));
        for key in ["peft_type", "task_type", "r", "fan_in_fan_out", "bias"] {
            assert_eq!(written[key], expected[key], "{key}");
        }

        let case = tensors(theirs.join("expected.safetensors"));
        assert_close(&output(&adapted(name, &ours), &case), &case["output"]);
        merge_lora(&mut model);
        assert_eq!(model.param_count(), language_model(fixture(name)).param_count());
        assert_close(&output(&model, &case), &case["output"]);
    }
}

#[test]
fn targets_are_whole_names_unless_their_ends_say_the_same() {
    for (target, written) in [("q_proj", "q_proj"), ("1.mlp.up_proj", "model.layers.1.mlp.up_proj")]
    {
        let (mut model, folder) = (language_model(fixture("llama")), tempfile::tempdir().unwrap());
        LoraConfig::new(2).targets([target]).attach(&mut model);
        adapter::save(&model, "base", &folder).unwrap();
        let config = read_json(folder.path().join(adapter::FILES[0]));
        assert_eq!(
            (&config["target_modules"], &config["lora_alpha"]),
            (&json!([written]), &json!(4))
        );
    }
}

#[test]
fn what_an_adapter_would_lose_is_not_saved() {
    let (mut model, folder) = (language_model(fixture("llama")), tempfile::tempdir().unwrap());
    assert_refused(adapter::save(&model, "base", &folder), &["no adapters"]);
    LoraConfig::new(2).attach(&mut model);
    model.param_mut("model.norm.weight").unfreeze();
    assert_refused(adapter::save(&model, "base", &folder), &["model.norm.weight"]);
}

#[test]
fn variants_and_adapters_of_other_models_are_refused() {
    let mut model = language_model(fixture("llama"));
    for (key, value) in [
        ("use_dora", json!(true)),
        ("peft_type", json!("IA3")),
        ("bias", json!("all")),
        ("modules_to_save", json!(["lm_head"])),
        ("init_lora_weights", json!("pissa")),
        ("alpha_pattern", json!({ "^.*proj": 2 })),
        ("a_future_variant", json!(3)),
    ] {
        let folder = copy_of("llama/adapter", adapter::FILES[0], &json!({ key: value }));
        assert_refused(adapter::load(&mut model, &open(&folder)), &[key]);
    }
    assert_refused(adapter::load(&mut model, &open(fixture("gpt2/adapter"))), &["transformer.h.0"]);
    assert!(!model.head().is_frozen());
    let files = open(fixture("llama/adapter"));
    assert_refused(
        adapter::load(&mut language_model(fixture("qwen2")), &files),
        &["another model"],
    );
    assert_refused(
        adapter::load(&mut adapted("llama", fixture("llama/adapter")), &files),
        &["already"],
    );
}

#[test]
#[ignore = "writes what `hub_models.py loads` compares, for the folder in GRADWRIGHT_WRITTEN"]
fn logits_for_transformers() {
    let folder = PathBuf::from(std::env::var("GRADWRIGHT_WRITTEN").expect("it names a folder"));
    let settings = open(&folder).settings(adapter::FILES[0]).unwrap();
    let base = settings.json["base_model_name_or_path"].as_str();
    let mut model = language_model(base.map_or(&*folder, Path::new));
    let tokens = Tensor::randint(model.head().size(0), [2, 12]);
    if base.is_some() {
        let before = model.logits(&tokens);
        adapter::load(&mut model, &open(&folder)).unwrap();
        assert!(error(&model.logits(&tokens), &before) > 10.0 * TOLERANCE, "it has learnt nothing");
    }
    let both = [("logits".into(), model.logits(&tokens)), ("tokens".into(), tokens)];
    gradwright::io::write_tensors(&both, folder.join("logits.safetensors")).unwrap();
}
