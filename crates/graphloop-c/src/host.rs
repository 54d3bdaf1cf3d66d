//! Kernels of the cpu backend.

use std::ffi::c_void;
use std::ptr;

use graphloop::HostLaunch;

use crate::arguments::{Text, UserData, given, graphloop_destructor, put};
use crate::call::{Result, call, call_back, graphloop_status, invalid};
use crate::handles::{add, change, get, remove};
use crate::module::graphloop_source;

/// What a host kernel sees of its launch. It is lent for the kernel's run, and needs no release.
pub struct graphloop_host_launch {
    blocks: [u32; 3],
    threads: [u32; 3],
    arguments: Vec<Argument>,
}

struct Argument {
    bytes: Vec<u8>,
    /// The address and the length of the memory that it points to.
    memory: std::result::Result<(usize, usize), String>,
}

/// Does the work of a whole grid, on the stream's thread. Any status but `GRAPHLOOP_OK` is a kernel
/// fault. Of this library, it may call `graphloop_host_*`, `graphloop_cancel_*` and `graphloop_fail`.
pub type graphloop_host_kernel = Option<
    extern "C" fn(launch: *const graphloop_host_launch, user: *mut c_void) -> graphloop_status,
>;

impl graphloop_host_launch {
    fn new(launch: &HostLaunch<'_>) -> Self {
        let argument = |index| {
            let bytes = launch.bytes(index)?.to_vec();
            let memory = launch.slice::<u8>(index).map(|all| (all.as_ptr() as usize, all.len()));
            Some(Argument { bytes, memory })
        };
        let arguments = (0..).map_while(argument).collect();
        Self { blocks: launch.blocks(), threads: launch.threads(), arguments }
    }

    fn argument(&self, index: usize) -> Result<&Argument> {
        self.arguments.get(index).ok_or_else(|| invalid(format!("there is no argument {index}")))
    }
}

/// Adds a kernel for "cpu". `destructor`, unless it is NULL, is called when no source, module or
/// graph has the kernel any more, or at once after a failure.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_source_add_host(
    source: *mut graphloop_source,
    name: Text,
    kernel: graphloop_host_kernel,
    user: *mut c_void,
    destructor: graphloop_destructor,
) -> graphloop_status {
    call(|| {
        let data = UserData { pointer: user, destructor };
        let (name, kernel) = (name.get("name")?, given(kernel, "kernel")?);
        let run = move |launch: &HostLaunch<'_>| {
            let (data, launch) = (&data, add(graphloop_host_launch::new(launch)));
            let result = call_back("kernel", || kernel(launch, data.pointer));
            remove(launch);
            result.map_err(|error| error.to_string())
        };
        change(&get(source)?.0, |forms| forms.map(|source| source.host(name, run)))
    })
}

/// Gives the three dimensions of a launch's grid, and the three of its blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_host_dimensions(
    launch: *const graphloop_host_launch,
    blocks: *mut u32,
    threads: *mut u32,
) -> graphloop_status {
    call(|| {
        let launch = get(launch)?;
        for (out, value) in [(blocks, launch.blocks), (threads, launch.threads)] {
            // SAFETY: the caller has room for three.
            put(unsafe { out.cast::<[u32; 3]>().as_mut() }, value);
        }
        Ok(())
    })
}

/// Copies an argument that was passed by value, and has exactly `bytes` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphloop_host_value(
    launch: *const graphloop_host_launch,
    index: usize,
    out: *mut c_void,
    bytes: usize,
) -> graphloop_status {
    call(|| {
        let launch = get(launch)?;
        let value = &launch.argument(index)?.bytes;
        given((!out.is_null()).then_some(()), "out")?;
        if value.len() != bytes {
            return Err(invalid(format!(
                "argument {index} has {} bytes, not {bytes}",
                value.len()
            )));
        }
        // SAFETY: the caller has room for that many bytes.
        unsafe { ptr::copy_nonoverlapping(value.as_ptr(), out.cast(), bytes) };
        Ok(())
    })
}

/// Gives an argument that points into the device's memory, and the bytes from there to the end of
/// its allocation.
#[unsafe(no_mangle)]
pub extern "C" fn graphloop_host_pointer(
    launch: *const graphloop_host_launch,
    index: usize,
    pointer: Option<&mut *mut c_void>,
    bytes: Option<&mut usize>,
) -> graphloop_status {
    call(|| {
        let (address, len) = get(launch)?.argument(index)?.memory.clone().map_err(invalid)?;
        put(pointer, address as *mut c_void);
        put(bytes, len);
        Ok(())
    })
}
