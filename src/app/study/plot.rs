//! Line and scatter plots.

use std::ops::Range;

use indexmap::IndexMap;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::canvas::{Area, DrawResult, FONT};

/// The Okabe-Ito palette and a grey, which colour-blind readers can distinguish. Series also differ in their markers.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(153, 153, 153),
];
const MARKERS: [&[(i32, i32)]; 5] = [
    &[(-4, -4), (4, -4), (4, 4), (-4, 4)],
    &[(0, -6), (6, 4), (-6, 4)],
    &[(0, -6), (6, 0), (0, 6), (-6, 0)],
    &[(0, 6), (6, -4), (-6, -4)],
    &[(6, 0), (-4, 6), (-4, -6)],
];
/// Dash and gap lengths. They vary so that overlapping curves remain visible.
const DASHES: [(i32, i32); 3] = [(12, 5), (6, 6), (3, 4)];

/// One of a plot's two axes.
#[derive(Clone)]
pub struct Axis {
    /// The quantity and its unit.
    pub label: String,
    /// Whether the scale is logarithmic.
    pub logarithmic: bool,
    /// On a linear axis, each tick also shows its value times this factor, in parentheses.
    pub secondary_factor: Option<f64>,
}

/// Points that share a colour and a legend entry.
#[derive(Clone)]
pub struct Series {
    /// The label in the legend.
    pub name: String,
    /// The `[x, y]` values.
    pub points: Vec<[f64; 2]>,
    /// The lower and upper bound of the error band at each point. Empty if there is no band.
    pub band: Vec<[f64; 2]>,
    /// How the points are drawn.
    pub style: Style,
}

/// How a series is drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// A marker at each point.
    Markers,
    /// A line through the points.
    Line,
    /// A line with markers.
    Marked,
    /// A dashed line, for a bound or a theoretical curve.
    Dashed,
}

/// A series' style, and the index of its colour, marker and dash pattern.
#[derive(Clone, Copy)]
pub(super) struct Appearance {
    pub palette_index: usize,
    pub style: Style,
}

impl Appearance {
    fn get_colour(self) -> RGBColor {
        COLOURS[self.palette_index % COLOURS.len()]
    }

    /// Draws `line` and the markers, if the style includes them. Positions are in pixels.
    pub fn draw(self, area: &Area, line: &[(i32, i32)], marker_positions: &[(i32, i32)]) -> DrawResult {
        let (stroke, (dash, gap)) = (self.get_colour().stroke_width(2), DASHES[self.palette_index % DASHES.len()]);
        match self.style {
            Style::Markers => {}
            Style::Dashed => area.draw(&DashedPathElement::new(line.to_vec(), dash, gap, stroke))?,
            Style::Line | Style::Marked => area.draw(&PathElement::new(line, stroke))?,
        }
        let has_markers = matches!(self.style, Style::Markers | Style::Marked) || line.len() == 1;
        let get_vertices = |&(x, y): &(i32, i32)| {
            Vec::from_iter(MARKERS[self.palette_index % MARKERS.len()].iter().map(|(dx, dy)| (x + dx, y + dy)))
        };
        marker_positions
            .iter()
            .filter(|_| has_markers)
            .try_for_each(|position| area.draw(&Polygon::new(get_vertices(position), self.get_colour().filled())))
    }
}

impl Series {
    /// Creates a series from `[x, y, half_width]` values in any order, where `half_width` is that of the error band.
    pub fn with_intervals(name: &str, style: Style, mut values: Vec<[f64; 3]>) -> Self {
        values.sort_by(|a, b| a[0].total_cmp(&b[0]));
        let (points, band) =
            values.into_iter().map(|[x, y, half_width]| ([x, y], [y - half_width, y + half_width])).unzip();
        Self { name: name.into(), points, band, style }
    }

    /// A series with no band.
    pub fn new(name: impl Into<String>, style: Style, points: Vec<[f64; 2]>) -> Self {
        Self { name: name.into(), points, band: Vec::new(), style }
    }

    /// Returns the polygon of the error band: forwards along the lower bounds, and back along the upper bounds.
    fn get_band_outline(&self) -> Vec<[f64; 2]> {
        let get_edge = |end: usize| self.points.iter().zip(&self.band).map(move |(point, band)| [point[0], band[end]]);
        get_edge(0).chain(get_edge(1).rev()).collect()
    }
}

/// Series over two axes.
#[derive(Clone)]
pub struct Plot {
    /// The title above the plot.
    pub title: String,
    /// The x axis and the y axis.
    pub axes: [Axis; 2],
    /// The series, in legend order.
    pub series: Vec<Series>,
}

