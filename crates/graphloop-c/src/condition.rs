//! Conditions: a device scalar of a type that is known at run time, compared with a constant.

use std::ffi::c_void;

use bytemuck::{bytes_of, pod_read_unaligned};
use graphloop::{Buffer, Condition, Device, Scalar, internal};
use parking_lot::Mutex;

use crate::arguments::{array, given};
use crate::call::{Result, call, graphloop_status, invalid};
use crate::handles::{create, get};
use crate::memory::view;

/// The type of a device scalar: one of `GRAPHLOOP_I8` to `GRAPHLOOP_F64`.
pub type graphloop_type = i32;

/// `int8_t`.
pub const GRAPHLOOP_I8: graphloop_type = 1;
/// `uint8_t` or `bool`.
pub const GRAPHLOOP_U8: graphloop_type = 2;
/// `int16_t`.
pub const GRAPHLOOP_I16: graphloop_type = 3;
/// `uint16_t`.
pub const GRAPHLOOP_U16: graphloop_type = 4;
/// `int32_t`.
pub const GRAPHLOOP_I32: graphloop_type = 5;
/// `uint32_t`.
pub const GRAPHLOOP_U32: graphloop_type = 6;
/// `int64_t`.
pub const GRAPHLOOP_I64: graphloop_type = 7;
/// `uint64_t`.
pub const GRAPHLOOP_U64: graphloop_type = 8;
/// `float`.
pub const GRAPHLOOP_F32: graphloop_type = 9;
/// `double`.
pub const GRAPHLOOP_F64: graphloop_type = 10;

/// How a scalar is compared with a constant: one of `GRAPHLOOP_EQUAL` to `GRAPHLOOP_GREATER_EQUAL`.
pub type graphloop_comparison = i32;

// These share no value with the types, so that swapping the two arguments is an error.
/// `scalar == constant`.
pub const GRAPHLOOP_EQUAL: graphloop_comparison = 101;
/// `scalar != constant`.
pub const GRAPHLOOP_NOT_EQUAL: graphloop_comparison = 102;
/// `scalar < constant`.
pub const GRAPHLOOP_LESS: graphloop_comparison = 103;
/// `scalar <= constant`.
pub const GRAPHLOOP_LESS_EQUAL: graphloop_comparison = 104;
/// `scalar > constant`.
pub const GRAPHLOOP_GREATER: graphloop_comparison = 105;
/// `scalar >= constant`.
pub const GRAPHLOOP_GREATER_EQUAL: graphloop_comparison = 106;

/// Evaluates `$integer` or `$float` with `$T` as the type that a `graphloop_type` names.
macro_rules! with_type {
    ($code:expr, $T:ident => $integer:expr, $float:expr) => {
        with_type!(@ $code, $T,
            GRAPHLOOP_I8 i8 $integer, GRAPHLOOP_U8 u8 $integer,
            GRAPHLOOP_I16 i16 $integer, GRAPHLOOP_U16 u16 $integer,
            GRAPHLOOP_I32 i32 $integer, GRAPHLOOP_U32 u32 $integer,
            GRAPHLOOP_I64 i64 $integer, GRAPHLOOP_U64 u64 $integer,
            GRAPHLOOP_F32 f32 $float, GRAPHLOOP_F64 f64 $float)
    };
    (@ $code:expr, $T:ident, $($name:ident $type:ident $value:expr),*) => {
        match $code {
            $($crate::condition::$name => {
                type $T = $type;
                $value
            })*
            other => Err($crate::call::invalid(format!("{other} is no graphloop_type"))),
        }
    };
}
pub(crate) use with_type;

/// What a loop or a branch decides on. Its scalar is read when control reaches it. No comparison
/// holds for a NaN: a branch takes its else side, and a loop stops and reports it.
pub struct graphloop_condition {
    address: u64,
    scalar_type: graphloop_type,
    comparison: graphloop_comparison,
    constant: Mutex<Vec<u8>>,
}

impl graphloop_condition {
    pub(crate) fn on(&self, device: &Device) -> Result<Condition> {
        with_type!(self.scalar_type, T => self.typed::<T>(device), self.typed::<T>(device))
    }

    fn typed<T: Scalar>(&self, device: &Device) -> Result<Condition> {
        let scalar = scalar::<T>(device, self.address, "scalar")?;
        Ok(comparison(self.comparison)?(&scalar, pod_read_unaligned(&self.constant.lock())))
    }
}

pub(crate) fn scalar<T: Scalar>(device: &Device, address: u64, name: &str) -> Result<Buffer<T>> {
    Ok(internal::cast(&view(device, address, size_of::<T>(), name)?))
}

fn comparison<T: Scalar>(code: graphloop_comparison) -> Result<fn(&Buffer<T>, T) -> Condition> {
    Ok(match code {
        GRAPHLOOP_EQUAL => Buffer::equal,
        GRAPHLOOP_NOT_EQUAL => Buffer::not_equal,
        GRAPHLOOP_LESS => Buffer::less,
        GRAPHLOOP_LESS_EQUAL => Buffer::less_equal,
        GRAPHLOOP_GREATER => Buffer::greater,
        GRAPHLOOP_GREATER_EQUAL => Buffer::greater_equal,
        other => return Err(invalid(format!("{other} is no graphloop_comparison"))),
    })
}

fn integer<T: Scalar + TryFrom<i64>>(constant: f64) -> Result<Vec<u8>> {
    // From here on, the caller's integer may have been rounded on its way into a double.
    if constant.abs() >= (1u64 << f64::MANTISSA_DIGITS) as f64 {
        let cause = "give an integer of 2^53 or more with graphloop_condition_set_constant";
        return Err(invalid(cause));
    }
    let value = T::try_from(constant as i64).ok().filter(|_| constant.fract() == 0.0);
    let refuse = || invalid(format!("{constant} is no value of {}", std::any::type_name::<T>()));
    Ok(bytes_of(&value.ok_or_else(refuse)?).to_vec())
}

/// Creates the condition `*scalar comparison constant`, where `scalar` is in device memory. For a
/// flag, compare with `GRAPHLOOP_NOT_EQUAL` and 0. The constant is rounded for a float, and must be
/// exact for an integer.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_condition_create(
    scalar: *const c_void,
    scalar_type: graphloop_type,
    comparison: graphloop_comparison,
    constant: f64,
    out: Option<&mut *mut graphloop_condition>,
) -> graphloop_status {
    call(|| {
        create(out, || {
            given((!scalar.is_null()).then_some(()), "scalar")?;
            let constant = with_type!(scalar_type, T => integer::<T>(constant), {
                Ok(bytes_of(&(constant as T)).to_vec())
            })?;
            self::comparison::<u8>(comparison)?;
            let (address, constant) = (scalar as u64, Mutex::new(constant));
            Ok(graphloop_condition { address, scalar_type, comparison, constant })
        })
    })
}

/// Replaces the constant with a value of the scalar's own type. Graphs keep the one they recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_condition_set_constant(
    condition: *mut graphloop_condition,
    constant: *const c_void,
    bytes: usize,
) -> graphloop_status {
    call(|| {
        let condition = get(condition)?;
        let mut old = condition.constant.lock();
        if bytes != old.len() {
            return Err(invalid(format!("the scalar has {} bytes, not {bytes}", old.len())));
        }
        // SAFETY: the caller gives that many bytes.
        old.copy_from_slice(unsafe { array(constant.cast(), bytes, "constant") }?);
        Ok(())
    })
}
