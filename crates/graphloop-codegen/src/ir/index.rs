//! Quasi-affine index expressions, kept in a normal form that knows its range.

use std::fmt;

/// A factor of one term. Dividends are never negative.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Atom {
    /// A variable's number, and how many values it takes from 0 on.
    Var(usize, i64),
    Div(Box<Index>, i64),
    Mod(Box<Index>, i64),
    Clamp(Box<Index>, i64, i64),
}

/// A constant plus a sum of multiples of atoms, which are sorted and distinct.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index {
    terms: Vec<(Atom, i64)>,
    constant: i64,
}

impl Atom {
    fn range(&self) -> (i64, i64) {
        match self {
            Self::Var(_, extent) | Self::Mod(_, extent) => (0, extent - 1),
            Self::Div(of, by) => (of.range().0 / by, of.range().1 / by),
            Self::Clamp(_, low, high) => (*low, *high),
        }
    }
}

pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: Vec::new(), constant }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self { terms: vec![(atom, 1)], constant: 0 }
    }
}

impl Index {
    pub fn var(number: usize, extent: i64) -> Self {
        if extent == 1 { 0.into() } else { Atom::Var(number, extent).into() }
    }

    /// The index of each dimension of `shape`, as the variables from 0 on.
    pub fn identity(shape: &[i64]) -> Vec<Self> {
        shape.iter().enumerate().map(|(number, &extent)| Self::var(number, extent)).collect()
    }

