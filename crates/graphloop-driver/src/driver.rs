//! The trait that every backend implements.

use std::any::Any;

use crate::calls::driver_calls;
use crate::parts::*;
use crate::*;

/// One device, at the level of nodes and graphs.
///
/// The four parts that it must have are enough to run graphs that others recorded, with the host
/// repeating and choosing them. The rest it may have or lack.
///
/// `dyn Driver` has the methods of all parts. One of a part that is lacking fails as
/// [`Failure::NotSupported`].
pub trait Driver: Memory + Streams + Events + Graphs + Send + Sync + 'static {
    /// Describes the device.
    fn info(&self) -> &DeviceInfo;

    /// Its streams and direct work.
    fn work(&self) -> Option<&dyn Work> {
        None
    }

    /// Its loader of kernels.
    fn modules(&self) -> Option<&dyn Modules> {
        None
    }

    /// Its stream capture.
    fn captures(&self) -> Option<&dyn Captures> {
        None
    }

    /// Its view into graphs and memory.
    fn inspection(&self) -> Option<&dyn Inspection> {
        None
    }

    /// Its conditional and switchable nodes.
    fn conditionals(&self) -> Option<&dyn Conditionals> {
        None
    }

    /// Its updates in place.
    fn updates(&self) -> Option<&dyn Updates> {
        None
    }

    /// Its allocation nodes.
    fn graph_memory(&self) -> Option<&dyn GraphMemory> {
        None
    }
}

macro_rules! reach {
    ($($part:ident $(by $get:ident)? {$($rows:tt)*})*) => {
        $(reach!(@$part $($get)? {$($rows)*});)*
    };
    (@$required:ident {$($rows:tt)*}) => {};
    (@$part:ident $get:ident {
        $($call:literal: $class:ident $name:ident($($arg:ident: $type:ty),*) -> $output:ty;)*
    }) => {
        impl dyn Driver {$(
            #[doc = concat!("See [`", stringify!($part), "::", stringify!($name), "`].")]
            pub fn $name(&self, $($arg: $type),*) -> Result<$output> {
                let lacking = || self.lacks(stringify!($name), stringify!($get));
                self.$get().ok_or_else(lacking)?.$name($($arg),*)
            }
        )*}
    };
}

driver_calls!(reach);

impl dyn Driver {
    fn lacks(&self, call: &'static str, part: &str) -> DriverError {
        gpu::unsupported(call, format!("{} has no {part}", self.info().driver))
    }
}
