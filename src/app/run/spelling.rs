//! Suggestions for misspelt names.

/// "; did you mean `x`?" for the nearest of `candidates`, if it is a likely correction of `input`. Otherwise the result
/// is empty.
pub(crate) fn suggest_spelling<'a>(input: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let (input, length) = (input.to_lowercase(), input.chars().count());
    let distances =
        candidates.into_iter().map(|name| (strsim::damerau_levenshtein(&input, &name.to_lowercase()), name));
    // One edit for every four characters, or an abbreviation to half of the name or more.
    let is_near = |&(distance, name): &(usize, &str)| {
        distance <= (length / 4).max(1) && distance < length || name.starts_with(&input) && distance <= length
    };
    let nearest = distances.filter(is_near).min_by_key(|&(distance, _)| distance);
    nearest.map_or_else(String::new, |(_, name)| format!("; did you mean `{name}`?"))
}
