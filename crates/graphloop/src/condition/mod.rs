//! Conditions: comparisons of device scalars, alone or joined.

mod compare;
mod scalar;

use std::ops::Range;

use graphloop_driver::control::{Term, Test};
pub use scalar::{Integer, Scalar};

use crate::device::Owned;
use crate::{Buffer, Device, Error, Result};

/// What a loop or a branch decides on. It is read when control reaches it, and any kernel may
/// write it at any point.
///
/// Make one from a one-element integer buffer (`&flag`), by comparison (`residual.greater(1e-5)`,
/// `residual.greater_than(&tolerance)`), or by joining others. No comparison holds for a NaN. A
/// loop whose condition fails while any of its scalars is a NaN reports that.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// use graphloop::Condition;
///
/// let (error, tolerance) = (stream.upload(&[0.5f32])?, stream.upload(&[0.1f64])?);
/// let (wanted, ran) = (stream.upload(&[1u8])?, stream.zeros::<u8>(1)?);
/// let both = Condition::all_of([error.greater_than(&tolerance), (&wanted).into()]);
/// stream.if_then("refine", both, |s| s.fill(&ran, 1))?;
/// assert_eq!(stream.read(&ran)?, [1]);
/// # Ok::<(), graphloop::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Condition {
    /// If it is joined, it has no address before [`Condition::place`].
    pub(crate) test: Test,
    /// For people: `value > 1e-5`.
    pub(crate) text: String,
    pub(crate) comparisons: Vec<Comparison>,
    pub(crate) origins: Vec<Origin>,
    /// Why it will be refused.
    flaw: Option<&'static str>,
    _table: Option<Buffer<Term>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    pub term: Term,
    pub scalar: Buffer<u8>,
    bound: Option<Buffer<u8>>,
}

/// What a framework knows of the array that holds one of a condition's scalars.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The memory that the array and its views share.
    pub allocation: Range<u64>,
    /// Whether only the condition refers to that memory.
    pub is_private: bool,
}

impl Comparison {
    /// Its one or two scalars.
    pub fn scalars(&self) -> impl Iterator<Item = &Buffer<u8>> {
        [&self.scalar].into_iter().chain(&self.bound)
    }
}

impl Condition {
    /// The most comparisons in one condition.
    pub const MAX_COMPARISONS: usize = 256;

    /// Holds while each of `conditions` does. A control call refuses it if there are none, or more
    /// than [`MAX_COMPARISONS`](Self::MAX_COMPARISONS) at all depths together.
    pub fn all_of(conditions: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self::join(&mut conditions.into_iter().map(Into::into), " and ", Term::HOLDS)
    }

    /// Holds while at least one of `conditions` does. It has the limits of [`all_of`](Self::all_of).
    pub fn any_of(conditions: impl IntoIterator<Item: Into<Self>>) -> Self {
        Self::join(&mut conditions.into_iter().map(Into::into), " or ", Term::FAILS)
    }

    fn new(comparisons: Vec<Comparison>, test: Test, text: String) -> Self {
        Self { test, text, comparisons, origins: Vec::new(), flaw: None, _table: None }
    }

    /// A part that ends in `undecided` leaves the decision to the next.
    fn join(parts: &mut dyn Iterator<Item = Self>, word: &str, undecided: u32) -> Self {
        let flawed =
            |why| Self { flaw: Some(why), ..Self::new(Vec::new(), Test::joined(0), String::new()) };
        let mut parts = parts.peekable();
        let Some(first) = parts.next() else {
            return flawed("all_of and any_of need at least one condition");
        };
        if parts.peek().is_none() {
            return first;
        }
        let (mut all, mut texts) = (Vec::<Comparison>::new(), Vec::new());
        let mut next = Some(first);
        while let Some(Self { text, comparisons, flaw, .. }) = next {
            let (start, end) = (all.len(), all.len() + comparisons.len());
            let too_many = "a condition joins 256 comparisons at most";
            if let Some(why) = flaw.or((end > Self::MAX_COMPARISONS).then_some(too_many)) {
                return flawed(why);
            }
            next = parts.next();
            texts.push(if comparisons.len() == 1 { text } else { format!("({text})") });
            let moved = |to| match to {
                _ if to == undecided && next.is_some() => end as u32,
                Term::HOLDS | Term::FAILS => to,
                _ => to + start as u32,
            };
            all.extend(comparisons.into_iter().map(|mut comparison| {
                let term = &mut comparison.term;
                (term.if_true, term.if_false) = (moved(term.if_true), moved(term.if_false));
                term.is_last &= u32::from(next.is_none());
                comparison
            }));
        }
        Self::new(all, Test::joined(0), texts.join(word))
    }

    pub(crate) fn terms(&self) -> impl Iterator<Item = Term> {
        self.comparisons.iter().map(|comparison| comparison.term)
    }

    pub(crate) fn buffers_mut(&mut self) -> impl Iterator<Item = &mut Buffer<u8>> {
        self.comparisons.iter_mut().flat_map(|it| it.bound.iter_mut().chain([&mut it.scalar]))
    }

    /// The bytes that deciding reads.
    pub(crate) fn scalars(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        let buffers = self.comparisons.iter().flat_map(|it| it.bound.iter().chain([&it.scalar]));
        buffers.map(|bytes| bytes.address..bytes.address + bytes.len() as u64)
    }

    /// Refuses what a control kernel of `device` could not read.
    pub(crate) fn check(&self, device: &Device) -> Result<()> {
        if let Some(why) = self.flaw {
            return Err(Error::invalid(why));
        }
        self.comparisons.iter().try_for_each(|Comparison { term, scalar, bound }| {
            let [width, bound_width] = term.sides.map(|side| side.width as usize);
            scalar.check_scalar("the condition", width, device)?;
            bound.iter().try_for_each(|bound| bound.check_scalar("the bound", bound_width, device))
        })
    }

    /// Gives a joined test its table on the device. A capture may be under way.
    pub(crate) fn place(&mut self, device: &Device) -> Result<()> {
        if !self.test.is_joined() {
            return Ok(());
        }
        let (driver, terms) = (device.driver(), self.terms().collect::<Vec<_>>());
        let table = device.relaxed(|| {
            let table = Buffer::allocate(device, terms.len())?;
            let stream = Owned::new(device, driver.stream_create()?);
            driver.copy(stream.raw(), table.address, terms.as_ptr() as u64, table.size())?;
            driver.stream_synchronize(stream.raw())?;
            Ok(table)
        })?;
        (self.test, self._table) = (Test::joined(table.address), Some(table));
        Ok(())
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
