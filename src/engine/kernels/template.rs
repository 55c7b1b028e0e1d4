//! Turns a kernel's templates into WGSL.
//!
//! A template is WGSL with three additions:
//! - Names in upper case are the kernel's constants, which are declared for it, or its sizes, which are substituted.
//! - `@unroll for` repeats a loop's body, so that arrays indexed by its counter can stay in registers.
//! - Jinja, with `#if` and `#for` lines, selects what differs between variants.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, UndefinedBehavior, Value};

use super::{Kernel, ShaderFile, ShaderOverrides, Size};
use crate::{Error, Result};

static TEMPLATES: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().line_statement_prefix("#").build().expect("the syntax is valid"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment
});

impl Kernel {
    /// The kernel's constants and its rendered templates. Each use of a size is a [`Size`] token.
    pub(in crate::engine) fn render(&self, overrides: &ShaderOverrides) -> Result<String> {
        let mut text = format!("const THREADS = {}u;\n", self.workgroup_size);
        for key in self.constants.try_iter().into_iter().flatten() {
            let (name, value) = (key.to_string(), self.constants.get_item(&key).unwrap_or_default());
            if name == name.to_uppercase() {
                let literal =
                    if value.kind() == ValueKind::Bool { value.is_true().to_string() } else { format!("{value}u") };
                text += &format!("const {name} = {literal};\n");
            }
        }
        for template in &self.templates {
            text += &format!("\n{}\n", render_template(template, overrides, &self.constants)?);
        }
        let find_size = |name: &str| self.sizes.iter().find(|(size_name, _)| *size_name == name);
        Ok(replace_identifiers(&text, |name| {
            find_size(name).map(|&(_, value)| format!("/* {name} */ {}", Size(value)))
        }))
    }
}

/// Renders Jinja, and then unrolls loops. An error starts with the file's name, and its line where that is known.
pub fn render_template(file: &ShaderFile, overrides: &ShaderOverrides, constants: &Value) -> Result<String> {
    let rendered = TEMPLATES.render_str(overrides.get_source(file), constants.clone()).map_err(|error| {
        let line = error.line().map_or_else(String::new, |line| format!(":{line}"));
        format!("{line}: {}{}", error.kind(), error.detail().map_or_else(String::new, |detail| format!(": {detail}")))
    });
    rendered
        .and_then(|text| unroll_loops(&Vec::from_iter(text.lines()), constants).map_err(|error| format!(": {error}")))
        .map_err(|message| Error::Setting(format!("{}.wgsl{message}", file.name())))
}

/// `line` without its trailing comment.
fn strip_comment(line: &str) -> &str {
    line[..["//", "/*"].iter().filter_map(|start| line.find(start)).min().unwrap_or(line.len())].trim_end()
}

/// Expands `@unroll for (var i = 0u; i < COUNT; i++) {` into COUNT blocks, and `@unroll(FACTOR) for (..) {` into a
/// loop that takes FACTOR iterations at a time. The body ends at the next line with the header's indentation.
fn unroll_loops(mut lines: &[&str], constants: &Value) -> Result<String, String> {
    let mut text = String::new();
    while let [line, rest @ ..] = lines {
        let Some((indentation, directive)) = line.split_once("@unroll").filter(|(start, _)| start.trim().is_empty())
        else {
            text.extend([line, "\n"]);
            lines = rest;
            continue;
        };
        let format_error = || format!("cannot unroll `{}`", line.trim());
        let resolve = |name: &str| {
            let literal = name.trim_end_matches('u').parse().ok();
            literal
                .or_else(|| constants.get_attr(name).ok()?.as_usize())
                .ok_or_else(|| format!("{}: expected a constant, got `{name}`", format_error()))
        };
        let closing_line = format!("{indentation}}}");
        let end = rest.iter().position(|line| strip_comment(line) == closing_line).ok_or_else(format_error)?;
        let body = unroll_loops(&rest[..end], constants)?;
        let (factor, header) = strip_comment(directive)
            .strip_suffix(") {")
            .and_then(|start| start.split_once(" for ("))
            .ok_or_else(format_error)?;
        let [_, condition, update] = header.split("; ").collect::<Vec<_>>()[..] else { return Err(format_error()) };
        if factor.is_empty() {
            let (counter, count) = condition.split_once(" < ").ok_or_else(format_error)?;
            if header != format!("var {counter} = 0u; {condition}; {counter}++") {
                return Err(format_error());
            }
            for index in 0..resolve(count)? {
                text += &format!("{indentation}{{ const {counter} = {index}u;\n{body}{closing_line}\n");
            }
        } else {
            let repetition = format!("{indentation}{update}; if {condition} {{\n{body}{closing_line}\n");
            let repetitions = repetition.repeat(resolve(factor.trim_matches(['(', ')']))?.saturating_sub(1));
            text += &format!("{indentation}for ({header}) {{\n{body}{repetitions}{closing_line}\n");
        }
        lines = &rest[end + 1..];
    }
    Ok(text)
}

/// Replaces each identifier for which `replace` returns a text. Comments stay as they are.
pub fn replace_identifiers(wgsl: &str, mut replace: impl FnMut(&str) -> Option<String>) -> String {
    let is_identifier = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let (mut text, mut rest) = (String::with_capacity(wgsl.len()), wgsl);
    while let Some(first) = rest.chars().next() {
        let end = match first {
            '/' if rest.starts_with("//") => rest.find('\n'),
            '/' if rest.starts_with("/*") => rest.find("*/"),
            _ if is_identifier(first) => rest.find(|character| !is_identifier(character)),
            _ => Some(first.len_utf8()),
        };
        let (token, remainder) = rest.split_at(end.unwrap_or(rest.len()));
        match is_identifier(first).then(|| replace(token)).flatten() {
            Some(replacement) => text += &replacement,
            None => text += token,
        }
        rest = remainder;
    }
    text
}

#[cfg(test)]
mod tests {
    use minijinja::context;

    use super::*;

    #[test]
    fn unrolls_fully_or_by_a_factor() {
        let render = |header: &str| {
            unroll_loops(&[&format!("{header} {{ // first"), " f(i);", "} /* last */"], &context! { COUNT => 2 })
        };
        assert_eq!(
            render("@unroll for (var i = 0u; i < COUNT; i++)").unwrap(),
            "{ const i = 0u;\n f(i);\n}\n{ const i = 1u;\n f(i);\n}\n"
        );
        assert_eq!(
            render("@unroll(COUNT) for (var i = a; i < n; i += 8u)").unwrap(),
            "for (var i = a; i < n; i += 8u) {\n f(i);\ni += 8u; if i < n {\n f(i);\n}\n}\n"
        );
        assert!(render("@unroll for (var i = 0u; i < n; i++)").unwrap_err().contains("expected a constant, got `n`"));
        assert!(render("@unroll for (var i = 1u; i < COUNT; i++)").unwrap_err().contains("cannot unroll"));
    }
}
