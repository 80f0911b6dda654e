//! Line charts as SVG.

use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use plotters::prelude::*;

/// A chart is about this wide in pixels, so a longer line gains nothing from all its points.
const MAX_POINTS: usize = 1500;
const LEGEND_WIDTH: u32 = 190;

const COLORS: [RGBColor; 10] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(102, 61, 163),
    RGBColor(120, 120, 120),
    RGBColor(140, 86, 75),
    RGBColor(0, 0, 0),
];

/// Named lines over shared axes.
#[derive(Clone, Debug)]
pub struct Chart {
    title: String,
    x_label: String,
    y_label: String,
    log_y: bool,
    lines: Vec<(String, Vec<(f64, f64)>)>,
}

impl Chart {
    /// A chart with no lines yet.
    pub fn new(title: &str, x_label: &str, y_label: &str) -> Self {
        let [title, x_label, y_label] = [title, x_label, y_label].map(printable);
        Self { title, x_label, y_label, log_y: false, lines: Vec::new() }
    }

    /// Makes the vertical axis logarithmic. Values of 0 or less are then left out.
    pub fn log_y(self) -> Self {
        Self { log_y: true, ..self }
    }

    /// Adds a line through `points`, leaving out those that are not finite.
    pub fn line(mut self, name: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        self.lines.push((printable(name), points.into_iter().collect()));
        self
    }

    /// Writes the chart, making its folder if need be. The error names the file.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        let write = || {
            let mut svg = String::new();
            self.draw(&mut svg).map_err(io::Error::other)?;
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(path, svg)
        };
        write()
            .map_err(|e| io::Error::new(e.kind(), format!("cannot write {}: {e}", path.display())))
    }

    /// The points to draw. A logarithmic axis is a linear one over the exponents.
    fn drawable(&self, points: &[(f64, f64)]) -> Vec<(f64, f64)> {
        let scaled = points.iter().map(|&(x, y)| (x, if self.log_y { y.log10() } else { y }));
        let finite: Vec<_> =
            scaled.filter(|(x, y)| (x * 1e3).is_finite() && (y * 1e3).is_finite()).collect();
        let stride = finite.len().div_ceil(MAX_POINTS).max(1);
        let mut kept: Vec<_> = finite.iter().copied().step_by(stride).collect();
        kept.extend(finite.last().filter(|&last| Some(last) != kept.last()).copied());
        kept
    }

    fn draw(&self, svg: &mut String) -> Result<(), DrawingAreaErrorKind<io::Error>> {
        let lines: Vec<_> = self.lines.iter().map(|(_, points)| self.drawable(points)).collect();
        let xs = span(lines.iter().flatten().map(|point| point.0), 0.01);
        let mut ys = span(lines.iter().flatten().map(|point| point.1), 0.04);
        let mut y_ticks = 8;
        if self.log_y {
            ys = ys.start.floor()..ys.end.ceil();
            y_ticks = y_ticks.min((ys.end - ys.start) as usize + 1);
        }

        let height = 500.max(70 + 20 * lines.len() as u32);
        let page = SVGBackend::with_string(svg, (760 + LEGEND_WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let (main, legend) = page.split_horizontally(760);
        let mut chart = ChartBuilder::on(&main)
            .caption(&self.title, ("sans-serif", 22))
            .margin(14)
            .x_label_area_size(48)
            .y_label_area_size(70)
            .build_cartesian_2d(xs.clone(), ys.clone())?;
        chart
            .configure_mesh()
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .label_style(("sans-serif", 15))
            .y_labels(y_ticks)
            .x_label_formatter(&|&x| tick(snapped(x, &xs)))
            .y_label_formatter(&|&y| tick(if self.log_y { 10f64.powf(y) } else { snapped(y, &ys) }))
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.12))
            .draw()?;

        let font = TextStyle::from(("sans-serif", 15));
        for (number, (points, (name, _))) in lines.into_iter().zip(&self.lines).enumerate() {
            let color = COLORS[number % COLORS.len()];
            // The dot shows where a path ends, and is all there is to see of a single point.
            chart.draw_series(points.last().map(|&end| Circle::new(end, 3, color.filled())))?;
            chart.draw_series(LineSeries::new(points, color.stroke_width(1)))?;
            let y = 56 + 20 * number as i32;
            legend.draw(&PathElement::new([(0, y), (20, y)], color.stroke_width(3)))?;
            legend.draw_text(name, &font, (26, y - 5))?;
        }
        page.present()
    }
}

/// `text` without the characters that XML forbids even when escaped. `plotters` escapes the rest.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}")
}

/// A range that holds all `values` with a margin, and is never empty.
fn span(values: impl Iterator<Item = f64> + Clone, margin: f64) -> Range<f64> {
    let low = values.clone().reduce(f64::min).unwrap_or(0.0);
    let high = values.reduce(f64::max).unwrap_or(0.0);
    let flat = high - low <= 1e-9 * high.abs();
    let margin = if flat { 0.5f64.max(high.abs() * margin) } else { (high - low) * margin };
    low - margin..high + margin
}

/// Zero for the tick that misses zero by a rounding error.
fn snapped(value: f64, axis: &Range<f64>) -> f64 {
    if value.abs() < 1e-9 * (axis.end - axis.start) { 0.0 } else { value }
}

/// A number to five digits, without trailing zeros.
fn tick(value: f64) -> String {
    let rounded: f64 = format!("{value:.4e}").parse().unwrap_or(value);
    match rounded.abs() {
        0.0 => "0".into(),
        1e-4..1e7 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}
