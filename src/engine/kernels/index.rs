//! Symbolic index arithmetic.
//!
//! Views compose by splitting a flat index into coordinates and joining them again. Knowing the range of every
//! variable lets most of the divisions cancel here, so a loader is left with a few multiplications.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Div, Mul, Rem, Sub};
use std::rc::Rc;

/// A bound, a stride or an offset in generated WGSL. It becomes a literal, or a field of a uniform buffer where that
/// lets dispatches share a shader.
pub struct Size(pub usize);

impl Size {
    /// The value of an identifier that a `Size` has generated.
    pub fn parse_token(identifier: &str) -> Option<u32> {
        identifier.strip_prefix("SIZE_")?.parse().ok()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "SIZE_{}", self.0 as u32)
    }
}

/// A constant plus a weighted sum of atoms. Division rounds down.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Index {
    terms: BTreeMap<Atom, i64>,
    constant: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    /// A value in `0..extent`.
    Variable {
        name: Rc<str>,
        extent: i64,
    },
    Quotient(Rc<Index>, i64),
    Remainder(Rc<Index>, i64),
}

impl Index {
    /// A WGSL variable that lies in `0..extent`.
    pub fn variable(name: &str, extent: usize) -> Self {
        if extent == 1 { Self::default() } else { Atom::Variable { name: name.into(), extent: extent as i64 }.into() }
    }

    /// The row-major index of `coordinates` in `shape`.
    pub fn join(coordinates: impl IntoIterator<Item = Self>, shape: &[usize]) -> Self {
        coordinates.into_iter().zip(shape).fold(Self::default(), |flat, (coordinate, &size)| flat * size + coordinate)
    }

    /// The coordinates of this row-major index in `shape`.
    pub fn split(&self, shape: &[usize]) -> Vec<Self> {
        let coordinate = |axis: usize| self.clone() / shape[axis + 1..].iter().product() % shape[axis];
        (0..shape.len()).map(coordinate).collect()
    }

    /// [`Index::split`] for a shape whose rank is known.
    pub fn split_into<const RANK: usize>(&self, shape: [usize; RANK]) -> [Self; RANK] {
        self.split(&shape).try_into().expect("one coordinate for each axis")
    }

    /// Whether the expression contains `variable`.
    fn depends_on(&self, variable: &str) -> bool {
        self.terms.keys().any(|atom| match atom {
            Atom::Variable { name, .. } => **name == *variable,
            Atom::Quotient(inner, _) | Atom::Remainder(inner, _) => inner.depends_on(variable),
        })
    }

    /// The minimum and the maximum value.
    fn get_range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (atom, weight)| {
            let (min, max) = match atom {
                Atom::Variable { extent, .. } | Atom::Remainder(_, extent) => (0, extent - 1),
                Atom::Quotient(inner, divisor) => {
                    let (min, max) = inner.get_range();
                    (min.div_euclid(*divisor), max.div_euclid(*divisor))
                }
            };
            (low + (weight * min).min(weight * max), high + (weight * min).max(weight * max))
        })
    }

    /// The value, if it depends on no variable.
    pub(in crate::engine) fn get_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub(super) fn is_within(&self, extent: i64) -> bool {
        let (low, high) = self.get_range();
        low >= 0 && high < extent
    }

    fn scale(mut self, factor: i64) -> Self {
        self.terms.values_mut().for_each(|weight| *weight *= factor);
        self.terms.retain(|_, weight| *weight != 0);
        Self { constant: self.constant * factor, ..self }
    }

    /// `(multiple, rest)` with `self = multiple * unit + rest`. Division in WGSL is unsigned, so `rest` is never negative.
    fn split_multiple(&self, unit: i64) -> (Self, Self) {
        let (mut multiple, mut rest) = (Self::default(), Self::default());
        for (atom, &weight) in &self.terms {
            match weight % unit {
                0 => multiple.terms.insert(atom.clone(), weight / unit),
                _ => rest.terms.insert(atom.clone(), weight),
            };
        }
        multiple.constant = (self.constant + rest.get_range().0).div_euclid(unit);
        rest.constant = self.constant - multiple.constant * unit;
        (multiple, rest)
    }

    /// The quotient and the remainder.
    fn divide(&self, divisor: i64) -> (Self, Self) {
        let (multiple, rest) = self.split_multiple(divisor);
        if rest.is_within(divisor) {
            return (multiple, rest);
        }
        // (high * unit + low) / (unit * n) is high / n when low is less than a unit.
        for unit in rest.terms.values().copied().filter(|&unit| unit > 1 && divisor % unit == 0) {
            let (high, low) = rest.split_multiple(unit);
            if low.is_within(unit) {
                let (quotient, remainder) = high.divide(divisor / unit);
                return (multiple + quotient, remainder.scale(unit) + low);
            }
        }
        let rest = Rc::new(rest);
        (multiple + Self::from(Atom::Quotient(rest.clone(), divisor)), Atom::Remainder(rest, divisor).into())
    }

    /// Replaces `x / n * n + x % n` by `x`, which undoes a split.
    fn cancel_divisions(mut self) -> Self {
        let pair = self.terms.iter().find_map(|(atom, &weight)| {
            let Atom::Remainder(inner, divisor) = atom else { return None };
            let quotient = Atom::Quotient(inner.clone(), *divisor);
            let matches = self.terms.get(&quotient) == Some(&(weight * divisor));
            matches.then(|| (atom.clone(), quotient, Self::clone(inner).scale(weight)))
        });
        let Some((remainder, quotient, multiple)) = pair else { return self };
        self.terms.retain(|atom, _| *atom != remainder && *atom != quotient);
        self + multiple
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self { terms: [(atom, 1)].into(), constant: 0 }
    }
}