    /// The least and the greatest value. They may be loose.
    pub fn range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (atom, factor)| {
            let (least, most) = atom.range();
            let (a, b) = (least.saturating_mul(*factor), most.saturating_mul(*factor));
            (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
        })
    }

    pub fn is_below(&self, extent: i64) -> bool {
        let (low, high) = self.range();
        low >= 0 && high < extent
    }

    /// The multiple of a variable that is a term of its own.
    pub fn factor_of(&self, number: usize) -> i64 {
        let own =
            self.terms.iter().find(|(atom, _)| matches!(atom, Atom::Var(n, _) if *n == number));
        own.map_or(0, |(_, factor)| *factor)
    }

    pub fn has(&self, number: usize) -> bool {
        self.terms.iter().any(|(atom, _)| match atom {
            Atom::Var(own, _) => *own == number,
            Atom::Div(of, _) | Atom::Mod(of, _) | Atom::Clamp(of, ..) => of.has(number),
        })
    }

    /// The terms that have this variable and no other.
    pub fn part_of(&self, number: usize) -> Self {
        let is_own = |(atom, _): &&(Atom, i64)| match atom {
            Atom::Var(own, _) => *own == number,
            Atom::Div(of, _) | Atom::Mod(of, _) | Atom::Clamp(of, ..) => {
                of.part_of(number).terms == of.terms
            }
        };
        Self { terms: self.terms.iter().filter(is_own).cloned().collect(), constant: 0 }
    }

    /// What it keeps from 0 to below `extent`, or else itself.
    pub fn unclamped(&self, extent: i64) -> &Self {
        match (&self.terms[..], self.constant) {
            ([(Atom::Clamp(of, 0, high), 1)], 0) if *high == extent - 1 => of,
            _ => self,
        }
    }

    /// About how many instructions it takes.
    pub fn cost(&self) -> f64 {
        let of_atom = |(atom, _): &(Atom, i64)| match atom {
            Atom::Var(..) => 0.5,
            Atom::Div(of, _) | Atom::Mod(of, _) | Atom::Clamp(of, ..) => 1.5 + of.cost(),
        };
        self.terms.iter().map(of_atom).sum()
    }

    /// `self + other * factor`.
    pub fn plus(mut self, other: &Self, factor: i64) -> Self {
        self.constant += other.constant * factor;
        for (atom, own) in &other.terms {
            match self.terms.binary_search_by(|(known, _)| known.cmp(atom)) {
                Ok(at) => self.terms[at].1 += own * factor,
                Err(at) => self.terms.insert(at, (atom.clone(), own * factor)),
            }
        }
        self.terms.retain(|(_, factor)| *factor != 0);
        self
    }

    pub fn times(&self, factor: i64) -> Self {
        Self::default().plus(self, factor)
    }

    /// Gives `(whole, rest)` with `self = whole * by + rest`, and a rest that is never negative.
    fn separate(&self, by: i64) -> (Self, Self) {
        let (mut whole, mut rest) = (Self::default(), Self::from(self.constant));
        for (atom, factor) in &self.terms {
            if factor % by == 0 {
                whole.terms.push((atom.clone(), factor / by));
            } else {
                rest.terms.push((atom.clone(), *factor));
            }
        }
        whole.constant = rest.range().0.div_euclid(by);
        rest.constant -= whole.constant * by;
        (whole, rest)
    }

    /// The quotient, rounded down, and the remainder.
    pub fn div_mod(&self, by: i64) -> (Self, Self) {
        let (whole, rest) = self.separate(by);
        if rest.is_below(by) {
            return (whole, rest);
        }
        for unit in rest.terms.iter().map(|(_, factor)| gcd(*factor, by)).filter(|unit| *unit > 1) {
            let (units, small) = rest.separate(unit);
            if small.is_below(unit) {
                let (quotient, remainder) = units.div_mod(by / unit);
                return (whole.plus(&quotient, 1), small.plus(&remainder, unit));
            }
        }
        let remainder = Atom::Mod(Box::new(rest.clone()), by).into();
        let (quotient, remainder) = match (&rest.terms[..], rest.constant) {
            ([(Atom::Div(of, first), 1)], 0) => {
                (Atom::Div(of.clone(), first * by).into(), remainder)
            }
            ([(Atom::Mod(of, first), 1)], 0) if first % by == 0 => {
                let (quotient, remainder) = of.div_mod(by);
                (quotient.div_mod(first / by).1, remainder)
            }
            _ => (Atom::Div(Box::new(rest), by).into(), remainder),
        };
        (whole.plus(&quotient, 1), remainder)
    }

    pub fn clamp_to(self, low: i64, high: i64) -> Self {
        let (least, most) = self.range();
        match (least.clamp(low, high), most.clamp(low, high)) {
            (low, high) if low == high => low.into(),
            kept if kept == (least, most) => self,
            (low, high) => Atom::Clamp(Box::new(self), low, high).into(),
        }
    }

    /// Turns `x / c * c + x % c` back into `x`, so that a reshaped access is seen to be contiguous.
    fn recombined(self) -> Self {
        for (atom, factor) in &self.terms {
            let Atom::Mod(of, by) = atom else { continue };
            let quotient = of.div_mod(*by).0;
            let is_there =
                |(atom, own): &(Atom, i64)| self.terms.contains(&(atom.clone(), own * factor * by));
            if quotient.terms.iter().all(is_there) {
                let without = self.clone().plus(&atom.clone().into(), -factor);
                return without.plus(&quotient, -factor * by).plus(of, *factor).recombined();
            }
        }
        self
    }

    /// With `values[n]` for variable `n`.
    pub fn substitute(&self, values: &[Self]) -> Self {
        let sum = self.terms.iter().fold(Self::from(self.constant), |sum, (atom, factor)| {
            let value = match atom {
                Atom::Var(number, _) => values[*number].clone(),
                Atom::Div(of, by) => of.substitute(values).div_mod(*by).0,
                Atom::Mod(of, by) => of.substitute(values).div_mod(*by).1,
                Atom::Clamp(of, low, high) => of.substitute(values).clamp_to(*low, *high),
            };
            sum.plus(&value, *factor)
        });
        sum.recombined()
    }

    /// Its value, given that of each variable.
    pub fn at(&self, values: &dyn Fn(usize) -> i64) -> i64 {
        let terms = self.terms.iter().map(|(atom, factor)| {
            factor
                * match atom {
                    Atom::Var(number, _) => values(*number),
                    Atom::Div(of, by) => of.at(values) / by,
                    Atom::Mod(of, by) => of.at(values) % by,
                    Atom::Clamp(of, low, high) => of.at(values).clamp(*low, *high),
                }
        });
        self.constant + terms.sum::<i64>()
    }

    /// The offset of an element.
    pub fn dot(index: &[Self], strides: &[i64]) -> Self {
        let pairs = index.iter().zip(strides);
        pairs.fold(Self::default(), |sum, (each, stride)| sum.plus(each, *stride)).recombined()
    }

    /// The element of `shape` that has this place in row-major order.
    pub fn unravel(&self, shape: &[i64]) -> Vec<Self> {
        let (mut rest, mut index) = (self.clone(), vec![Self::default(); shape.len()]);
        let Some(first) = shape.iter().position(|&extent| extent > 1) else { return index };
        for dim in (first + 1..shape.len()).rev() {
            (rest, index[dim]) = rest.div_mod(shape[dim]);
        }
        index[first] = rest;
        index
    }
}

