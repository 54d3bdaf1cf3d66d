//! Proves which memory each kernel of a module reads and writes.
//!
//! Every address is followed back to the arguments and variables that it is made from, whatever the
//! control flow. Nothing is taken from a name or from `const`. A number that is added to a pointer
//! may lead into another allocation, and is followed as far as it comes from the arguments. Any other
//! index is assumed, as in C, to stay in the pointer's allocation.

mod atomics;
mod detours;
mod flow;
mod frames;
pub(crate) mod operand;
pub(crate) mod rules;
mod translate;
mod values;

use std::collections::HashMap;

use crate::PtxError;
use crate::module::Module;
use translate::{Names, Translation};

/// A called function is read again for each kernel that reaches it. This many times the module's
/// length may be read in all, which keeps the time linear.
const REREADS: usize = 64;

/// What the kernels of a module touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accesses(HashMap<String, Result<Access, String>>);

/// All the global memory that one kernel can touch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The bytes in each of its parameters.
    pub parameters: Vec<usize>,
    /// What its addresses are made from, in order.
    pub uses: Vec<Use>,
    /// Where else its arguments may lead it, in order.
    pub detours: Vec<Detour>,
    /// Whether it uses the result of an atomic, or loads past its own cache, and so may see what a
    /// kernel beside it writes.
    pub observes: bool,
}

/// A place that a kernel may touch, if it turns out to be in an allocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Detour {
    /// A value that may be a pointer.
    pub base: Origin,
    /// What is added to it. With none, some of its bits enter an address that is made from another.
    pub distance: Option<Distance>,
    /// Whether the place may be written.
    pub writes: bool,
}

/// A number of bytes: `first * second * times / over`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the formula says what they are")]
pub struct Distance {
    pub first: Field,
    pub second: Option<Field>,
    pub times: i64,
    pub over: i64,
}

/// An integer in an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Field {
    /// Which argument, counted from 0.
    pub index: usize,
    /// Where it begins there.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
}

/// One origin of a kernel's addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    /// Where the value comes from.
    pub origin: Origin,
    /// Whether an address that is made from it may be written. If not, it is only read.
    pub writes: bool,
    /// How it enters those addresses.
    pub role: Role,
    /// Whether such an address may lie before it, other than by a [`Detour`]. If not, the value is
    /// no pointer to the end of an allocation.
    pub looks_back: bool,
}

/// A value that a kernel starts with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// Eight bytes of an argument. PTX does not say whether they are a pointer.
    Argument {
        /// Which argument, counted from 0.
        index: usize,
        /// Where the bytes begin in it.
        offset: usize,
    },
    /// The address of this variable of the module.
    Variable(String),
}

/// How a value enters an address, which says what must be true of it if it is no known pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// Only after it was scaled. It must be too small to be a pointer in disguise.
    Index,
    /// As it is. It must be null, or an offset too small to be any address.
    Base,
    /// As it is, beside a 64-bit index from memory. It must be a pointer, or else the index may be.
    Anchor,
}

impl Accesses {
    /// Analyses every kernel of a module that [`decode`](crate::decode) has passed.
    pub fn of(text: &str) -> Result<Self, PtxError> {
        crate::text::check_size(text.len())?;
        let module = Module::read(text)?;
        let (names, mut budget) = (Names::of(&module), text.len().saturating_mul(REREADS));
        let kernels = module.functions.iter().filter(|f| f.is_kernel && f.body.is_some());
        let verdicts = kernels.map(|kernel| {
            let access = match module.unknown {
                Some(token) => Err(rules::not_understood(token)),
                None if module.address_bits != 64 => Err("has 32-bit addresses".into()),
                None => Translation::prove(&names, kernel, &mut budget),
            };
            (kernel.name.to_owned(), access)
        });
        Ok(Self(verdicts.collect()))
    }

    /// What a kernel touches, or why that is not known, in words that follow the kernel's name.
    pub fn kernel(&self, name: &str) -> Result<&Access, &str> {
        match self.0.get(name) {
            Some(verdict) => verdict.as_ref().map_err(String::as_str),
            None => Err("is not in the part of its PTX that could be read"),
        }
    }

    /// The names of the kernels, in any order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}
