//! CUDA C++ as kernels of the cpu backend.

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use super::host::{HostLibrary, compile, write};
use super::rewrite::to_cpp;
use crate::{DEVICE_HEADER, HostCall, HostKernel, Result, gpu};

const HEADERS: [(&str, &str); 4] = [
    ("builtins.h", include_str!("builtins.h")),
    ("cuda_fp16.h", include_str!("half.h")),
    ("cuda_runtime.h", ""),
    ("graphloop/device.cuh", DEVICE_HEADER),
];

// `builtins.h` has these three too.
#[repr(C)]
struct Launch {
    grid: [u32; 3],
    block: [u32; 3],
    arguments: *const *const u8,
    fault: [u8; 512],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Parameter {
    bytes: u32,
    is_pointer: u32,
}

#[repr(C)]
struct Entry {
    next: *const Entry,
    name: *const c_char,
    parameters: *const Parameter,
    count: u32,
    max_threads: u32,
    run: Run,
}

type Run = unsafe extern "C" fn(*mut Launch) -> bool;

/// Compiles source, which may include `graphloop/device.cuh`, and gives its `extern "C"` kernels.
pub fn host_kernels(source: &str) -> Result<Vec<HostKernel>> {
    let key = HEADERS.map(|(_, text)| text).join("\n") + source;
    let library = Arc::new(HostLibrary::build_by(&key, |folder| {
        HEADERS.iter().try_for_each(|(name, text)| write(&folder.join(name), text))?;
        write(&folder.join("source.cu"), source)?;
        let text = compile(
            folder,
            "-E -I. -include fibers.h -include builtins.h -x c++ source.cu -o made",
        )?;
        write(&folder.join("source.ii"), to_cpp(&String::from_utf8_lossy(&text)))?;
        compile(folder, "-O1 source.ii -o made")
    })?);
    let list = library.symbol("graphloop_entries");
    let list =
        list.ok_or_else(|| gpu::missing_symbol("graphloop_entries", "the compiled source"))?;
    // SAFETY: `builtins.h` gives it this signature.
    let mut next = unsafe { std::mem::transmute::<usize, extern "C" fn() -> *const Entry>(list) }();
    let mut kernels = Vec::new();
    // SAFETY: the list, and all that it points to, lasts as long as the library.
    while let Some(entry) = unsafe { next.as_ref() } {
        // SAFETY: likewise.
        let (name, parameters) = unsafe {
            (CStr::from_ptr(entry.name), gpu::copied(entry.parameters, entry.count as usize))
        };
        let sizes = parameters.iter().map(|parameter| parameter.bytes as usize).collect();
        let compiled = Compiled { run: entry.run, parameters, _library: library.clone() };
        kernels.push(HostKernel {
            parameters: Some(sizes),
            max_threads: Some(entry.max_threads),
            ..HostKernel::new(&name.to_string_lossy(), Arc::new(move |call| compiled.launch(call)))
        });
        next = entry.next;
    }
    Ok(kernels)
}

struct Compiled {
    run: Run,
    parameters: Vec<Parameter>,
    _library: Arc<HostLibrary>,
}

impl Compiled {
    fn launch(&self, call: &dyn HostCall) -> std::result::Result<(), String> {
        let mut arguments = Vec::new();
        for (index, parameter) in self.parameters.iter().enumerate() {
            let bytes = call.arg(index).ok_or_else(|| format!("there is no argument {index}"))?;
            if parameter.is_pointer != 0 {
                // A pointer may be null, or just past the end.
                let address: u64 = bytemuck::pod_read_unaligned(bytes);
                if address != 0 && call.bytes_at(address).or(call.bytes_at(address - 1)).is_none() {
                    return Err(format!("argument {index} is a bad address: {address:#x}"));
                }
            }
            arguments.push(bytes.as_ptr());
        }
        let (grid, block, arguments) = (call.grid(), call.block(), arguments.as_ptr());
        let mut launch = Launch { grid, block, arguments, fault: [0; 512] };
        // SAFETY: the backend has checked the arguments' sizes, and whoever launched the kernel
        // vouches for what it does with them.
        if unsafe { (self.run)(&mut launch) } { Ok(()) } else { Err(gpu::text(&launch.fault)) }
    }
}
