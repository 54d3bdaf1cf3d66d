//! What an instruction makes of values that may be known, and may depend on a difference.

use crate::access::rules::types;
use crate::body::Instruction;

/// A dependence on bytes in which the two launches differ.
#[derive(Clone, Copy)]
pub struct Taint {
    /// The argument, and the offset in it.
    pub place: (usize, usize),
    /// No lower bit of the value is affected. A compiler may load padding along with a short field,
    /// and leave it in the upper bits.
    lowest_bit: u32,
    /// False while the value is a mere copy.
    pub is_computed: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Value {
    /// What it is in each launch, if that is known.
    pub both: Option<[u64; 2]>,
    pub taint: Option<Taint>,
}

type Type<'a> = (&'a str, usize);

impl Value {
    pub fn constant(value: u64) -> Self {
        Self { both: Some([value; 2]), taint: None }
    }

    pub fn argument(both: [u64; 2], (argument, offset): (usize, usize), of: Type) -> Self {
        let lowest_bit = (both[0] ^ both[1]).trailing_zeros();
        let place = (argument, offset + lowest_bit as usize / 8);
        let taint = (both[0] != both[1]).then_some(Taint { place, lowest_bit, is_computed: false });
        Self { both: Some(both.map(|value| extended(value, of) as u64)), taint }
    }

    pub fn map(self, with: impl Fn(u64) -> u64) -> Self {
        Self { both: self.both.map(|both| both.map(with)), ..self }
    }

    /// As an instruction sees it that takes only its lower bits.
    pub fn within(self, bits: u32) -> Self {
        Self { taint: self.taint.filter(|taint| taint.lowest_bit < bits), ..self }
    }

    fn is(&self, constant: u64) -> bool {
        self.taint.is_none() && self.both == Some([constant; 2])
    }
}

fn extended(value: u64, (kind, bytes): Type) -> i128 {
    let unused = 64 - 8 * bytes as u32;
    match kind.starts_with(".s") {
        true => i128::from((value << unused) as i64 >> unused),
        false => i128::from(value << unused >> unused),
    }
}

/// The result of an instruction with one target. It is unknown if the instruction is.
pub fn apply(instruction: &Instruction, sources: &[Value]) -> Value {
    let all: Vec<_> = types(instruction).collect();
    if instruction.has(".pred") {
        return logic(instruction.mnemonic, sources);
    }
    let (Some(&to), Some(&from)) = (all.first(), all.last()) else { return Value::default() };
    if to.1.max(from.1) > 8
        || instruction.has_any(&[".cc", ".hi"]) && instruction.mnemonic != "setp"
    {
        return Value::default();
    }
    let is_float = |(kind, _): &Type| kind.starts_with(".f") || kind.starts_with(".bf");
    let is_wide = |at| instruction.has(".wide") && at == 2;
    let bits = |at| if is_wide(at) { 64 } else { 8 * from.1 as u32 };
    let sources: Vec<_> = sources.iter().enumerate().map(|(at, it)| it.within(bits(at))).collect();
    let first = sources.iter().filter_map(|source| source.taint).min_by_key(|it| it.lowest_bit);
    let computed = |lowest_bit| first.map(|taint| Taint { lowest_bit, is_computed: true, ..taint });
    match (instruction.mnemonic, &sources[..]) {
        ("mov" | "cvta", &[value]) => return value,
        ("selp", &[one, other, test]) => {
            return match test {
                _ if test.is(1) => one,
                _ if test.is(0) => other,
                // The two may be the same in the bits that count.
                _ if to.1 < 4 || !all.iter().any(is_float) => Value::default(),
                _ => Value { both: None, taint: test.taint },
            };
        }
        // This form goes on to combine its result with a third operand.
        ("setp", [_, _, _, ..]) => return Value::default(),
        ("setp", _) => {
            return Value { both: compare(instruction, from, &sources), taint: computed(0) };
        }
        _ if all.iter().any(is_float) => {
            let is_arithmetic =
                "add sub mul mad fma div neg abs min max sqrt rsqrt rcp ex2 lg2 sin cos tanh cvt"
                    .split(' ')
                    .any(|name| name == instruction.mnemonic);
            // A pair of short floats may be a field and its padding.
            let is_pair = all.iter().any(|(kind, _)| kind.ends_with("x2"));
            return Value { both: None, taint: computed(0).filter(|_| is_arithmetic && !is_pair) };
        }
        _ => {}
    }
    let result = if instruction.has(".wide") { (to.0, 8.min(2 * to.1)) } else { to };
    let side = |side: usize| {
        let operand = |(at, it): (usize, &Value)| {
            Some(extended(it.both?[side], if is_wide(at) { result } else { from }))
        };
        let operands = sources.iter().enumerate().map(operand).collect::<Option<Vec<_>>>()?;
        Some(extended(integer(instruction, &operands)? as u64, result) as u64)
    };
    match side(0).zip(side(1)) {
        Some((one, other)) => {
            // To cut a field out of a wider load is no more than to copy it.
            let computes = !matches!(instruction.mnemonic, "cvt" | "and" | "or" | "shl" | "shr");
            let lowest_bit = (one ^ other).trailing_zeros();
            let taint =
                first.map(|it| Taint { lowest_bit, is_computed: it.is_computed || computes, ..it });
            Value { both: Some([one, other]), taint: taint.filter(|_| one != other) }
        }
        // An unknown factor may always be zero, but a sum keeps each bit of the difference.
        None if matches!(instruction.mnemonic, "add" | "sub") => {
            Value { both: None, taint: first.and_then(|taint| computed(taint.lowest_bit)) }
        }
        None if instruction.mnemonic == "cvt" && sources.len() == 1 => {
            Value { both: None, ..sources[0].within(8 * to.1 as u32) }
        }
        None => Value::default(),
    }
}

