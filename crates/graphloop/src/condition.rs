//! Conditions: a device scalar, compared with a constant.

use std::fmt::Debug;

use bytemuck::Pod;
use graphloop_driver::control::Test;

use crate::{Buffer, Device, Error, Result};

mod sealed {
    pub trait Encoded {
        const SIGNED: bool;
        /// The bits of a float's infinity.
        const INFINITY: Option<u64> = None;
    }
}

/// A type that a condition can compare: an integer, `f32` or `f64`. Store a bool as a `u8`.
pub trait Scalar: Pod + Debug + sealed::Encoded {}

/// A type that is a condition by itself, true when it is not zero, or a switch's index.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer, so it cannot be a flag or an index",
    note = "compare a float with a constant: `residual.greater(1e-5)`"
)]
pub trait Integer: Scalar {}

macro_rules! integers {
    ($($name:ty),*) => {$(
        impl sealed::Encoded for $name {
            const SIGNED: bool = <$name>::MIN != 0;
        }
        impl Scalar for $name {}
        impl Integer for $name {}
    )*};
}
integers!(i8, u8, i16, u16, i32, u32, i64, u64);

macro_rules! floats {
    ($($name:ty),*) => {$(
        impl sealed::Encoded for $name {
            const SIGNED: bool = true;
            const INFINITY: Option<u64> = Some(<$name>::INFINITY.to_bits() as u64);
        }
        impl Scalar for $name {}
    )*};
}
floats!(f32, f64);

/// What a loop or a branch decides on. It is read when control reaches it, and any kernel may
/// write it at any point.
///
/// Make one from a one-element integer buffer (`&flag`) or by comparison (`residual.greater(1e-5)`).
/// No comparison holds for a NaN: a branch takes its else side, and a loop stops and reports it.
#[derive(Clone, Debug)]
pub struct Condition {
    pub(crate) test: Test,
    /// The comparison, for people: `> 1e-5`.
    pub(crate) text: String,
    scalar: Buffer<u8>,
    constant_is_number: bool,
}

#[derive(Clone, Copy)]
enum Range {
    AtMost,
    AtLeast,
    Exactly,
}

impl Condition {
    fn new<T: Scalar>(scalar: &Buffer<T>, sign: &str, range: Range, inside: bool, to: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&to));
        let bits = u64::from_le_bytes(bytes);
        let top = 1u64 << (8 * size_of::<T>() - 1);
        let mut test = Test {
            address: scalar.address(),
            sign: if T::SIGNED { top } else { 0 },
            valid_span: u64::MAX,
            width: size_of::<T>() as u32,
            invert: (!inside).into(),
            ..Test::default()
        };
        let mut equal = (test.key(bits), test.key(bits));
        if let Some(infinity) = T::INFINITY {
            test.magnitude = top - 1;
            test.valid_low = test.key(top | infinity);
            test.valid_span = test.key(infinity) - test.valid_low;
            // The two zeros are equal, and their keys are neighbours.
            let (least, most) = if bits & !top == 0 { (top, 0) } else { (bits, bits) };
            equal = (test.key(least), test.key(most));
        }
        let (low, high) = match range {
            Range::AtMost => (0, equal.1),
            Range::AtLeast => (equal.0, u64::MAX),
            Range::Exactly => equal,
        };
        (test.low, test.span) = (low, high - low);
        let constant_is_number = test.is_number(bits);
        Self { test, text: format!("{sign} {to:?}"), scalar: scalar.bytes(), constant_is_number }
    }

    /// Refuses what a control kernel of `device` could not read.
    pub(crate) fn check(&self, device: &Device) -> Result<()> {
        if !self.constant_is_number {
            return Err(Error::invalid("the condition compares with NaN, so it can never hold"));
        }
        self.scalar.check_scalar("the condition", self.test.width as usize, device)
    }
}

impl<T: Integer> From<&Buffer<T>> for Condition {
    fn from(flag: &Buffer<T>) -> Self {
        flag.not_equal(T::zeroed())
    }
}

impl From<&Condition> for Condition {
    fn from(condition: &Condition) -> Self {
        condition.clone()
    }
}

/// Conditions on a buffer of one element.
impl<T: Scalar> Buffer<T> {
    /// Holds while the element is greater than `constant`.
    pub fn greater(&self, constant: T) -> Condition {
        Condition::new(self, ">", Range::AtMost, false, constant)
    }

    /// Holds while the element is at least `constant`.
    pub fn greater_equal(&self, constant: T) -> Condition {
        Condition::new(self, ">=", Range::AtLeast, true, constant)
    }

    /// Holds while the element is less than `constant`.
    pub fn less(&self, constant: T) -> Condition {
        Condition::new(self, "<", Range::AtLeast, false, constant)
    }

    /// Holds while the element is at most `constant`.
    pub fn less_equal(&self, constant: T) -> Condition {
        Condition::new(self, "<=", Range::AtMost, true, constant)
    }

    /// Holds while the element equals `constant`.
    pub fn equal(&self, constant: T) -> Condition {
        Condition::new(self, "==", Range::Exactly, true, constant)
    }

    /// Holds while the element is a number other than `constant`.
    pub fn not_equal(&self, constant: T) -> Condition {
        Condition::new(self, "!=", Range::Exactly, false, constant)
    }
}