/// As C++, in which variable `n` is `kn`, an `int`.
impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, (atom, factor)) in self.terms.iter().enumerate() {
            f.write_str(if at == 0 { "" } else { " + " })?;
            match atom {
                Atom::Var(number, _) => write!(f, "k{number}")?,
                Atom::Div(of, by) => write!(f, "int(u32({of}) / {by}u)")?,
                Atom::Mod(of, by) => write!(f, "int(u32({of}) % {by}u)")?,
                Atom::Clamp(of, low, high) => write!(f, "clamp({of}, {low}, {high})")?,
            }
            if *factor != 1 {
                write!(f, " * {factor}")?;
            }
        }
        match (self.terms.is_empty(), self.constant) {
            (true, constant) => write!(f, "{constant}"),
            (false, 0) => Ok(()),
            (false, constant) => write!(f, " + {constant}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An expression, with its true value at each point of a 6 by 10 domain.
    fn random(rng: &mut fastrand::Rng, depth: u32) -> (Index, Vec<i64>) {
        if depth == 0 {
            let (number, points) = (rng.usize(..2), 0..60);
            let values = points.map(|point| [point / 10, point % 10][number]).collect();
            return (Index::var(number, [6, 10][number]), values);
        }
        let ((a, values), n) = (random(rng, depth - 1), rng.i64(1..13));
        let each = |f: &dyn Fn(i64) -> i64| values.iter().map(|&value| f(value)).collect();
        match rng.u32(..7) {
            0 => (a.div_mod(n).0, each(&|value| value.div_euclid(n))),
            1 => (a.div_mod(n).1, each(&|value| value.rem_euclid(n))),
            2 => (a.clamp_to(n - 4, 2 * n), each(&|value| value.clamp(n - 4, 2 * n))),
            3 => (Index::from(n).plus(&a, -1), each(&|value| n - value)),
            _ => {
                let (b, others) = random(rng, depth - 1);
                let sums = values.iter().zip(others).map(|(a, b)| a * n + b).collect();
                (Index::dot(&[a, b], &[n, 1]), sums)
            }
        }
    }

    #[test]
    fn simplification_keeps_values_and_ranges() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (index, values) = random(&mut rng, 4);
            let (low, high) = index.range();
            for (point, value) in (0..).zip(values) {
                let found = index.substitute(&[(point / 10).into(), (point % 10).into()]);
                assert_eq!(found, value.into(), "{index}");
                assert!((low..=high).contains(&value), "{index}");
            }
        }
    }

    #[test]
    fn an_unravelled_offset_is_put_together_again() {
        let offset = Index::var(1, 35).plus(&Index::var(0, 12), 35);
        assert_eq!(Index::dot(&offset.unravel(&[4, 3, 7, 5]), &[105, 35, 5, 1]), offset);
    }
}
