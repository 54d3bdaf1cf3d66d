//! Device memory. Callers pass plain pointers, and those into the library's own allocations are
//! traced back to them, so that they are checked and kept alive as Rust's buffers are.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;

use graphloop::{Buffer, Device, Stream, internal};
use parking_lot::RwLock;

use crate::arguments::{array, given};
use crate::call::{Result, call, graphloop_status, invalid};
use crate::device::graphloop_stream;
use crate::handles::get;

#[derive(Clone)]
struct Allocation {
    device: Device,
    buffer: Buffer<u8>,
}

static ALLOCATIONS: RwLock<BTreeMap<u64, Allocation>> = RwLock::new(BTreeMap::new());

fn holder(address: u64) -> Option<Allocation> {
    let allocations = ALLOCATIONS.read();
    let (start, allocation) = allocations.range(..=address).next_back()?;
    (address - start < allocation.buffer.len().max(1) as u64).then(|| allocation.clone())
}

/// The library's memory on `device` that an argument's bytes point into, if they do.
pub(crate) fn pointed_into(device: &Device, argument: &[u8]) -> Option<Buffer<u8>> {
    let address = u64::from_ne_bytes(argument.try_into().ok()?);
    let Allocation { buffer, .. } = holder(address).filter(|holder| holder.device == *device)?;
    buffer.slice((address - buffer.address()) as usize..).ok()
}

/// `bytes` bytes at a caller's device pointer.
pub(crate) fn view(device: &Device, address: u64, bytes: usize, name: &str) -> Result<Buffer<u8>> {
    given((address != 0 || bytes == 0).then_some(()), name)?;
    let Some(Allocation { buffer, .. }) = holder(address) else {
        // SAFETY: the header asks that the caller's own memory outlive the work that uses it.
        return Ok(unsafe { Buffer::from_raw(device, address, bytes, ()) });
    };
    let offset = (address - buffer.address()) as usize;
    buffer.slice(offset..offset.saturating_add(bytes)).map_err(|_| {
        let left = buffer.len() - offset;
        invalid(format!("`{name}` has {left} bytes left in its allocation, not {bytes}"))
    })
}

/// Allocates device memory that holds a copy of `initial`, or zeros if that is NULL. It is ready
/// for any stream on return. It fails during a capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_alloc(
    stream: *mut graphloop_stream,
    bytes: usize,
    initial: *const c_void,
    out: Option<&mut *mut c_void>,
) -> graphloop_status {
    allocate(stream, out, |stream| match initial.is_null() {
        true => Ok(stream.zeros(bytes)?),
        // SAFETY: the caller gives that many bytes.
        false => Ok(stream.upload(unsafe { array(initial.cast(), bytes, "initial") }?)?),
    })
}

/// The same for zeros in pinned memory of the host. A recorded copy from it sends what it holds at
/// each launch. The host may use the pointer while no work does. It cannot be a condition.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_alloc_pinned(
    stream: *mut graphloop_stream,
    bytes: usize,
    out: Option<&mut *mut c_void>,
) -> graphloop_status {
    allocate(stream, out, |stream| Ok(stream.pinned(bytes)?))
}

fn allocate(
    stream: *mut graphloop_stream,
    out: Option<&mut *mut c_void>,
    make: impl FnOnce(&Stream) -> Result<Buffer<u8>>,
) -> graphloop_status {
    call(|| {
        let out = given(out, "out")?;
        *out = ptr::null_mut();
        let stream = &get(stream)?.0;
        let buffer = make(stream)?;
        let address = buffer.address();
        ALLOCATIONS.write().insert(address, Allocation { device: stream.device().clone(), buffer });
        *out = address as *mut c_void;
        Ok(())
    })
}

/// Gives up memory from `graphloop_alloc` or `graphloop_alloc_pinned`, or does nothing for NULL. It
/// is freed when the last graph that uses it is gone.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_free(pointer: *const c_void) -> graphloop_status {
    call(|| {
        let allocation = ALLOCATIONS.write().remove(&(pointer as u64));
        if allocation.is_some() || pointer.is_null() {
            return Ok(());
        }
        Err(invalid(format!("{pointer:?} has been freed already, or is not from graphloop_alloc")))
    })
}

/// Copies host memory to the device after the stream's earlier work, and waits. It fails during a
/// capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_write(
    stream: *mut graphloop_stream,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> graphloop_status {
    call(|| {
        let stream = &get(stream)?.0;
        let to = view(stream.device(), to as u64, bytes, "to")?;
        // SAFETY: the caller gives that many bytes.
        Ok(stream.write(&to, unsafe { array(from.cast(), bytes, "from") }?)?)
    })
}

/// Copies device memory to the host after the stream's earlier work, and waits. It fails during a
/// capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_read(
    stream: *mut graphloop_stream,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> graphloop_status {
    call(|| {
        let stream = &get(stream)?.0;
        given((!to.is_null() || bytes == 0).then_some(()), "to")?;
        let values = stream.read(&view(stream.device(), from as u64, bytes, "from")?)?;
        // SAFETY: the caller has room for that many bytes.
        unsafe { ptr::copy_nonoverlapping(values.as_ptr(), to.cast(), bytes) };
        Ok(())
    })
}

/// Enqueues a copy within device or pinned memory. The two sides must not overlap.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_copy(
    stream: *mut graphloop_stream,
    to: *mut c_void,
    from: *const c_void,
    bytes: usize,
) -> graphloop_status {
    call(|| {
        let stream = &get(stream)?.0;
        let to = view(stream.device(), to as u64, bytes, "to")?;
        Ok(stream.copy(&to, &view(stream.device(), from as u64, bytes, "from")?)?)
    })
}

/// Enqueues a fill of `count` elements with the host's `value`, of 1, 2, 4 or 8 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_fill(
    stream: *mut graphloop_stream,
    to: *mut c_void,
    value: *const c_void,
    value_bytes: usize,
    count: usize,
) -> graphloop_status {
    call(|| {
        let stream = &get(stream)?.0;
        let bytes = value_bytes.checked_mul(count);
        let bytes = bytes.ok_or_else(|| invalid(format!("{count} elements are too many")))?;
        let to = view(stream.device(), to as u64, bytes, "to")?;
        // SAFETY: the caller gives that many bytes.
        Ok(match *unsafe { array(value.cast::<u8>(), value_bytes, "value") }? {
            [a] => stream.fill(&to, a),
            [a, b] => stream.fill(&internal::cast(&to), [a, b]),
            [a, b, c, d] => stream.fill(&internal::cast(&to), [a, b, c, d]),
            [a, b, c, d, e, f, g, h] => stream.fill(&internal::cast(&to), [a, b, c, d, e, f, g, h]),
            _ => return Err(invalid(format!("a value has 1, 2, 4 or 8 bytes, not {value_bytes}"))),
        }?)
    })
}
