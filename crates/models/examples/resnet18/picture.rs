//! Turning a picture into what an ImageNet classifier was trained on.

use gradwright::{DType, Tensor};
use gradwright_models::{Error, Pretrained};

/// The side of the classifier's input, in pixels.
pub const SIDE: usize = 224;

/// How a picture is resized and normalised. The default is that of `timm/resnet18.a1_in1k`.
#[derive(Clone, Debug, PartialEq)]
pub struct Preparation {
    /// The picture's shorter side before the crop: at least [`SIDE`].
    pub resized: usize,
    /// What resizes it.
    pub filter: Filter,
    /// Of red, green and blue, which run from 0 to 1.
    pub mean: [f32; 3],
    /// Likewise.
    pub deviation: [f32; 3],
}

/// A kernel for resizing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    /// The triangle.
    Bilinear,
    /// Keys', with `a = −0.5`.
    Bicubic,
}

impl Default for Preparation {
    fn default() -> Self {
        let (mean, deviation) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
        Self { resized: 235, filter: Filter::Bicubic, mean, deviation }
    }
}

impl Preparation {
    /// How a ResNet-18 wants its pictures, going by timm's `config.json` if it has one. It is an error
    /// if that is another network's, or wants other than the middle 224 by 224 pixels.
    pub fn read(files: &Pretrained) -> Result<Self, Error> {
        let config = files.settings("config.json")?;
        config.expect("architecture", "resnet18")?;
        config.expect("pretrained_cfg/input_size", vec![3, SIDE, SIDE])?;
        config.expect("pretrained_cfg/crop_mode", "center")?;
        let mut preparation = Self::default();
        for (key, value) in config.json["pretrained_cfg"].as_object().into_iter().flatten() {
            let refusal = |known| config.refusal(&format!("pretrained_cfg/{key}"), known);
            let three =
                || serde_json::from_value(value.clone()).map_err(|_| refusal("three numbers"));
            match &**key {
                "mean" => preparation.mean = three()?,
                "std" => preparation.deviation = three()?,
                "crop_pct" => {
                    let kept = value.as_f64().filter(|kept| (0.1..=1.0).contains(kept));
                    preparation.resized = (SIDE as f64 / kept.ok_or(refusal("0.1 to 1"))?) as usize;
                }
                "interpolation" if value == "bilinear" => preparation.filter = Filter::Bilinear,
                "interpolation" if value != "bicubic" => {
                    return Err(refusal("bicubic or bilinear"));
                }
                _ => {}
            }
        }
        Ok(preparation)
    }

    /// The centre of a picture, resized and normalised: `[3, 224, 224]`.
    ///
    /// `pixels` holds the red, green and blue of each pixel, row by row.
    pub fn input(&self, pixels: &[u8], height: usize, width: usize) -> Tensor {
        let values = pixels.iter().map(|&level| f32::from(level) / 255.0).collect();
        let picture = Tensor::from_vec(values, [height, width, 3]).permute([2, 0, 1]);
        let shorter = height.min(width);
        let rows = picture.linear(&self.resampling(width, shorter), None).transpose(1, 2);
        let square = rows.linear(&self.resampling(height, shorter), None).transpose(1, 2);
        let [mean, deviation] =
            [self.mean, self.deviation].map(|each| Tensor::from_vec(each.into(), [3, 1, 1]));
        (square.clamp(0.0, 1.0) - mean) / deviation
    }

    /// The `[SIDE, length]` weights that resize an axis and keep its middle, as torchvision does.
    ///
    /// The filter widens with the reduction, so that fine detail is averaged instead of aliased.
    fn resampling(&self, length: usize, shorter: usize) -> Tensor {
        let resized = self.resized * length / shorter;
        let step = length as f64 / resized as f64;
        let margin = ((resized - SIDE) as f64 / 2.0).round_ties_even();
        let mut weights = Vec::with_capacity(SIDE * length);
        for output in 0..SIDE {
            let centre = (margin + output as f64 + 0.5) * step;
            let distance = |input: usize| (input as f64 + 0.5 - centre) / step.max(1.0);
            let row = (0..length).map(|input| self.filter.at(distance(input)));
            let total: f64 = row.clone().sum();
            weights.extend(row.map(|weight| weight / total));
        }
        Tensor::from_vec(weights, [SIDE, length]).to_dtype(DType::F32)
    }
}

impl Filter {
    fn at(self, distance: f64) -> f64 {
        match (self, distance.abs()) {
            (Self::Bilinear, x @ ..1.0) => 1.0 - x,
            (Self::Bicubic, x @ ..1.0) => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x @ ..2.0) => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            _ => 0.0,
        }
    }
}
