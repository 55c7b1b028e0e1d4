//! The paths of decoded images. A signal's image names are untrusted.

use std::collections::HashSet;

/// File systems allow 255 bytes, and a number and an extension may be added.
const MAX_COMPONENT_BYTES: usize = 230;
const MAX_DEPTH: usize = 32;

/// Assigns each of `names` a distinct relative PNG path, with `/` as the separator. No path escapes its directory.
pub fn assign_image_paths<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    // The default file systems of Windows and macOS ignore case.
    let to_key = |path: &str| if cfg!(target_os = "linux") { path.to_owned() } else { path.to_lowercase() };
    let stems: Vec<_> = names.map(sanitize_stem).collect();
    let directories = stems.iter().flat_map(|stem| stem.match_indices('/').map(|(index, _)| to_key(&stem[..index])));
    let mut used_keys: HashSet<_> = directories.collect();
    // Every first use of a name is reserved before any duplicate is numbered.
    let is_first: Vec<_> = stems.iter().map(|stem| used_keys.insert(to_key(&format!("{stem}.png")))).collect();
    let mut paths = Vec::new();
    for (index, stem) in stems.iter().enumerate() {
        let mut numbered_paths = (index + 1..).map(|number| format!("{stem}-{number}.png"));
        paths.push(match is_first[index] {
            true => format!("{stem}.png"),
            false => numbered_paths.find(|path| used_keys.insert(to_key(path))).expect("the range is unbounded"),
        });
    }
    paths
}

/// Removes the extension, the root and any `..` from `name`.
fn sanitize_stem(name: &str) -> String {
    let mut components: Vec<_> = name.split('/').filter(|component| !["", ".", ".."].contains(component)).collect();
    let file_name = components.pop().unwrap_or("image");
    components
        .push(file_name.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()).map_or(file_name, |(stem, _)| stem));
    let retained = &components[components.len().saturating_sub(MAX_DEPTH)..];
    Vec::from_iter(retained.iter().map(|component| sanitize_component(component, cfg!(windows)))).join("/")
}

fn sanitize_component(component: &str, is_windows: bool) -> String {
    let is_forbidden = |c: char| c.is_control() || c == '\\' || is_windows && r#":*?"<>|"#.contains(c);
    let mut sanitized = component[..component.floor_char_boundary(MAX_COMPONENT_BYTES)].replace(is_forbidden, "_");
    // Names with a leading dot are reserved for semcast's metadata files.
    if sanitized.starts_with('.') || is_windows && is_device_name(&sanitized) {
        sanitized.insert(0, '_');
    }
    // Windows drops trailing dots and spaces.
    if is_windows && sanitized.ends_with(['.', ' ']) {
        sanitized.push('_');
    }
    sanitized
}

fn is_device_name(component: &str) -> bool {
    let base = component.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let port = base.strip_prefix("COM").or(base.strip_prefix("LPT"));
    ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&&*base)
        || port.is_some_and(|port| port.chars().count() == 1 && port.chars().all(char::is_numeric))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_relative_and_distinct() {
        let (names, expected): (Vec<_>, Vec<_>) = [
            ("cat/v1.2/a.b.jpg", "cat/v1.2/a.b.png"),
            ("/etc/../../up.png", "etc/up.png"),
            ("a.jpg", "a.png"),
            ("a.png", "a-5.png"),
            ("a-4.png", "a-4.png"),
            ("b.png", "b-6.png"),
            ("b.png/c", "b.png/c.png"),
            ("..\\.hidden\n.png", "_.._.hidden_.png"),
            ("..", "image.png"),
        ]
        .into_iter()
        .unzip();
        assert_eq!(assign_image_paths(names.into_iter()), expected);
        assert!(assign_image_paths([&*"猫".repeat(200)].into_iter())[0].len() < 255);
    }

    #[test]
    fn names_that_windows_reserves_are_changed() {
        let sanitized = ["C:", "nul", "COM1.a", "dots..", "common"].map(|name| sanitize_component(name, true));
        assert_eq!(sanitized, ["C_", "_nul", "_COM1.a", "dots.._", "common"]);
    }
}
