//! Typed device memory.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use graphloop_driver::MemoryKind;

use super::claims::Abandoned;
use super::{Device, Lent, Owned};
use crate::{Error, Result};

/// An array in device memory, or in [pinned](crate::Stream::pinned) memory. Clones and slices share
/// it, and it is freed when the last of them, and the last graph that uses it, is gone.
///
/// ```
/// # let stream = graphloop::Device::auto().stream()?;
/// let x = stream.zeros::<f32>(4)?;
/// stream.fill(&x.slice(1..3)?, 0.5)?;
/// assert_eq!(stream.read(&x)?, [0.0, 0.5, 0.5, 0.0]);
/// # Ok::<(), graphloop::Error>(())
/// ```
pub struct Buffer<T> {
    pub(crate) address: u64,
    len: usize,
    pub(crate) memory: Arc<Memory>,
    element: PhantomData<fn() -> T>,
}

pub struct Memory {
    pub(crate) device: Device,
    /// Whether the address is known to be one that the device's kernels can use.
    vouched_for: bool,
    owner: Box<dyn Any + Send + Sync>,
    /// The whole allocation, if it is one that the user made with this library.
    users: Option<Range<u64>>,
    /// Whether the user has asked for an address in it.
    is_exposed: AtomicBool,
}

/// An owner that frees on the stream, in a capture too. A graph that kept it would hold that free
/// back, so none does: whoever records vouches for the memory.
pub(crate) struct Borrowed {
    pub _owner: Box<dyn Any + Send + Sync>,
}

impl Memory {
    pub(crate) fn is_borrowed(&self) -> bool {
        self.owner.is::<Borrowed>()
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(bytes) = self.users.take().filter(|_| *self.is_exposed.get_mut()) {
            let owner = std::mem::replace(&mut self.owner, Box::new(())).into();
            drop(Lent::new(Abandoned { device: self.device.clone(), bytes, owner }));
        }
    }
}

impl<T: Pod> Buffer<T> {
    /// Wraps device memory that something else allocated. `owner` is dropped when the buffer and
    /// every graph that uses it are gone, on any thread.
    ///
    /// # Safety
    ///
    /// `address` points to `len` elements that stay allocated as long as `owner` lives.
    pub unsafe fn from_raw(
        device: &Device,
        address: u64,
        len: usize,
        owner: impl Any + Send + Sync,
    ) -> Self {
        Self::wrap(device, address, len, false, Box::new(Lent::new(owner)))
    }

    pub(crate) fn wrap(
        device: &Device,
        address: u64,
        len: usize,
        vouched_for: bool,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Self {
        let (device, is_exposed) = (device.clone(), AtomicBool::new(false));
        let memory = Memory { device, vouched_for, owner, users: None, is_exposed };
        Self { address, len, memory: Arc::new(memory), element: PhantomData }
    }

    /// Allocates memory that the caller must fill before anyone else sees it.
    pub(crate) fn allocate(device: &Device, len: usize) -> Result<Self> {
        let memory = device.alloc(Self::bytes_for(len)?)?;
        Ok(Self::wrap(device, memory.raw(), len, true, Box::new(memory)))
    }

    /// The same in pinned memory.
    pub(super) fn allocate_pinned(device: &Device, len: usize) -> Result<Self> {
        let memory = Owned::new(device, device.driver().alloc_pinned(Self::bytes_for(len)?)?);
        let memory = memory.waiting(1 + (Self::bytes_for(len)? >> 20));
        Ok(Self::wrap(device, memory.raw().device, len, false, Box::new(memory)))
    }

    fn bytes_for(len: usize) -> Result<usize> {
        let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
        bytes.map(|bytes| bytes.max(1)).ok_or_else(|| {
            Error::invalid(format!("{len} elements of {} bytes are too many", size_of::<T>()))
        })
    }

    /// Gives a new one to a user, who may hand its address to other libraries.
    pub(super) fn for_user(mut self) -> Self {
        let bytes = self.address..self.address + self.size() as u64;
        Arc::get_mut(&mut self.memory).into_iter().for_each(|it| it.users = Some(bytes.clone()));
        self
    }

    /// If its memory is [`Borrowed`], lets go of that and returns it.
    pub(crate) fn give_back(&mut self) -> Option<Arc<Memory>> {
        let unowned =
            || Self::wrap(&self.memory.device, self.address, self.len, true, Box::new(()));
        let unowned = self.memory.is_borrowed().then(unowned)?;
        Some(std::mem::replace(self, unowned).memory)
    }

    /// Its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of its first element.
    ///
    /// A graph keeps a buffer from [`zeros`](crate::Stream::zeros), [`pinned`](crate::Stream::pinned) or
    /// [`upload`](crate::Stream::upload) whose address is among its nodes' arguments, whichever
    /// library recorded them. For other libraries' kernels that needs CUDA 12.4. Hand any other
    /// buffer, or one whose address a kernel finds in memory, to
    /// [`Stream::keep_alive`](crate::Stream::keep_alive).
    pub fn address(&self) -> u64 {
        self.memory.is_exposed.store(true, Relaxed);
        self.address
    }

    /// A part of the same memory.
    ///
    /// # Errors
    ///
    /// If the range is not within the buffer.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len,
        };
        if start > end || end > self.len {
            let len = self.len;
            return Err(Error::invalid(format!("{start}..{end} is not within {len} elements")));
        }
        let address = self.address + (start * size_of::<T>()) as u64;
        Ok(Self { address, len: end - start, ..self.clone() })
    }

    /// The same memory as elements of another type. Bytes that fill no element are left out.
    pub(crate) fn cast<U: Pod>(&self) -> Buffer<U> {
        let len = self.size().checked_div(size_of::<U>()).unwrap_or(0);
        Buffer { address: self.address, len, memory: self.memory.clone(), element: PhantomData }
    }

    pub(crate) fn bytes(&self) -> Buffer<u8> {
        self.cast()
    }

    pub(super) fn may_be_on_host(&self) -> bool {
        !self.memory.vouched_for
    }

    pub(crate) fn size(&self) -> usize {
        self.len.saturating_mul(size_of::<T>())
    }

    /// Refuses anything but one aligned scalar of `width` bytes in the memory of `device`.
    pub(crate) fn check_scalar(&self, what: &str, width: usize, device: &Device) -> Result<()> {
        let refuse = |why: String| Err(Error::invalid(format!("{what} {why}")));
        let address = self.address;
        device.check_same(what, &self.memory.device)?;
        match self.size() / width {
            _ if address == 0 => return refuse("is a null pointer".into()),
            0 => return refuse("is empty: it must be one element".into()),
            1 => {}
            len => return refuse(format!("has {len} elements: reduce it to one, or slice it")),
        }
        if !address.is_multiple_of(width as u64) {
            return refuse(format!("is misaligned: {address:#x} is no multiple of {width}"));
        }
        if self.memory.vouched_for {
            return Ok(());
        }
        match device.driver().memory_kind(address)? {
            MemoryKind::Device | MemoryKind::Managed => Ok(()),
            MemoryKind::OtherDevice => refuse("is in the memory of another device".into()),
            MemoryKind::Pinned | MemoryKind::Pageable => {
                refuse(format!("is in host memory ({address:#x}): it must be on the device"))
            }
        }
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self { memory: self.memory.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>({} at {:#x})", std::any::type_name::<T>(), self.len, self.address)
    }
}
