//! A grid of plots above one shared legend.

use std::path::Path;

use indexmap::IndexMap;
use plotters::style::text_anchor::HPos;

use super::canvas::{Area, DrawResult, Drawing, LINE_HEIGHT, MARGIN, draw_text, measure_text_width};
use super::plot::Appearance;
use super::{Plot, Style};
use crate::Result;

const LEGEND_FONT_SIZE: u32 = 17;
const LEGEND_HANDLE_WIDTH: i32 = 44;

/// Series with the same name have the same appearance in every plot.
pub struct Panels {
    /// Lines after the first are subtitles.
    pub title: String,
    pub plots: Vec<Plot>,
    pub column_count: usize,
    /// The width and the height of each plot.
    pub plot_size: [i32; 2],
    /// If not empty, all possible series names. A series' appearance then does not depend on which others are shown.
    pub series_order: Vec<String>,
}

impl Panels {
    /// Sizes each plot for one column of a paper.
    pub fn new(title: String, plots: Vec<Plot>, column_count: usize) -> Self {
        Self { title, plots, column_count, plot_size: [460, 350], series_order: Vec::new() }
    }

    fn assign_appearances(&self) -> IndexMap<&str, Appearance> {
        let styles: IndexMap<_, Style> =
            self.plots.iter().flat_map(|plot| &plot.series).map(|series| (&*series.name, series.style)).collect();
        let get_palette_index =
            |name: &str, index| self.series_order.iter().position(|other| other == name).unwrap_or(index);
        styles
            .into_iter()
            .enumerate()
            .map(|(index, (name, style))| (name, Appearance { palette_index: get_palette_index(name, index), style }))
            .collect()
    }

    /// Returns the width of a legend entry, and the number of entries per row.
    fn compute_legend_layout(&self) -> (i32, i32) {
        let width =
            self.assign_appearances().keys().map(|name| measure_text_width(name, LEGEND_FONT_SIZE)).max().unwrap_or(0)
                + LEGEND_HANDLE_WIDTH
                + MARGIN;
        (width, ((self.compute_grid_size()[0] - MARGIN) / width).max(1))
    }

    fn compute_grid_size(&self) -> [i32; 2] {
        [
            self.column_count as i32 * self.plot_size[0],
            self.plots.len().div_ceil(self.column_count) as i32 * self.plot_size[1],
        ]
    }
}

impl Plot {
    /// Writes the plot as a single panel, in PNG or SVG according to the extension of `path`.
    pub fn save(&self, path: &Path) -> Result<()> {
        let plots = vec![Self { title: String::new(), ..self.clone() }];
        Panels { plot_size: [860, 520], ..Panels::new(self.title.clone(), plots, 1) }.save(path)
    }
}

impl Drawing for Panels {
    fn get_heading(&self) -> Vec<&str> {
        self.title.lines().collect()
    }

    fn compute_size(&self) -> [i32; 2] {
        let ([width, height], (entry_width, entries_per_row)) =
            (self.compute_grid_size(), self.compute_legend_layout());
        [
            width.max(entry_width + MARGIN),
            height + self.assign_appearances().len().div_ceil(entries_per_row as usize) as i32 * LINE_HEIGHT + MARGIN,
        ]
    }

    fn draw(&self, area: &Area) -> DrawResult {
        let (appearances, (entry_width, entries_per_row), [width, height]) =
            (self.assign_appearances(), self.compute_legend_layout(), self.plot_size);
        for (index, plot) in self.plots.iter().enumerate() {
            let corner = ((index % self.column_count) as i32 * width, (index / self.column_count) as i32 * height);
            plot.draw(&area.clone().shrink(corner, (width, height)), &appearances)?;
        }
        for ((name, appearance), index) in appearances.iter().zip(0..) {
            let (x, y) = (
                MARGIN + index % entries_per_row * entry_width,
                self.compute_grid_size()[1] + index / entries_per_row * LINE_HEIGHT + LINE_HEIGHT / 2,
            );
            appearance.draw(
                area,
                &[(x, y), (x + LEGEND_HANDLE_WIDTH - 10, y)],
                &[(x + LEGEND_HANDLE_WIDTH / 2 - 5, y)],
            )?;
            draw_text(area, name, LEGEND_FONT_SIZE, HPos::Left, (x + LEGEND_HANDLE_WIDTH, y))?;
        }
        Ok(())
    }
}
