//! Turning a picture into what an ImageNet classifier was trained on.

use gradwright::{DType, Tensor};

/// The side of the classifier's input, in pixels.
const SIDE: usize = 224;
/// The picture's shorter side before the crop, of which timm keeps 95 %.
const RESIZED: usize = 235;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// The centre of a picture, resized and normalised: `[3, 224, 224]`.
///
/// `pixels` holds the red, green and blue of each pixel, row by row.
pub fn imagenet_input(pixels: &[u8], height: usize, width: usize) -> Tensor {
    let values = pixels.iter().map(|&level| f32::from(level) / 255.0).collect();
    let picture = Tensor::from_vec(values, [height, width, 3]).permute([2, 0, 1]);
    let shorter = height.min(width);
    let rows = picture.linear(&resampling(width, shorter), None).transpose(1, 2);
    let square = rows.linear(&resampling(height, shorter), None).transpose(1, 2);
    let [mean, deviation] = [MEAN, DEVIATION].map(|each| Tensor::from_vec(each.into(), [3, 1, 1]));
    (square.clamp(0.0, 1.0) - mean) / deviation
}

/// The `[SIDE, length]` weights that resize an axis and keep its middle, as torchvision does.
///
/// The filter widens with the reduction, so that fine detail is averaged instead of aliased.
fn resampling(length: usize, shorter: usize) -> Tensor {
    let resized = RESIZED * length / shorter;
    let step = length as f64 / resized as f64;
    let margin = ((resized - SIDE) as f64 / 2.0).round_ties_even();
    let mut weights = Vec::with_capacity(SIDE * length);
    for output in 0..SIDE {
        let centre = (margin + output as f64 + 0.5) * step;
        let row = (0..length).map(|input| cubic((input as f64 + 0.5 - centre) / step.max(1.0)));
        let total: f64 = row.clone().sum();
        weights.extend(row.map(|weight| weight / total));
    }
    Tensor::from_vec(weights, [SIDE, length]).to_dtype(DType::F32)
}

/// Keys' bicubic kernel, with `a = −0.5`.
fn cubic(distance: f64) -> f64 {
    match distance.abs() {
        x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
        x @ ..2.0 => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        _ => 0.0,
    }
}
