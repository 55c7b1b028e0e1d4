//! Rendering for plots and image grids. Text is converted to outlines, so that neither SVG nor PNG needs a system font.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use resvg::{tiny_skia, usvg};

use crate::data::Photo;
use crate::error::InFile;
use crate::run::GuardedOutput;
use crate::{Error, Result};

pub const FONT: &str = "DejaVu Sans";
pub const MARGIN: i32 = 16;
/// The height of a line of small text.
pub const LINE_HEIGHT: i32 = 22;
/// The number of PNG pixels per SVG unit.
const PNG_SCALE: f32 = 1.5;

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type DrawResult = Result<(), DrawingAreaErrorKind<std::io::Error>>;

/// An image within a drawing, enlarged without smoothing.
pub struct Inset {
    pub image: Photo,
    /// The top left corner.
    pub corner: (i32, i32),
    /// Width and height.
    pub size: [i32; 2],
}

/// Fails if `path` is not a .png or .svg path, or holds a user's file. Call it before computing the drawing.
pub fn require_image_output(path: &Path) -> Result<()> {
    is_svg(path).and_then(|_| GuardedOutput::new(path)).map(drop)
}

/// Whether `path` names an SVG rather than a PNG.
fn is_svg(path: &Path) -> Result<bool> {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "svg" || extension == "png" => Ok(extension == "svg"),
        _ => Err(Error::Setting(format!("expected a file name that ends in .png or .svg, got {}", path.display()))),
    }
}

/// Encodes an image file as a data URL. `subtype` is its media subtype, such as `png`.
pub fn encode_data_url(subtype: &str, content: &[u8]) -> String {
    format!("data:image/{subtype};base64,{}", BASE64_STANDARD.encode(content))
}

/// Estimates the width of `text` at `font_size`.
pub fn measure_text_width(text: &str, font_size: u32) -> i32 {
    register_font();
    let font: FontDesc = (FONT, font_size).into();
    font.box_size(text).map_or(0, |(width, _)| width as i32 * 21 / 20)
}

/// Draws one line of text. `anchor` selects whether `position` is its left end or its centre.
pub fn draw_text(area: &Area, text: &str, font_size: u32, anchor: HPos, position: (i32, i32)) -> DrawResult {
    area.draw_text(text, &TextStyle::from((FONT, font_size)).pos(Pos::new(anchor, VPos::Center)), position)
}

fn register_font() {
    let registered = plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular());
    assert!(registered.is_ok(), "the built-in font is valid");
}

/// Content that can be rendered as SVG or PNG, below a heading.
pub trait Drawing {
    /// Returns the title, followed by the subtitle lines.
    fn get_heading(&self) -> Vec<&str>;

    /// Returns the width and the height of the content below the heading.
    fn compute_size(&self) -> [i32; 2];

    fn draw(&self, area: &Area) -> DrawResult;

    fn list_insets(&self) -> Vec<Inset> {
        Vec::new()
    }

    fn save(&self, path: &Path) -> Result<()> {
        let bytes = if is_svg(path)? { self.render_svg().map(String::into_bytes) } else { self.render_png() };
        GuardedOutput::new(path)?.write(&bytes.in_file(path)?)
    }

    fn render_png(&self) -> Result<Vec<u8>, String> {
        let tree = self.build_svg_tree()?;
        let [width, height] = [tree.size().width(), tree.size().height()].map(|length| (length * PNG_SCALE) as u32);
        let mut pixmap = tiny_skia::Pixmap::new(width, height)
            .ok_or_else(|| format!("cannot render a PNG of {width}x{height} pixels"))?;
        resvg::render(&tree, tiny_skia::Transform::from_scale(PNG_SCALE, PNG_SCALE), &mut pixmap.as_mut());
        let pixels = pixmap.data().chunks(4).flat_map(|rgba| &rgba[..3]).copied().collect();
        Ok(Photo { shape: [height as usize, width as usize, 3], pixels }.encode_png())
    }

    /// The heading is also stored as text, for searches and screen readers.
    fn render_svg(&self) -> Result<String, String> {
        let options = usvg::WriteOptions { coordinates_precision: 2, indent: usvg::Indent::None, ..Default::default() };
        let title = minijinja::HtmlEscape(&self.get_heading().join(" ").replace(char::is_control, " ")).to_string();
        Ok(self.build_svg_tree()?.to_string(&options).replacen('>', &format!("><title>{title}</title>"), 1))
    }

    fn build_svg_tree(&self) -> Result<usvg::Tree, String> {
        let (heading, [width, height], mut svg) = (self.get_heading(), self.compute_size(), String::new());
        let get_sized_lines = || heading.iter().zip([22].into_iter().chain(std::iter::repeat(16)));
        let width = get_sized_lines()
            .map(|(line, font_size)| measure_text_width(line, font_size) + 2 * MARGIN)
            .fold(width, i32::max);
        let top = MARGIN + (LINE_HEIGHT + 2) * heading.len() as i32;
        {
            register_font();
            let area = SVGBackend::with_string(&mut svg, (width as u32, (top + height) as u32)).into_drawing_area();
            let draw_content = || {
                area.fill(&WHITE)?;
                for ((line, font_size), y) in get_sized_lines().zip((MARGIN + 4..).step_by(LINE_HEIGHT as usize + 2)) {
                    draw_text(&area, line, font_size, HPos::Left, (MARGIN, y))?;
                }
                self.draw(&area.split_vertically(top).1).and_then(|()| area.present())
            };
            draw_content().map_err(|error| error.to_string())?;
        }
        let format_inset = |Inset { image, corner: (x, y), size: [width, height] }: Inset| {
            let geometry = format!(r#"x="{x}" y="{}" width="{width}" height="{height}""#, top + y);
            format!(
                r#"<image {geometry} image-rendering="optimizeSpeed" href="{}"/>"#,
                encode_data_url("png", &image.encode_png())
            )
        };
        let svg =
            svg.replace("</svg>", &(self.list_insets().into_iter().map(format_inset).collect::<String>() + "</svg>"));
        let mut fonts = usvg::fontdb::Database::new();
        fonts.load_font_data(dejavu::sans::regular().to_vec());
        let resolvers = usvg::Resolvers { font: &usvg::FontdbResolver::new(move || fonts), ..Default::default() };
        usvg::Tree::from_str(&svg.replace(char::is_control, " "), &Default::default(), &resolvers)
            .map_err(|error| error.to_string())
    }
}
