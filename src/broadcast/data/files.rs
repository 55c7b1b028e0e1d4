//! Finding a data set's files, and opening them.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use walkdir::WalkDir;

use super::run_files::is_run_file;

/// The marker file in each directory that semcast created. Without it, a run inside its own data directory would add
/// its output images to the data set.
pub const OUTPUT_MARKER: &str = ".semcast-output";

/// Entries that operating systems and file servers add to a directory: thumbnails, deleted files and snapshots.
const SYSTEM_NAMES: [&str; 17] = [
    "__macosx",
    "thumbs.db",
    "ehthumbs.db",
    "desktop.ini",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "@eadir",
    "@tmp",
    "#recycle",
    "#snapshot",
    "@__thumb",
    "@recycle",
    "@recently-snapshot",
    "@transcode",
    "~snapshot",
    "_vti_cnf",
];

/// Options for listing a directory recursively. Symbolic links are followed.
#[derive(Clone, Copy)]
pub struct ListOptions {
    /// The number of subdirectory levels to enter.
    pub max_depth: usize,
    /// Whether a subdirectory that is unreadable, too deep or a link to an ancestor is an error. Otherwise it is
    /// skipped.
    pub is_strict: bool,
    /// Whether to enter the subdirectories that semcast created. Otherwise only each one's marker file is listed.
    pub includes_output: bool,
}

impl ListOptions {
    /// The files under `root`, sorted by depth and then by path.
    pub fn list_files(self, root: &Path) -> io::Result<Vec<PathBuf>> {
        // Unlike `WalkDir`, this rejects a root that is not a directory.
        root.read_dir()?;
        let mut files = Vec::new();
        let mut walk = WalkDir::new(root).follow_links(true).min_depth(1).max_depth(self.max_depth + 1).into_iter();
        while let Some(result) = walk.next() {
            let path = result.as_ref().map_or_else(|error| error.path().unwrap_or(root), |entry| entry.path());
            let is_file = result.as_ref().is_ok_and(|entry| entry.file_type().is_file());
            if path != root && !self.visit_path(path, is_file, &mut files) {
                if result.is_ok_and(|entry| entry.file_type().is_dir()) {
                    walk.skip_current_dir();
                }
                continue;
            }
            let message = match &result {
                Ok(entry) if entry.depth() <= self.max_depth => continue,
                Ok(_) => format!("exceeds the maximum directory depth of {}", self.max_depth),
                Err(error) => error.io_error().map_or("is a symbolic link loop".into(), ToString::to_string),
            };
            if self.is_strict || path == root {
                return Err(io::Error::other(format!(
                    "{}: {message}",
                    path.strip_prefix(root).unwrap_or(path).display()
                )));
            }
        }
        files.sort_by_cached_key(|path| (path.components().count(), path.clone()));
        Ok(files)
    }

    /// Appends `path` to `files` if it is to be listed. Returns whether it is a directory to enter.
    fn visit_path(self, path: &Path, is_file: bool, files: &mut Vec<PathBuf>) -> bool {
        // Hidden files include .DS_Store and the `._name` metadata files in macOS's archives.
        let name = get_lowercase_name(path);
        if name.starts_with('.') || SYSTEM_NAMES.contains(&&*name) || is_run_file(path, &name) {
            return false;
        }
        // A dangling link is listed as a file, so that opening it reports the error.
        if is_file || !path.is_dir() {
            files.push(path.to_owned());
        } else if !self.includes_output && path.join(OUTPUT_MARKER).exists() {
            files.push(path.join(OUTPUT_MARKER));
        } else {
            return true;
        }
        false
    }
}

/// The notice that `paths` were skipped because they are not files of `kind`. `None` if `paths` is empty.
#[cfg(feature = "cli")]
pub fn describe_skipped_files(kind: &str, paths: &[PathBuf]) -> Option<String> {
    let names: Vec<_> = paths.iter().take(5).map(|path| path.display().to_string()).collect();
    let suffix =
        if paths.len() > names.len() { format!(" and {} more", paths.len() - names.len()) } else { String::new() };
    (!paths.is_empty()).then(|| format!("Skipped files that are not {kind} files: {}{suffix}.", names.join(", ")))
}

/// The file name of `path`, in lower case.
pub fn get_lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Decompresses `file` if it starts with gzip's magic number. The extension is unreliable, since browsers may
/// decompress a download and keep its `.gz`.
pub fn decompress_if_gzip<'a>(mut file: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(if file.fill_buf()?.starts_with(&[0x1f, 0x8b]) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
}

#[cfg(all(test, unix))]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn symbolic_links_are_followed_and_a_loop_is_an_error_only_if_strict() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        fs::create_dir(root.join(".hidden")).and(fs::write(root.join(".hidden/a.png"), "")).unwrap();
        for (link, target) in [("cat", ".hidden"), ("dangling.png", "missing"), ("loop", ".")] {
            symlink(target, root.join(link)).unwrap();
        }
        let list = |is_strict| ListOptions { max_depth: 2, is_strict, includes_output: false }.list_files(root);
        assert_eq!(list(false).unwrap(), ["dangling.png", "cat/a.png"].map(|name| root.join(name)));
        assert_eq!(list(true).unwrap_err().to_string(), "loop: is a symbolic link loop");
    }
}
