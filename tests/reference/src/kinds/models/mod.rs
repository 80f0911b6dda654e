//! The `models` family, and the pretrained checkpoints.

mod in_pieces;
mod networks;
mod one_loss;
mod per_sample;
mod pretrained;
mod several_losses;

use crate::case::Case;
use crate::results::Results;

pub fn run(case: &Case) -> Option<Results> {
    let compute = match case.kind.as_str() {
        "diamond" => one_loss::diamond,
        "moe" => one_loss::mixture_of_experts,
        "tied_lm" => one_loss::tied_language_model,
        "residual_cnn" => one_loss::residual_cnn,
        "bert_layer" => one_loss::bert_layer,
        "lstm_unrolled" => one_loss::unrolled_lstm,
        "multi_task" => several_losses::multi_task,
        "loss_routing" => several_losses::routing,
        "per_sample_mlp" => per_sample::mlp,
        "per_sample_cnn" => per_sample::cnn,
        "per_sample_transformer" => per_sample::transformer,
        "accumulation" => in_pieces::accumulation,
        "contrastive" => in_pieces::contrastive,
        "resnet18" => pretrained::resnet18,
        "minilm" => pretrained::minilm,
        _ => return None,
    };
    Some(compute(case))
}