impl From<usize> for Index {
    fn from(constant: usize) -> Self {
        Self { terms: BTreeMap::new(), constant: constant as i64 }
    }
}

impl<T: Into<Index>> Add<T> for Index {
    type Output = Self;
    fn add(mut self, other: T) -> Self {
        let other = other.into();
        for (atom, weight) in other.terms {
            *self.terms.entry(atom).or_default() += weight;
        }
        self.terms.retain(|_, weight| *weight != 0);
        Self { constant: self.constant + other.constant, ..self }.cancel_divisions()
    }
}

impl<T: Into<Index>> Sub<T> for Index {
    type Output = Self;
    fn sub(self, other: T) -> Self {
        self.add(other.into().scale(-1))
    }
}

impl Mul<usize> for Index {
    type Output = Self;
    fn mul(self, factor: usize) -> Self {
        self.scale(factor as i64)
    }
}

impl Div<usize> for Index {
    type Output = Self;
    fn div(self, divisor: usize) -> Self {
        self.divide(divisor as i64).0
    }
}

impl Rem<usize> for Index {
    type Output = Self;
    fn rem(self, divisor: usize) -> Self {
        self.divide(divisor as i64).1
    }
}

impl fmt::Display for Index {
    /// WGSL in `u32`. Divisors are always literals, which compilers turn into multiplications.
    /// A negative value wraps around to a large one, which fails any bounds test.
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let format_term = |(atom, &weight): (&Atom, &i64)| {
            let value = match atom {
                Atom::Variable { name, .. } => name.to_string(),
                Atom::Quotient(inner, divisor) => format!("({inner}) / {divisor}u"),
                Atom::Remainder(inner, divisor) => format!("({inner}) % {divisor}u"),
            };
            if weight == 1 { value } else { format!("{value} * {}", Size(weight as usize)) }
        };
        let mut terms: Vec<_> = self.terms.iter().map(format_term).collect();
        if self.constant != 0 || terms.is_empty() {
            terms.push(Size(self.constant as usize).to_string());
        }
        f.write_str(&terms.join(" + "))
    }
}

/// An index into a tensor, with bounds conditions. Where one fails, a load returns zero and a store does nothing.
#[derive(Clone, Debug)]
pub struct Address {
    /// The row-major index.
    pub index: Index,
    bounds: Vec<(Index, usize)>,
}

impl Address {
    /// The row-major index of `coordinates`, each of which must lie inside `shape`.
    pub fn with_bounds(coordinates: impl IntoIterator<Item = Index> + Clone, shape: &[usize]) -> Self {
        let address = Self::from(Index::join(coordinates.clone(), shape));
        coordinates
            .into_iter()
            .zip(shape)
            .fold(address, |address, (coordinate, &size)| address.with_condition(coordinate, size))
    }

