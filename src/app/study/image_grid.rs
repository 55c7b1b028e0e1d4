//! Labelled rows of images, as PNG or SVG.

use std::path::Path;

use plotters::style::text_anchor::HPos;

use super::canvas::{Area, DrawResult, Drawing, Inset, LINE_HEIGHT, MARGIN, draw_text, measure_text_width};
use crate::data::Images;

const CELL_SIZE: usize = 96;
const GAP: i32 = 6;
const FONT_SIZE: u32 = 17;

/// The images as one scheme or one channel delivers them.
pub struct ImageRow {
    /// The label on the left, which may have several lines.
    pub label: String,
    /// The images, from left to right.
    pub images: Images,
    /// The caption below each image. Empty if there are none.
    pub captions: Vec<String>,
}

/// Rows of images below a title.
pub struct ImageGrid {
    /// Lines after the first are subtitles.
    pub title: String,
    /// The rows, from top to bottom.
    pub rows: Vec<ImageRow>,
}

impl ImageGrid {
    /// Writes a PNG or an SVG, according to the extension of `path`.
    pub fn save(&self, path: &Path) -> crate::Result<()> {
        Drawing::save(self, path)
    }

    /// Returns the width and the height of an enlarged image.
    fn compute_cell_size(&self) -> [i32; 2] {
        let [height, width, _] = self.rows[0].images.shape;
        [width, height].map(|length| (length * (CELL_SIZE / width.max(height)).max(1)) as i32)
    }

    /// Returns the top left corner of an image.
    fn compute_corner(&self, row_index: usize, column: usize) -> (i32, i32) {
        let label_width =
            self.rows.iter().flat_map(|row| row.label.lines()).map(|line| measure_text_width(line, FONT_SIZE)).max();
        let get_row_height =
            |row: &ImageRow| self.compute_cell_size()[1] + GAP + if row.captions.is_empty() { 0 } else { LINE_HEIGHT };
        let left = 2 * MARGIN + label_width.unwrap_or(0) + column as i32 * (self.compute_cell_size()[0] + GAP);
        (left, self.rows[..row_index].iter().map(get_row_height).sum())
    }
}

impl Drawing for ImageGrid {
    fn get_heading(&self) -> Vec<&str> {
        self.title.lines().collect()
    }

    fn compute_size(&self) -> [i32; 2] {
        <[i32; 2]>::from(self.compute_corner(self.rows.len(), self.rows[0].images.count()))
            .map(|length| length + MARGIN)
    }

    fn draw(&self, area: &Area) -> DrawResult {
        let [width, height] = self.compute_cell_size();
        for (row_index, row) in self.rows.iter().enumerate() {
            let first_line_y = self.compute_corner(row_index, 0).1
                + (height - LINE_HEIGHT * (row.label.lines().count() as i32 - 1)) / 2;
            for (line, y) in row.label.lines().zip((first_line_y..).step_by(LINE_HEIGHT as usize)) {
                draw_text(area, line, FONT_SIZE, HPos::Left, (MARGIN, y))?;
            }
            for (column, caption) in row.captions.iter().enumerate() {
                let (left, top) = self.compute_corner(row_index, column);
                draw_text(
                    area,
                    caption,
                    FONT_SIZE - 3,
                    HPos::Center,
                    (left + width / 2, top + height + LINE_HEIGHT / 2),
                )?;
            }
        }
        Ok(())
    }

    fn list_insets(&self) -> Vec<Inset> {
        let positions = self
            .rows
            .iter()
            .enumerate()
            .flat_map(|(row_index, row)| (0..row.images.count()).map(move |column| (row_index, column)));
        positions
            .map(|(row_index, column)| Inset {
                image: self.rows[row_index].images.to_photo(column),
                corner: self.compute_corner(row_index, column),
                size: self.compute_cell_size(),
            })
            .collect()
    }
}
