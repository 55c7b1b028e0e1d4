//! A user's edited shader files, and compile errors that cite their lines.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use naga::valid::{Capabilities, ValidationFlags, Validator};

use super::Job;
use crate::check::Suite;
use crate::error::InFile;
use crate::kernels::{ShaderFile, ShaderOverrides};
use crate::run::read_text;
use crate::tensor::Device;
use crate::{Error, Result};

/// Starts the comment `/*@FILE_INDEX:LINE*/`, which maps a line of an assembled shader back to its file.
const MARKER_PREFIX: &str = " /*@";

struct EditedFile {
    original: ShaderFile,
    path: PathBuf,
    source: String,
}

/// The files of `--shaders DIR`.
pub struct EditedShaders {
    directory: PathBuf,
    files: Vec<EditedFile>,
}

impl EditedShaders {
    /// Reads the `.wgsl` files in `directory`. Each must have the name of a built-in one.
    pub fn read(directory: &Path) -> Result<Self> {
        let originals = Suite::built_in().shader_files;
        let mut files = Vec::new();
        for entry in directory.read_dir().in_file(directory)? {
            let path = entry.in_file(directory)?.path();
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            if name.starts_with('.')
                || !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wgsl"))
            {
                continue;
            }
            let Some(&original) = originals.iter().find(|file| file.name() == name) else {
                let names = Vec::from_iter(originals.iter().map(ShaderFile::name)).join(", ");
                return Err(Error::file(&path, format!("replaces no shader: expected one of the names {names}")));
            };
            files.push(EditedFile { original, source: read_text(&path)?, path });
        }
        if files.is_empty() {
            return Err(Error::file(directory, "contains no .wgsl file"));
        }
        Ok(Self { directory: directory.into(), files })
    }

    /// `device` with the edited files.
    pub fn apply(&self, device: &Device) -> Device {
        self.override_with(device, |_, file| file.source.clone())
    }

    /// `device` with the built-in text of the same files. Overrides have runtime checks and share no dispatch, so the
    /// baseline is one too, and only the edit differs.
    pub fn apply_originals(&self, device: &Device) -> Device {
        self.override_with(device, |_, file| file.original.source().into())
    }

    fn override_with(&self, device: &Device, get_source: impl Fn(usize, &EditedFile) -> String) -> Device {
        let sources = self.files.iter().enumerate().map(|(index, file)| (file.original, get_source(index, file)));
        device.with_shader_overrides(ShaderOverrides(sources.collect()))
    }

    /// Assembles and validates the shaders of `jobs`, and stops at the first error. Returns the files that none uses.
    pub fn validate(&self, device: &Device, jobs: &[Job]) -> Result<Vec<&Path>> {
        let marked_device = self.override_with(device, |index, file| add_markers(index, &file.source));
        let mut used_files = HashSet::new();
        for job in jobs {
            let shaders = match job.emit_shaders(&marked_device) {
                Err(Error::Setting(message)) => return Err(self.locate_template_error(message)),
                // A case that does not fit is reported when it is timed.
                result => result.unwrap_or_default(),
            };
            for (_, wgsl) in shaders.iter().filter(|(_, wgsl)| wgsl.contains(MARKER_PREFIX)) {
                used_files.extend(wgsl.lines().filter_map(parse_marker).map(|(index, _)| index));
                validate_wgsl(wgsl).map_err(|(message, offsets)| self.locate_error(wgsl, &message, &offsets))?;
            }
        }
        let unused_files = self.files.iter().enumerate().filter(|(index, _)| !used_files.contains(index));
        Ok(unused_files.map(|(_, file)| &*file.path).collect())
    }

    /// The engine's message starts with the file's name, and either gives a line number or quotes a marked line.
    fn locate_template_error(&self, message: String) -> Error {
        for file in &self.files {
            let Some(rest) = message.strip_prefix(&format!("{}.wgsl:", file.original.name())) else { continue };
            if let Some((_, line)) = parse_marker(rest) {
                return file.cite(line, remove_marker(rest).trim());
            }
            return match rest.split_once(": ").map(|(line, cause)| (line.parse(), cause)) {
                Some((Ok(line), cause)) => file.cite(line, cause),
                _ => Error::file(&file.path, rest.trim()),
            };
        }
        Error::Setting(message)
    }

    /// Cites the first of `offsets` that lies in an edited file.
    fn locate_error(&self, wgsl: &str, message: &str, offsets: &[usize]) -> Error {
        let get_line = |&offset: &usize| {
            let start = wgsl[..offset].rfind('\n').map_or(0, |index| index + 1);
            wgsl[start..].lines().next().unwrap_or_default()
        };
        if let Some((index, line)) = offsets.iter().map(get_line).find_map(parse_marker) {
            return self.files[index].cite(line, message);
        }
        let context = offsets.first().map_or_else(String::new, |offset| format!(", at `{}`", get_line(offset).trim()));
        Error::file(
            &self.directory,
            format!("the edits break built-in code that is joined to them{context}: {message}"),
        )
    }
}

impl EditedFile {
    fn cite(&self, line: usize, message: &str) -> Error {
        let text = self.source.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim();
        Error::file(Path::new(&format!("{}:{line}", self.path.display())), format!("{message}\n    {text}"))
    }
}

/// Jinja's `#` lines cannot take a comment, and its own errors give their line.
fn add_markers(file_index: usize, source: &str) -> String {
    let mark = |(text, line): (&str, usize)| match text.trim_start().starts_with('#') {
        true => format!("{text}\n"),
        false => format!("{text}{MARKER_PREFIX}{file_index}:{line}*/\n"),
    };
    source.lines().zip(1..).map(mark).collect()
}

/// The file index and the line number of the last marker in `text`.
fn parse_marker(text: &str) -> Option<(usize, usize)> {
    let (file_index, line) = text.rsplit_once(MARKER_PREFIX)?.1.split_once("*/")?.0.split_once(':')?;
    Some((file_index.parse().ok()?, line.parse().ok()?))
}

fn remove_marker(text: &str) -> String {
    let (before, rest) = text.rsplit_once(MARKER_PREFIX).unwrap_or((text, ""));
    format!("{before}{}", rest.split_once("*/").map_or("", |(_, after)| after))
}

/// An error has its message, and the byte offsets that it concerns, the most specific first.
fn validate_wgsl(wgsl: &str) -> Result<(), (String, Vec<usize>)> {
    let get_offset = |span: naga::Span| Some(span.to_range()?.start);
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| {
        (error.message().to_owned(), error.labels().filter_map(|(span, _)| get_offset(span)).collect())
    })?;
    Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).map(drop).map_err(|error| {
        let causes = std::iter::successors(Some(error.as_inner() as &dyn std::error::Error), |error| error.source());
        let mut offsets: Vec<_> = error.spans().filter_map(|(span, _)| get_offset(*span)).collect();
        offsets.reverse();
        (Vec::from_iter(causes.map(ToString::to_string)).join(": "), offsets)
    })
}