impl Plot {
    pub(super) fn draw(&self, area: &Area, appearances: &IndexMap<&str, Appearance>) -> DrawResult {
        let [(x_range, x_tick_count), (y_range, y_tick_count)] = [0, 1].map(|axis| self.compute_axis_range(axis));
        let mut chart = ChartBuilder::on(area);
        if !self.title.is_empty() {
            chart.caption(&self.title, (FONT, 18));
        }
        let mut chart = chart
            .margin(8)
            .margin_right(20)
            .x_label_area_size(46)
            .y_label_area_size(74)
            .build_cartesian_2d(x_range, y_range)?;
        (chart.configure_mesh().max_light_lines(0).bold_line_style(BLACK.mix(0.1)).label_style((FONT, 16)))
            .axis_desc_style((FONT, 17))
            .x_labels(x_tick_count)
            .y_labels(y_tick_count)
            .x_desc(&self.axes[0].label)
            .y_desc(&self.axes[1].label)
            .x_label_formatter(&|&coordinate| self.axes[0].format_tick(coordinate))
            .y_label_formatter(&|&coordinate| self.axes[1].format_tick(coordinate))
            .draw()?;

        let (left, top) = area.get_base_pixel();
        let to_pixels = |points: &[[f64; 2]]| -> Vec<_> {
            self.to_coordinates(points)
                .map(|[x, y]| chart.backend_coord(&(x, y)))
                .map(|(x, y)| (x - left, y - top))
                .collect()
        };
        for series in &self.series {
            let (appearance, points) = (appearances[&*series.name], to_pixels(&series.points));
            area.draw(&Polygon::new(to_pixels(&series.get_band_outline()), appearance.get_colour().mix(0.18)))?;
            appearance.draw(area, &points, &points)?;
        }
        Ok(())
    }

    /// Converts `points` to axis coordinates, omitting any that cannot be drawn, such as zero on a logarithmic axis.
    fn to_coordinates(&self, points: &[[f64; 2]]) -> impl Iterator<Item = [f64; 2]> {
        let coordinates = points.iter().map(|point| [0, 1].map(|axis| self.axes[axis].to_coordinate(point[axis])));
        coordinates.filter(|coordinate| coordinate.iter().all(|value| value.abs() < 1e100))
    }

    /// Returns the range of an axis, and its maximum tick count.
    fn compute_axis_range(&self, axis: usize) -> (Range<f64>, usize) {
        let points: Vec<_> =
            self.series.iter().flat_map(|series| [series.points.clone(), series.get_band_outline()].concat()).collect();
        let coordinates = self.to_coordinates(&points).map(|coordinate| coordinate[axis]);
        let (low, high) = coordinates
            .fold((f64::MAX, f64::MIN), |(low, high), coordinate| (low.min(coordinate), high.max(coordinate)));
        let (low, high) = if low <= high { (low, high) } else { (0.0, 0.0) };
        if self.axes[axis].logarithmic {
            let (low, high) = (low.floor(), high.floor() + 1.0);
            return (low..high, (high - low) as usize + 1);
        }
        let margin =
            if high - low > 1e-9 * high.abs().max(1.0) { 0.05 * (high - low) } else { 0.05 * high.abs().max(1.0) };
        (low - margin..high + margin, if self.axes[axis].secondary_factor.is_some() { 5 } else { 9 })
    }
}

impl Axis {
    /// Creates a linear axis.
    pub fn linear(label: &str) -> Self {
        Self { label: label.into(), logarithmic: false, secondary_factor: None }
    }

    /// Creates a logarithmic axis.
    pub fn logarithmic(label: &str) -> Self {
        Self { label: label.into(), logarithmic: true, secondary_factor: None }
    }

    fn to_coordinate(&self, value: f64) -> f64 {
        if self.logarithmic { value.log10() } else { value }
    }

    fn format_tick(&self, coordinate: f64) -> String {
        match self.logarithmic {
            true if coordinate < -2.5 => format!("1e{coordinate:.0}"),
            true => (10f64.powf(coordinate) as f32).to_string(),
            false => {
                let round = |value: f64| ((value * 1e9).round() / 1e9 + 0.0) as f32;
                let secondary = self.secondary_factor.map(|factor| format!(" ({})", round(coordinate * factor)));
                format!("{}{}", round(coordinate), secondary.unwrap_or_default())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Axis;

    #[test]
    fn a_tick_shows_its_secondary_value() {
        assert_eq!(Axis { secondary_factor: Some(4.0), ..Axis::linear("CBR") }.format_tick(0.15), "0.15 (0.6)");
    }
}
