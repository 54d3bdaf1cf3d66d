//! Modules, their kernels, and launching those.

use std::ffi::{c_char, c_void};

use graphloop::internal::BytesArg;
use graphloop::{Arg, Grid, Kernel, Module, Source};
use graphloop_driver::control::Guard;
use parking_lot::Mutex;

use crate::arguments::{Text, array, given, put};
use crate::call::{Result, call, graphloop_status};
use crate::device::{graphloop_device, graphloop_stream};
use crate::handles::{change, create, get};
use crate::memory::pointed_into;

/// The kernels of one module. CUDA C++ serves every backend. Each other form serves one, which then
/// prefers it. What it is given is copied.
pub struct graphloop_source(pub(crate) Mutex<Forms>);

#[derive(Clone, Default)]
pub(crate) struct Forms {
    ptx: Option<Vec<u8>>,
    binary: Option<Vec<u8>>,
    /// The forms that a source owns itself.
    rest: Source<'static>,
}

impl Forms {
    pub fn map(self, with: impl FnOnce(Source<'static>) -> Source<'static>) -> Self {
        Self { rest: with(self.rest), ..self }
    }
}

/// Loaded kernels.
pub struct graphloop_module(Module);

/// A kernel, which keeps its module loaded.
pub struct graphloop_kernel(pub(crate) Kernel);

/// The size of `graphloop_guard_argument()`.
pub const GRAPHLOOP_GUARD_BYTES: usize = 16;
const _: () = assert!(size_of::<Guard>() == GRAPHLOOP_GUARD_BYTES);

/// Creates a source with no form yet.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_source_create(
    out: Option<&mut *mut graphloop_source>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_source(Mutex::default()))))
}

/// Sets CUDA C++, which `graphloop_module_load` compiles: with NVRTC for "cuda", hipRTC for "hip",
/// and the host's `c++` for "cpu". Declare the kernels `extern "C"`.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_source_set_cuda(
    source: *mut graphloop_source,
    cuda: Text,
) -> graphloop_status {
    call(|| {
        let cuda = cuda.lossy("cuda")?;
        change(&get(source)?.0, |forms| forms.map(|source| source.cuda(cuda)))
    })
}

/// Sets PTX, for "cuda". Its kernels become guardable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_source_set_ptx(
    source: *mut graphloop_source,
    ptx: *const c_char,
    bytes: usize,
) -> graphloop_status {
    call(|| {
        // SAFETY: the caller gives that many bytes.
        get(source)?.0.lock().ptx = Some(unsafe { array(ptx.cast(), bytes, "ptx") }?.to_vec());
        Ok(())
    })
}

/// Sets a cubin or fatbin for "cuda", or a code object for "hip", used if there is no PTX or HIP
/// source.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_source_set_binary(
    source: *mut graphloop_source,
    binary: *const c_void,
    bytes: usize,
) -> graphloop_status {
    call(|| {
        // SAFETY: the caller gives that many bytes.
        let binary = unsafe { array(binary.cast(), bytes, "binary") }?;
        get(source)?.0.lock().binary = Some(binary.to_vec());
        Ok(())
    })
}

/// Sets HIP source, for "hip".
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_source_set_hip(
    source: *mut graphloop_source,
    hip: Text,
) -> graphloop_status {
    call(|| {
        let hip = hip.lossy("hip")?;
        change(&get(source)?.0, |forms| forms.map(|source| source.hip(hip)))
    })
}

/// With false, PTX loads exactly as it is, and host kernels behave like closed kernels.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_source_set_guardable(
    source: *mut graphloop_source,
    guardable: bool,
) -> graphloop_status {
    call(|| change(&get(source)?.0, |forms| forms.map(|source| source.guardable(guardable))))
}

/// Loads the form of `source` that the device's backend understands.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_module_load(
    device: *mut graphloop_device,
    source: *const graphloop_source,
    out: Option<&mut *mut graphloop_module>,
) -> graphloop_status {
    call(|| {
        create(out, || {
            let Forms { ptx, binary, rest } = get(source)?.0.lock().clone();
            let source = ptx.iter().fold(rest, |source, ptx| source.ptx(ptx));
            let source = binary.iter().fold(source, |source, binary| source.binary(binary));
            Ok(graphloop_module(get(device)?.0.load(&source)?))
        })
    })
}

