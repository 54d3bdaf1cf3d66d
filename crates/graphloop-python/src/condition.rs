//! Conditions, indices and counters, from arrays whose element type is only known at run time.

use graphloop::{Buffer, Condition, Device, Error, Result, Scalar};
use pyo3::prelude::*;

use crate::array::{Array, Imported};
use crate::error::invalid;

/// Evaluates `$integer` with `$T` as the type of an array of integers or bools, or else `$other`.
macro_rules! by_integer_type {
    ($array:expr, $T:ident => $integer:expr, else $other:expr) => {
        by_integer_type!($array, $T, $integer, $other,
            ('b' | 'u', 1) => u8, ('u', 2) => u16, ('u', 4) => u32, ('u', 8) => u64,
            ('i', 1) => i8, ('i', 2) => i16, ('i', 4) => i32, ('i', 8) => i64)
    };
    ($array:expr, $T:ident, $integer:expr, $other:expr, $($element:pat_param => $type:ty),*) => {
        match ($array.kind, $array.width) {
            $($element => {
                type $T = $type;
                $integer
            })*
            _ => $other,
        }
    };
}
pub(crate) use by_integer_type;

/// A Python number. Integers stay exact.
#[derive(Clone, Copy, FromPyObject)]
enum Constant {
    Unsigned(u64),
    Signed(i64),
    Real(f64),
}

impl Constant {
    fn real(self) -> f64 {
        match self {
            Self::Unsigned(value) => value as f64,
            Self::Signed(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    fn integer<T: TryFrom<i128>>(self) -> Result<T> {
        let whole = match self {
            Self::Unsigned(value) => Some(value.into()),
            Self::Signed(value) => Some(value.into()),
            Self::Real(value) => (value.fract() == 0.0).then_some(value as i128),
        };
        whole.and_then(|whole| whole.try_into().ok()).ok_or_else(|| {
            let (value, name) = (self.real(), std::any::type_name::<T>());
            invalid(format!("the condition compares with {value}, which its type ({name}) lacks"))
        })
    }
}

/// A condition that is not yet tied to a device.
pub struct Test {
    array: Imported,
    comparison: Option<(String, Constant)>,
}

impl<'py> FromPyObject<'_, 'py> for Test {
    type Error = PyErr;

    /// From an array and its comparison, if it has one: an operator and a number.
    fn extract(pair: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (array, comparison): (Bound<'py, PyAny>, _) = pair.extract()?;
        Ok(Self { array: Array::import("the condition", &array), comparison })
    }
}

impl Test {
    pub fn on(self, device: &Device) -> Result<Condition> {
        let array = self.array.map_err(invalid)?;
        let is_bare = self.comparison.is_none();
        let (operator, to) = self.comparison.unwrap_or(("!=".into(), Constant::Unsigned(0)));
        by_integer_type!(
            array,
            T => compare(&array.buffer::<T>(device)?, &operator, to.integer()?),
            else match (array.kind, array.width) {
                ('f', 4 | 8) if is_bare => Err(invalid(
                    "the condition is a float, which is neither true nor false\n  Compare it, as \
                     in graphloop.greater(residual, 1e-5).",
                )),
                ('f', 4) => compare(&array.buffer(device)?, &operator, to.real() as f32),
                ('f', 8) => compare(&array.buffer(device)?, &operator, to.real()),
                _ => Err(wrong_type(&array, "a bool, an integer, a float32 or a float64")),
            }
        )
    }
}

fn compare<T: Scalar>(scalar: &Buffer<T>, operator: &str, to: T) -> Result<Condition> {
    Ok(match operator {
        ">" => scalar.greater(to),
        ">=" => scalar.greater_equal(to),
        "<" => scalar.less(to),
        "<=" => scalar.less_equal(to),
        "==" => scalar.equal(to),
        "!=" => scalar.not_equal(to),
        _ => return Err(invalid(format!("{operator:?} is not a comparison"))),
    })
}

pub fn counter(array: Imported, device: &Device) -> Result<Buffer<i64>> {
    let array = array.map_err(invalid)?;
    match (array.kind, array.width) {
        _ if array.read_only => Err(invalid(format!("{} is read-only", array.role))),
        ('i', 8) => array.buffer(device),
        _ => Err(wrong_type(&array, "an int64")),
    }
}

pub fn wrong_type(array: &Array, wanted: &str) -> Error {
    let bits = array.width.saturating_mul(8);
    let found = match array.kind {
        'b' => "bool".into(),
        'i' => format!("int{bits}"),
        'u' => format!("uint{bits}"),
        'f' => format!("float{bits}"),
        _ => format!("another type of {bits} bits"),
    };
    invalid(format!("{} must be {wanted}, not {found}", array.role))
}
