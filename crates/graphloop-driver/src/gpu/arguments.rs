//! Kernel arguments, to and from the array of pointers that drivers use.

use std::ffi::c_void;

use super::copied;

/// Room for a pointer to each argument, on the stack for most kernels. A `SmallVec` takes more
/// instructions to fill, which shows when a graph is recorded for each launch.
#[derive(Default)]
pub(crate) struct ArgumentPointers {
    few: [*mut c_void; 12],
    many: Vec<*mut c_void>,
}

/// Fills `pointers`, and returns them as `kernelParams`. For no arguments that is null, which a
/// driver refuses, rather than reads, if the kernel does take some.
#[inline]
pub(crate) fn point_to(args: &[&[u8]], pointers: &mut ArgumentPointers) -> *mut *mut c_void {
    let ArgumentPointers { few, many } = pointers;
    let pointers = few.get_mut(..args.len()).unwrap_or_else(|| {
        many.resize(args.len(), std::ptr::null_mut());
        many
    });
    for (pointer, bytes) in pointers.iter_mut().zip(args) {
        *pointer = bytes.as_ptr().cast_mut().cast();
    }
    if args.is_empty() { std::ptr::null_mut() } else { pointers.as_mut_ptr() }
}

/// Copies the arguments behind a node's `kernelParams`.
///
/// # Safety
///
/// `pointers` holds a pointer for each size, to at least that many bytes.
pub(crate) unsafe fn read_arguments(pointers: *mut *mut c_void, sizes: &[usize]) -> Vec<Vec<u8>> {
    // SAFETY: the caller's promise.
    let read = |(index, &size)| unsafe { copied(pointers.add(index).read().cast(), size) };
    sizes.iter().enumerate().map(read).collect()
}
