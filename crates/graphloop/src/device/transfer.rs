//! Allocating, copying and filling buffers.

use bytemuck::Pod;
use graphloop_driver::Launch;
use graphloop_driver::control::{Batch, Builtin, Move, Span};

use super::moves::{batch_dimensions, move_dimensions};
use super::recording::Recording;
use super::{Buffer, Stream};
use crate::location::Location;
use crate::{Error, Result};

impl Stream {
    /// Allocates `len` elements, all zero. They are ready for any stream on return.
    ///
    /// # Errors
    ///
    /// During a capture, or if memory runs out.
    #[track_caller]
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.blocking("allocation", &Location::caller(), || {
            let buffer = Buffer::allocate(self.device(), len)?.for_user();
            self.fill_bytes(&buffer.bytes(), &[0])?;
            Ok(buffer)
        })
    }

    /// Allocates `len` elements, all zero, in pinned memory of the host. A recorded
    /// [`copy`](Self::copy) from it sends what it holds at each launch, and one to it brings results
    /// back. Kernels can use it too, but it cannot be a condition. Its
    /// [`address`](Buffer::address) is also valid on the host.
    ///
    /// ```
    /// let stream = graphloop::Device::auto().stream()?;
    /// let (input, x) = (stream.pinned::<f32>(2)?, stream.zeros::<f32>(2)?);
    /// let graph = stream.capture(|s| s.copy(&x, &input))?;
    /// for values in [[1.0, 2.0], [3.0, 4.0]] {
    ///     stream.write(&input, &values)?;
    ///     graph.launch(&stream)?;
    ///     assert_eq!(stream.read(&x)?, values);
    /// }
    /// # Ok::<(), graphloop::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// During a capture, or if memory runs out.
    #[track_caller]
    pub fn pinned<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.blocking("allocation", &Location::caller(), || {
            let buffer = Buffer::allocate_pinned(self.device(), len)?.for_user();
            self.fill_bytes(&buffer.bytes(), &[0])?;
            Ok(buffer)
        })
    }

    /// Allocates a copy of `values`. It is ready for any stream on return.
    ///
    /// # Errors
    ///
    /// During a capture, or if memory runs out.
    #[track_caller]
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.blocking("allocation", &Location::caller(), || {
            let buffer = Buffer::allocate(self.device(), values.len())?.for_user();
            self.copy_bytes(buffer.address, values.as_ptr() as u64, buffer.size())?;
            Ok(buffer)
        })
    }

    /// Copies `values` to the device after the stream's earlier work, and waits.
    ///
    /// # Errors
    ///
    /// During a capture, or if the lengths differ.
    #[track_caller]
    pub fn write<T: Pod>(&self, to: &Buffer<T>, values: &[T]) -> Result<()> {
        self.blocking("write", &Location::caller(), || {
            self.uses(None, to)?;
            same_length(to.len(), values.len())?;
            self.await_host_memory(to)?;
            self.copy_bytes(to.address, values.as_ptr() as u64, to.size())
        })
    }

    /// Copies a buffer to the host after the stream's earlier work, and waits.
    ///
    /// # Errors
    ///
    /// During a capture, or if a kernel faulted.
    #[track_caller]
    pub fn read<T: Pod>(&self, from: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = Vec::new();
        self.blocking("read", &Location::caller(), || {
            self.uses(None, from)?;
            values.try_reserve_exact(from.len()).map_err(|error| {
                Error::new(crate::ErrorKind::OutOfMemory, format!("on the host, {error}"))
            })?;
            values.resize(from.len(), T::zeroed());
            self.await_host_memory(from)?;
            self.copy_bytes(values.as_mut_ptr() as u64, from.address, from.size())
        })?;
        Ok(values)
    }

    /// Enqueues a copy between two buffers.
    ///
    /// # Errors
    ///
    /// If they differ in length, or overlap.
    #[track_caller]
    pub fn copy<T: Pod>(&self, to: &Buffer<T>, from: &Buffer<T>) -> Result<()> {
        self.enqueue("copy", &Location::caller(), |recording| {
            self.uses(recording, to)?;
            self.uses(recording, from)?;
            same_length(to.len(), from.len())?;
            if to.address.abs_diff(from.address) < to.size() as u64 {
                return Err(Error::invalid("the two sides of the copy overlap"));
            }
            self.copy_bytes(to.address, from.address, to.size())
        })
    }

    /// Enqueues a fill of every element with `value`.
    ///
    /// # Errors
    ///
    /// If the value's bytes do not repeat every 1, 2, 4 or 8 bytes.
    #[track_caller]
    pub fn fill<T: Pod>(&self, to: &Buffer<T>, value: T) -> Result<()> {
        self.enqueue("fill", &Location::caller(), |recording| {
            self.uses(recording, to)?;
            self.fill_bytes(&to.bytes(), bytemuck::bytes_of(&value))
        })
    }

    /// Checks a buffer's device, and keeps it for the graph being recorded.
    pub(crate) fn uses<T>(
        &self,
        recording: Option<&dyn Recording>,
        buffer: &Buffer<T>,
    ) -> Result<()> {
        self.device().check_same("the buffer", &buffer.memory.device)?;
        if let Some(recording) = recording {
            recording.keep_memory(&buffer.memory);
        }
        Ok(())
    }

    /// Enqueues one of the library's own copy, fill and count kernels.
    pub(crate) fn launch_move(&self, kernel: Builtin, work: &Move) -> Result<()> {
        let (device, driver) = (self.device(), self.device().driver());
        let function = device.relaxed(|| Ok(driver.builtin(kernel, false)?))?;
        let [grid, block] = move_dimensions(work);
        let args = &[bytemuck::bytes_of(work)];
        Ok(driver.launch(self.raw(), &Launch { function, grid, block, shared_bytes: 0, args })?)
    }

    /// Enqueues the copies in a few kernels, each of which takes the host less time than one of the
    /// driver's copies.
    #[track_caller]
    pub(crate) fn copy_spans(&self, spans: impl Iterator<Item = Span>) -> Result<()> {
        self.enqueue("copy", &Location::caller(), |_| {
            let (driver, mut spans) =
                (self.device().driver(), spans.filter(|span| span.bytes > 0).peekable());
            while spans.peek().is_some() {
                let batch: Batch = std::array::from_fn(|_| spans.next().unwrap_or_default());
                let function = driver.builtin(Builtin::Batch, false)?;
                let ([grid, block], args) =
                    (batch_dimensions(&batch), &[bytemuck::bytes_of(&batch)]);
                driver
                    .launch(self.raw(), &Launch { function, grid, block, shared_bytes: 0, args })?;
            }
            Ok(())
        })
    }

    /// A driver may make a copy within the host's memory at once, ahead of the stream's earlier work.
    fn await_host_memory<T: Pod>(&self, buffer: &Buffer<T>) -> Result<()> {
        if buffer.may_be_on_host() {
            self.device().driver().stream_synchronize(self.raw())?;
        }
        Ok(())
    }

    fn copy_bytes(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        if bytes > 0 {
            self.device().driver().copy(self.raw(), to, from, bytes)?;
        }
        Ok(())
    }

    fn fill_bytes(&self, to: &Buffer<u8>, value: &[u8]) -> Result<()> {
        if to.is_empty() {
            return Ok(());
        }
        let fits = |&width: &usize| {
            to.address.is_multiple_of(width as u64)
                && value.len().is_multiple_of(width)
                && value.chunks(width).all(|chunk| chunk == &value[..width])
        };
        let width = [4, 2, 1, 8].into_iter().find(fits).ok_or_else(|| {
            Error::invalid("a fill's value must repeat every 1, 2, 4 or 8 aligned bytes")
                .remedy("Fill one buffer from the host, and copy from it.")
        })?;
        let mut pattern = [0; 8];
        pattern[..width].copy_from_slice(&value[..width]);
        let (from, count, to) = (u64::from_le_bytes(pattern), to.len() / width, to.address);
        if width == 8 {
            // Drivers fill 4 bytes at most.
            let work = Move { to, from, count: count as u64, width: 8, ..Move::default() };
            return self.launch_move(Builtin::Fill, &work);
        }
        Ok(self.device().driver().fill(self.raw(), to, from as u32, width as u32, count)?)
    }
}

fn same_length(to: usize, from: usize) -> Result<()> {
    if to == from {
        return Ok(());
    }
    Err(Error::invalid(format!("cannot copy {from} elements into {to}"))
        .remedy("Take a slice of the longer side."))
}
