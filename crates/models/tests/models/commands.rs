//! The examples `finetune` and `generate`, on tiny models.

#[path = "../../examples/finetune/main.rs"]
#[expect(dead_code, reason = "its `main`")]
mod finetune;
#[path = "../../examples/generate.rs"]
#[expect(dead_code, reason = "its `main`")]
mod generate;

use std::sync::Mutex;

use clap::Parser;
use gradwright_examples::data::Failure;
use gradwright_models::{IGNORED, Tokenizer, adapter};
use serde_json::json;

use crate::*;

/// A folder with `data.jsonl`, in which runs make their own.
struct Desk {
    folder: TempDir,
    model: PathBuf,
}

impl Desk {
    fn new(model: &str, lines: impl IntoIterator<Item = Value>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let text: String = lines.into_iter().map(|line| format!("{line}\n")).collect();
        fs::write(folder.path().join("data.jsonl"), text).unwrap();
        Self { folder, model: fixture(model) }
    }

    /// Ten rows of unequal lengths, which count up.
    fn counting(model: &str) -> Self {
        Self::new(
            model,
            (0..10).map(|row| json!({ "input_ids": Vec::from_iter(row..2 * row + 4) })),
        )
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// What a run prints. It measures the held-out loss on its own data.
    fn try_run(&self, out: &str, flags: &str) -> Result<String, Failure> {
        let (data, printed) = (self.path("data.jsonl"), Mutex::new(String::new()));
        let paths = [
            ("--model", &self.model),
            ("--data", &data),
            ("--eval", &data),
            ("--out", &self.path(out)),
        ];
        let paths = paths.iter().map(|(flag, path)| format!("{flag}={}", path.display()));
        let words =
            ["finetune", "--json", "--threads=1"].into_iter().chain(flags.split_whitespace());
        let options = finetune::Options::try_parse_from(words.map(String::from).chain(paths))?;
        finetune::finetune(&options, &|line| *printed.lock().unwrap() += &format!("{line}\n"))?;
        Ok(printed.into_inner().unwrap())
    }

    fn run(&self, out: &str, flags: &str) -> Value {
        last_line(&self.try_run(out, flags).unwrap())
    }
}

fn last_line(printed: &str) -> Value {
    serde_json::from_str(printed.lines().last().unwrap()).unwrap()
}

#[track_caller]
fn assert_near(got: &Value, expected: f64, tolerance: f64) {
    assert!((got.as_f64().unwrap() / expected - 1.0).abs() < tolerance, "{got} is not {expected}");
}

fn try_generate(arguments: &[&str]) -> Result<String, Failure> {
    let (model, mut out) = (fixture("llama"), Vec::new());
    let start = ["generate", "--json", "--model", model.to_str().unwrap()];
    generate::generate(&Parser::try_parse_from(start.iter().chain(arguments))?, &mut out)?;
    Ok(String::from_utf8(out)?)
}

#[test]
fn the_first_loss_and_gradient_norm_are_those_of_transformers_however_the_batch_is_split() {
    for model in ["llama", "gpt2"] {
        let case = tensors(fixture(model).join("expected.safetensors"));
        let lines = [(0, 10), (1, 7)].map(|(row, length)| {
            let [ids, next] =
                ["tokens", "targets"].map(|name| case[name].select(0, row).to_vec::<i64>());
            let labels = [&[IGNORED], &next[..length - 1]].concat();
            json!({ "input_ids": ids[..length], "labels": labels })
        });
        let gradients = tensors(fixture(model).join("gradients"));
        let grad_norm = gradients.values().map(|grad| norm(grad).powi(2)).sum::<f64>().sqrt();
        let desk = Desk::new(model, lines);
        for flags in [
            "",
            "--accumulate 2 --recompute",
            "--workers 3",
            "--epsilon 8 --workers 2",
            "--device simulated",
            "--workers 3 --shard-parameters --accumulate 2 --device simulated",
        ] {
            let line = desk.run("out", &format!("--lora 0 --dropout 0 --steps 1 {flags}"));
            assert_near(&line["first_loss"], case["loss"].item(), TOLERANCE);
            assert_near(&line["first_eval_loss"], case["loss"].item(), TOLERANCE);
            assert_near(&line["first_grad_norm"], grad_norm, TOLERANCE);
            assert!(line["tokens_per_second"].as_f64().unwrap() > 0.0);
        }
    }
}

#[test]
fn what_is_written_has_the_loss_that_training_reached() {
    let desk = Desk::counting("gpt2");
    let data = gradwright_models::Dataset::read(desk.path("data.jsonl"), &open(&desk.model), 99);
    let all = data.unwrap().batch(&Vec::from_iter(0..10));
    let loss = |model: &LanguageModel| model.loss(&all.tokens, &all.targets).item::<f64>();

    let line = desk.run("whole", "--lora 0 --steps 10 --lr 0.02");
    assert!(line["eval_loss"].as_f64() < line["first_eval_loss"].as_f64());
    assert_near(&line["eval_loss"], loss(&language_model(desk.path("whole"))), TOLERANCE);

    let line = desk.run("lora", "--steps 10 --lr 0.02 --merge");
    assert!(line["eval_loss"].as_f64() < line["first_eval_loss"].as_f64());
    let mut model = language_model(&desk.model);
    adapter::load(&mut model, &open(desk.path("lora"))).unwrap();
    assert_near(&line["eval_loss"], loss(&model), TOLERANCE);
    assert_near(&line["eval_loss"], loss(&language_model(desk.path("lora/merged"))), TOLERANCE);
    let saved = Checkpoint::read(desk.path("lora/checkpoint.safetensors")).unwrap();
    assert!(saved.section("model").unwrap().iter().all(|(name, _)| name.contains(".lora_")));

    for flags in ["--frozen-dtype bf16 --recompute", "--precision bf16"] {
        let rounded = desk.run("half", &format!("--steps 10 --lr 0.02 {flags}"));
        assert_near(&rounded["eval_loss"], line["eval_loss"].as_f64().unwrap(), 0.02);
    }
}

#[test]
fn a_resumed_run_ends_with_the_same_bytes() {
    let desk = Desk::counting("gpt2");
    for (flags, result) in [
        ("--lora-dropout 0.1 --recompute", adapter::FILES[1]),
        ("--lora 2 --workers 2 --accumulate 2", adapter::FILES[1]),
        ("--lora 0", "model.safetensors"),
        ("--workers 3 --shard-parameters", adapter::FILES[1]),
        ("--lora 0 --workers 2 --shard-parameters", "model.safetensors"),
    ] {
        let flags = format!("--batch 4 {flags}");
        let straight = desk.run("straight", &format!("{flags} --lr 0.01 --steps 5"));
        desk.run("resumed", &format!("{flags} --lr 0.01 --steps 2"));
        let resumed = desk.run("resumed", &format!("{flags} --steps 5 --resume"));
        for name in [result, "checkpoint.safetensors"] {
            let [a, b] =
                ["straight", "resumed"].map(|out| fs::read(desk.path(out).join(name)).unwrap());
            assert!(a == b, "{name} differs with {flags}");
        }
        assert_eq!(straight["first_loss"], resumed["first_loss"]);
    }
    assert!(desk.path("straight/earlier-2").join(adapter::FILES[1]).exists());
}

#[test]
fn a_sharded_run_learns_the_same_and_resumes_on_one_worker() {
    let desk = Desk::counting("llama");
    for (lora, result) in [(0, "model.safetensors"), (2, adapter::FILES[1])] {
        let flags = format!("--lora {lora} --batch 4 --lr 0.001");
        let whole = desk.run("whole", &format!("{flags} --steps 4"));
        desk.run("sharded", &format!("{flags} --steps 3 --workers 3 --shard-parameters"));
        assert!(desk.path("sharded").join(result).exists());
        let resumed = desk.run("sharded", &format!("{flags} --steps 4 --resume"));
        assert_near(&resumed["eval_loss"], whole["eval_loss"].as_f64().unwrap(), TOLERANCE);
    }
}

#[test]
fn another_run_is_not_resumed() {
    let mut desk = Desk::counting("llama");
    desk.run("out", "--steps 1");
    for (flags, words) in [
        ("--lora 4", "`--lora 8`"),
        ("--epsilon 3", "`no --epsilon`"),
        ("--max-tokens 5", "other tokens"),
    ] {
        assert_refused(desk.try_run("out", &format!("--resume {flags}")), &[words]);
    }
    desk.model = fixture("llama/gradients");
    assert_refused(desk.try_run("out", "--resume"), &["same base model"]);
}

#[test]
fn a_private_run_spends_its_epsilon_over_all_its_steps() {
    let desk = Desk::counting("llama");
    // A batch of one on average is often empty.
    let flags = "--batch 1 --workers 2 --accumulate 2";
    let spent = |line: Value| line["epsilon"].as_f64().unwrap();
    assert!(
        (2.99..=3.0).contains(&spent(desk.run("out", &format!("{flags} --steps 12 --epsilon 3"))))
    );
    let more = format!("{flags} --steps 14 --resume");
    assert_refused(desk.try_run("out", &format!("{more} --epsilon 2")), &["epsilon"]);
    assert!((3.99..=4.0).contains(&spent(desk.run("out", &format!("{more} --epsilon 4")))));
}

#[test]
fn bad_input_stops_a_run_before_it_trains() {
    let desk = Desk::counting("llama");
    assert!(
        desk.try_run("cut", "--max-tokens 11 --steps 0")
            .unwrap()
            .contains("cut 2 lines to 11 tokens, which lost 3")
    );
    assert_refused(desk.try_run("out", "--lora-targets q_proj,proj"), &["`proj`"]);
    assert_refused(desk.try_run("out", "--lora 0 --merge"), &["--merge"]);
    assert_refused(desk.try_run("out", "--lora 0 --lr 1e30 --steps 9"), &["--lr"]);
    fs::write(desk.path("config.json"), "someone's").unwrap();
    assert_refused(desk.try_run("", ""), &["config.json would be overwritten"]);
    let bad = Desk::new("llama", [json!({ "text": "fine" }), json!({ "txet": "typo" })]);
    assert_refused(bad.try_run("out", ""), &["line 2"]);
    assert!(!bad.path("out").exists());
}

#[test]
fn generate_streams_the_text_of_its_ids() {
    let (model, text) = (language_model(fixture("llama")), read_json(fixture("llama/text.json")));
    let (prompt, ids) = (text["texts"][0].as_str().unwrap(), text["ids"][0].clone());
    let mut all: Vec<i64> = serde_json::from_value(ids).unwrap();
    for _ in 0..5 {
        let logits = model.logits(&Tensor::from_vec(all.clone(), [1, all.len()]));
        all.push(logits.select(1, -1).argmax(1).item());
    }
    let printed = try_generate(&["--prompt", prompt, "--tokens=5", "--greedy"]).unwrap();
    let (line, new) = (last_line(&printed), &all[all.len() - 5..]);
    assert_eq!(line["ids"], json!(new));
    let decoded = Tokenizer::load(&open(fixture("llama"))).unwrap().decode(new).unwrap();
    assert_eq!(line["text"], decoded);
    assert!(printed.starts_with(&format!("{decoded}\n")), "{printed:?}");

    let sampled = |flags: &[&str]| {
        last_line(&try_generate(&[&["--prompt=Hi", "--tokens=9"], flags].concat()).unwrap())["ids"]
            .take()
    };
    assert_eq!(sampled(&[]), sampled(&["--seed=0"]));
    let adapter = format!("--adapter={}", fixture("llama/adapter").display());
    for flag in ["--seed=1", "--chat", "--top-k=2", "--top-p=0.1", "--temperature=0.1", &adapter] {
        assert_ne!(sampled(&[]), sampled(&[flag]), "{flag}");
    }
    assert_refused(try_generate(&["--prompt", &"7".repeat(99)]), &["96 positions"]);
}

#[test]
#[ignore = "needs a card, or the emulator"]
fn finetune_on_cuda_is_as_on_the_host() {
    let desk = Desk::counting("llama");
    let flags = "--steps 2 --batch 2 --lr 0.01";
    let (host, card) =
        (desk.run("host", flags), desk.run("card", &format!("{flags} --device cuda")));
    for key in ["first_loss", "first_grad_norm", "last_loss", "eval_loss"] {
        assert_near(&card[key], host[key].as_f64().unwrap(), TOLERANCE);
    }
    let (case, files) = (tensors(fixture("llama/expected.safetensors")), open(&desk.model));
    let (prompt, greedy) = (case["tokens"].select(0, 0).to_vec(), case["greedy"].to_vec::<i64>());
    let ids = with_device("cuda".parse::<Device>().unwrap().open().unwrap(), || {
        let model = LanguageModel::load(&files).unwrap();
        Vec::from_iter(model.generate(&prompt, 4, &gradwright_models::Sampling::greedy()))
    });
    assert_eq!(ids, greedy[..4]);
}