fn integer(instruction: &Instruction, operands: &[i128]) -> Option<i128> {
    let shift = |by: i128| u32::try_from(by).ok().filter(|&by| by < 64);
    Some(match (instruction.mnemonic, operands) {
        _ if instruction.has(".sat") => return None,
        ("cvt", &[a]) => a,
        ("not", &[a]) => !a,
        ("neg", &[a]) => -a,
        ("add", &[a, b]) => a + b,
        ("sub", &[a, b]) => a - b,
        ("mul", &[a, b]) => a.wrapping_mul(b),
        ("mad", &[a, b, c]) => a.wrapping_mul(b).wrapping_add(c),
        ("div", &[a, b]) => a.checked_div(b)?,
        ("rem", &[a, b]) => a.checked_rem(b)?,
        ("min", &[a, b]) => a.min(b),
        ("max", &[a, b]) => a.max(b),
        ("and", &[a, b]) => a & b,
        ("or", &[a, b]) => a | b,
        ("xor", &[a, b]) => a ^ b,
        ("shl", &[a, b]) => a << shift(b)?,
        ("shr", &[a, b]) => a >> shift(b)?,
        _ => return None,
    })
}

/// Of integers alone.
fn compare(instruction: &Instruction, of: Type, sources: &[Value]) -> Option<[u64; 2]> {
    let [one, other] = sources else { return None };
    let (one, other) = (one.both?, other.both?);
    let tests = [
        ([".eq", ".eq"], [false, true, false]),
        ([".ne", ".ne"], [true, false, true]),
        ([".lt", ".lo"], [true, false, false]),
        ([".le", ".ls"], [true, true, false]),
        ([".gt", ".hi"], [false, false, true]),
        ([".ge", ".hs"], [false, true, true]),
    ];
    let is_integer = [".s", ".u", ".b1", ".b3", ".b6"].iter().any(|kind| of.0.starts_with(kind));
    let (_, holds) =
        tests.into_iter().find(|(names, _)| is_integer && instruction.has_any(names))?;
    let order = |side: usize| extended(one[side], of).cmp(&extended(other[side], of));
    Some([0, 1].map(|side| holds[(order(side) as i8 + 1) as usize].into()))
}

/// A compiler tests a member ahead of the flag that guards it, and then joins the two. So a test
/// counts only where the other operand is known to let it through.
fn logic(mnemonic: &str, sources: &[Value]) -> Value {
    let sources: Vec<_> = sources.iter().map(|source| source.map(|value| value & 1)).collect();
    match (mnemonic, &sources[..]) {
        ("mov", &[value]) => value,
        ("not", &[value]) => value.map(|value| value ^ 1),
        ("and" | "or", &[one, other]) => {
            let decides = u64::from(mnemonic == "or");
            let lets_through = |it: Value| it.both == Some([1 - decides; 2]);
            match () {
                _ if one.is(decides) || other.is(decides) => Value::constant(decides),
                _ if lets_through(one) && lets_through(other) => {
                    Value { taint: one.taint.or(other.taint), ..one }
                }
                _ if lets_through(one) => other,
                _ if lets_through(other) => one,
                _ => Value::default(),
            }
        }
        ("xor", &[one, other]) if other.is(0) || other.is(1) => {
            one.map(|it| it ^ u64::from(other.is(1)))
        }
        _ => Value::default(),
    }
}