/// Finds a kernel.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_module_kernel(
    module: *const graphloop_module,
    name: Text,
    out: Option<&mut *mut graphloop_kernel>,
) -> graphloop_status {
    call(|| create(out, || Ok(graphloop_kernel(get(module)?.0.kernel(name.get("name")?)?))))
}

/// Finds a global variable. It lives as long as the module, its kernels or a graph that has one.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_module_global(
    module: *const graphloop_module,
    name: Text,
    pointer: Option<&mut *mut c_void>,
    bytes: Option<&mut usize>,
) -> graphloop_status {
    call(|| {
        let global = get(module)?.0.global::<u8>(name.get("name")?)?;
        put(pointer, global.address() as *mut c_void);
        put(bytes, global.len());
        Ok(())
    })
}

/// Makes a `CUfunction` that other code loaded guardable, for as long as the handle or a graph that
/// uses it lives. It must stay loaded that long, and come from the kernel `name` of this PTX.
/// `fmad` is false if that was assembled with `--fmad=false`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_kernel_adopt(
    device: *mut graphloop_device,
    function: *mut c_void,
    ptx: *const c_char,
    bytes: usize,
    name: Text,
    fmad: bool,
    out: Option<&mut *mut graphloop_kernel>,
) -> graphloop_status {
    call(|| {
        create(out, || {
            let (device, name) = (get(device)?, name.get("name")?);
            // SAFETY: the caller gives that many bytes, and vouches for the function.
            let kernel =
                unsafe { device.0.adopt(function, array(ptx.cast(), bytes, "ptx")?, name, fmad) };
            Ok(graphloop_kernel(kernel?))
        })
    })
}

/// Describes a kernel. `why_not_guardable` is NULL if it has a guardable twin.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_kernel_describe(
    kernel: *const graphloop_kernel,
    name: Option<&mut *const c_char>,
    why_not_guardable: Option<&mut *const c_char>,
) -> graphloop_status {
    call(|| {
        let kernel = get(kernel)?;
        put(name, kernel.text(kernel.0.name()));
        put(why_not_guardable, kernel.text_or_null(kernel.0.why_not_guardable()));
        Ok(())
    })
}

/// The argument for the `graphloop::Guard` parameter of a kernel that uses graphloop/device.cuh.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_guard_argument() -> *const c_void {
    std::ptr::from_ref::<Guard>(&Guard::MARKER).cast()
}

/// Enqueues a kernel. `blocks` and `threads` have three elements each. Argument `i` is the
/// `sizes[i]` bytes at `arguments[i]`. A graph that records it keeps its module alive, and the
/// memory from `graphloop_alloc` that its pointer arguments point into.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_launch(
    stream: *mut graphloop_stream,
    kernel: *const graphloop_kernel,
    blocks: *const u32,
    threads: *const u32,
    shared_bytes: u32,
    count: usize,
    arguments: *const *const c_void,
    sizes: *const usize,
) -> graphloop_status {
    call(|| {
        let (stream, kernel) = (&get(stream)?.0, &get(kernel)?.0);
        // SAFETY: the caller gives arrays of these lengths.
        let (blocks, threads, arguments, sizes) = unsafe {
            (
                *given(blocks.cast::<[u32; 3]>().as_ref(), "blocks")?,
                *given(threads.cast::<[u32; 3]>().as_ref(), "threads")?,
                array(arguments, count, "arguments")?,
                array(sizes, count, "sizes")?,
            )
        };
        let argument = |(&start, &size): (&*const c_void, &usize)| {
            // SAFETY: each argument has its size.
            let bytes = unsafe { array(start.cast(), size, "arguments[i]") }?;
            Ok((BytesArg(bytes), pointed_into(stream.device(), bytes)))
        };
        let arguments: Vec<_> = arguments.iter().zip(sizes).map(argument).collect::<Result<_>>()?;
        let arguments: Vec<&dyn Arg> = arguments
            .iter()
            .map(|(bytes, buffer)| buffer.as_ref().map_or(bytes as &dyn Arg, |buffer| buffer))
            .collect();
        let grid = Grid::new_3d(blocks, threads).shared_bytes(shared_bytes);
        // SAFETY: the caller answers for the kernel, as with any launch in C.
        Ok(unsafe { stream.launch(kernel, grid, &arguments) }?)
    })
}
