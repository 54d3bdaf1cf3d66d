//! Finds the most passes that a loop can make, where its test compares a counter with a constant.

use super::{Dtype, Op, Program, Value};

/// How far the search goes into a test.
const DEPTH: u32 = 12;
/// A counter whose start, step and end are smaller than this cannot wrap around.
const SMALL: i64 = 1 << 30;

impl Program {
    /// `yields` begins with the next test.
    pub fn most_passes(
        &self,
        carried: &[Value],
        initial: &[Value],
        yields: &[Value],
    ) -> Option<u64> {
        let counters = carried.iter().zip(initial).zip(&yields[1..]);
        let bounds = counters.filter_map(|((phi, first), next)| {
            let (start, ("add", &[a, b])) = (self.integer(*first)?, self.map(*next)?) else {
                return None;
            };
            let step = self.integer(b).filter(|step| a == *phi && *step > 0)?;
            let end = self.end(yields[0], [*phi, *next], DEPTH)?;
            Some(((end - start).max(0) / step) as u64 + 2)
        });
        bounds.min()
    }

    fn map(&self, value: Value) -> Option<(&str, &[Value])> {
        let Op::Map(map, operands) = &self.nodes[value].op else { return None };
        Some((map.name, operands))
    }

    fn integer(&self, value: Value) -> Option<i64> {
        match (&self.nodes[value].op, self.nodes[value].dtype) {
            (Op::Constant(number), Dtype::I32 | Dtype::I64) if (-SMALL..SMALL).contains(number) => {
                Some(*number)
            }
            _ => None,
        }
    }

    /// A number that the counter is not above while `test` is above zero.
    fn end(&self, test: Value, counter: [Value; 2], depth: u32) -> Option<i64> {
        if let Op::Constant(bits) = self.nodes[test].op {
            let is_float = self.nodes[test].dtype.is_float();
            let holds = if is_float { f64::from_bits(bits as u64) > 0.0 } else { bits != 0 };
            return (!holds).then_some(-SMALL);
        }
        let depth = depth.checked_sub(1)?;
        let end = |value| self.end(value, counter, depth);
        let both = |a, b| [end(a), end(b)].into_iter().flatten().min();
        let is_bool = |value: Value| self.nodes[value].dtype == Dtype::Bool;
        match self.map(test)? {
            ("lt" | "le", &[a, b]) if counter.contains(&a) => self.integer(b),
            ("and", &[a, b]) if is_bool(a) => both(a, b),
            ("cast", &[a]) if is_bool(a) => end(a),
            ("select", &[which, a, b]) => Some(both(which, a)?.max(end(b)?)),
            _ => None,
        }
    }
}