    /// Adds the condition that `index` lies in `0..extent`, unless it always does.
    pub fn with_condition(mut self, index: Index, extent: usize) -> Self {
        if !index.is_within(extent as i64) {
            // Counting in the terms' common factor gives the components of a vector one and the same condition.
            let is_common = |factor: &i64| index.terms.values().all(|weight| weight % factor == 0);
            let factor = [4, 2].into_iter().find(is_common).unwrap_or(1);
            let (quotient, remainder) = index.split_multiple(factor);
            self.bounds.push((quotient, extent.saturating_sub(remainder.constant as usize).div_ceil(factor as usize)));
        }
        self
    }

    /// Moves to a new address the conditions that all `addresses` have and that depend on none of `variables`.
    pub(in crate::engine) fn hoist_shared_conditions(addresses: &mut [Self], variables: &[&str]) -> Self {
        let mut bounds = addresses[0].bounds.clone();
        bounds.retain(|bound| {
            !variables.iter().any(|name| bound.0.depends_on(name))
                && addresses.iter().all(|address| address.bounds.contains(bound))
        });
        addresses.iter_mut().for_each(|address| address.bounds.retain(|bound| !bounds.contains(bound)));
        Self { index: Index::default(), bounds }
    }

    /// The conditions in WGSL, if there are any. `&` does not branch, where `&&` would.
    pub(in crate::engine) fn format_condition(&self) -> Option<String> {
        let conditions: Vec<_> =
            self.bounds.iter().map(|(index, extent)| format!("({index} < {})", Size(*extent))).collect();
        (!conditions.is_empty()).then(|| conditions.join(" & "))
    }
}

impl From<Index> for Address {
    fn from(index: Index) -> Self {
        Self { index, bounds: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Evaluates as the printed WGSL does: only non-negative numbers may be divided.
    fn evaluate(index: &Index, x: i64, y: i64) -> i64 {
        let unsigned = |inner: &Index| i64::from(u32::try_from(evaluate(inner, x, y)).unwrap());
        let value = |atom: &Atom| match atom {
            Atom::Variable { name, .. } => [x, y][usize::from(&**name == "y")],
            Atom::Quotient(inner, divisor) => unsigned(inner) / divisor,
            Atom::Remainder(inner, divisor) => unsigned(inner) % divisor,
        };
        index.constant + index.terms.iter().map(|(atom, weight)| weight * value(atom)).sum::<i64>()
    }

    fn generate_index(random: &mut ChaCha8Rng, nesting_level: u32, x: i64, y: i64) -> (Index, i64) {
        if nesting_level == 0 {
            return if random.random() { (Index::variable("x", 12), x) } else { (Index::variable("y", 5), y) };
        }
        let ((a, a_value), (b, b_value)) =
            (generate_index(random, nesting_level - 1, x, y), generate_index(random, nesting_level - 1, x, y));
        let n = random.random_range(1..13usize);
        match random.random_range(0..5) {
            0 => (a * n + b, a_value * n as i64 + b_value),
            1 => (a - b - n, a_value - b_value - n as i64),
            2 => (a / n, a_value.div_euclid(n as i64)),
            3 => (a % n, a_value.rem_euclid(n as i64)),
            _ => (a.clone() / n * n + a % n, a_value),
        }
    }

    #[test]
    fn simplification_preserves_the_value_within_the_range() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for _ in 0..5000 {
            let (x, y) = (random.random_range(0..12), random.random_range(0..5));
            let (index, expected) = generate_index(&mut random, 4, x, y);
            assert_eq!(evaluate(&index, x, y), expected, "{index} for x = {x}, y = {y}");
            assert!((index.get_range().0..=index.get_range().1).contains(&expected), "{index}");
        }
    }

    #[test]
    fn splitting_a_joined_index_leaves_no_division() {
        let coordinates = vec![Index::variable("x", 3), Index::variable("y", 5), Index::variable("z", 7)];
        assert_eq!(Index::join(coordinates.clone(), &[3, 5, 7]).split(&[3, 5, 7]), coordinates);
    }
}
