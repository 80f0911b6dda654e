//! Published architectures, with the parameter names of their checkpoints.

mod bert;
mod resnet;

pub use bert::{Bert, BertConfig, BertEmbeddings, BertLayer};
pub use resnet::{BasicBlock, ResNet18};
