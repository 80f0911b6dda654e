//! Classifies JPEG pictures with a ResNet-18 that was trained in PyTorch.

mod picture;

use std::error::Error;
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use gradwright::prelude::*;
use gradwright_examples::placement::{Placement, main_with};
use gradwright_models::{Pretrained, ResNet, ResNetConfig};
use picture::Preparation;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";
const CLASSES: usize = 1000;

/// Prints the five likeliest ImageNet classes of each picture.
#[derive(Parser)]
struct Options {
    /// A folder with a `model.safetensors` and perhaps timm's `config.json`, or a name on the
    /// Hugging Face hub.
    #[arg(long, default_value = DEFAULT_MODEL)]
    model: String,
    /// A file with one class name on each line.
    #[arg(long)]
    labels: Option<PathBuf>,
    /// JPEG files. With none, the loaded model's summary is printed.
    pictures: Vec<PathBuf>,
    #[command(flatten)]
    placement: Placement,
}

fn main() -> ExitCode {
    main_with(|options: &Options| options.placement.run(|| run(options)))
}

fn run(options: &Options) -> Result<(), Box<dyn Error>> {
    let labels = match &options.labels {
        Some(path) => fs::read_to_string(path).map_err(|e| format!("{}: {e}", path.display()))?,
        None => String::new(),
    };
    let files = Pretrained::open(&options.model)?;
    let preparation = Preparation::read(&files)?;
    let mut net = ResNet::new(&ResNetConfig::RESNET18, CLASSES);
    gradwright::io::load(&mut net, files.file("model.safetensors")?)?;

    if options.pictures.is_empty() {
        println!("{}", summary(&net));
    }
    for path in &options.pictures {
        let input =
            read_picture(path, &preparation).map_err(|e| format!("{}: {e}", path.display()))?;
        let (shares, classes) = net.forward(&input.unsqueeze(0)).softmax(1).topk(5, 1);
        println!("{}", path.display());
        for (share, class) in shares.to_vec::<f64>().into_iter().zip(classes.to_vec::<i64>()) {
            let label = labels.lines().nth(class as usize).unwrap_or_default();
            println!("  {:5.1} %  class {class:3}  {label}", 100.0 * share);
        }
    }
    Ok(())
}

fn read_picture(path: &Path, preparation: &Preparation) -> Result<Tensor, Box<dyn Error>> {
    let rgb = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(Cursor::new(fs::read(path)?), rgb);
    let pixels = decoder.decode()?;
    let (width, height) = decoder.dimensions().ok_or("the picture has no size")?;
    Ok(preparation.input(&pixels, height, width))
}
