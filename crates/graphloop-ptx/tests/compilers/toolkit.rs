//! Runs nvcc, NVRTC and ptxas from the toolkit that `GRAPHLOOP_TEST_CUDA` names.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, ptr};

use libloading::Library;

pub fn root() -> Option<PathBuf> {
    env::var_os("GRAPHLOOP_TEST_CUDA").filter(|root| !root.is_empty()).map(PathBuf::from)
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Runs a tool that turns one file into another. The error is what it printed.
fn convert(tool: &str, flags: &str, input: &Path) -> Result<Vec<u8>, String> {
    let folder = tempfile::tempdir().unwrap();
    let made = folder.path().join("made");
    let mut command = Command::new(root().unwrap().join("bin").join(tool));
    let output = command.args(flags.split_whitespace()).arg(input).arg("-o").arg(&made).output();
    match output.unwrap() {
        output if output.status.success() => Ok(fs::read(made).unwrap_or_default()),
        output => Err(format!("{tool} {flags}: {}", String::from_utf8_lossy(&output.stderr))),
    }
}

pub fn nvcc(name: &str, flags: &str) -> Vec<u8> {
    convert("nvcc", &format!("-ptx {flags}"), &fixture(name)).unwrap()
}

pub fn ptxas(text: &str, flags: &str) -> Result<Vec<u8>, String> {
    let input = tempfile::NamedTempFile::with_suffix(".ptx").unwrap();
    fs::write(&input, text).unwrap();
    convert("ptxas", flags, input.path())
}

/// The PTX as NVRTC gives it, with its closing NUL.
pub fn nvrtc(name: &str, flag: &CStr) -> Vec<u8> {
    type Program = *mut c_void;
    type Strings = *const *const c_char;
    type Create = unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int;
    type Compile = unsafe extern "C" fn(Program, c_int, Strings) -> c_int;
    type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;
    type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

    let source = CString::new(fs::read(fixture(name)).unwrap()).unwrap();
    let lib = root().unwrap().join("lib");
    // SAFETY: the signatures are those of nvrtc.h, and the buffer has the size that NVRTC asks for.
    unsafe {
        // NVRTC opens this by its bare name, which works once it is loaded.
        let _builtins = Library::new(lib.join("libnvrtc-builtins.so.13.0")).unwrap();
        let nvrtc = Library::new(lib.join("libnvrtc.so.13")).unwrap();
        let (mut program, mut size, none) = (ptr::null_mut(), 0, ptr::null());
        let create = nvrtc.get::<Create>(b"nvrtcCreateProgram").unwrap();
        assert_eq!(create(&mut program, source.as_ptr(), ptr::null(), 0, none, none), 0);
        let compile = nvrtc.get::<Compile>(b"nvrtcCompileProgram").unwrap();
        assert_eq!(compile(program, 1, &flag.as_ptr()), 0);
        assert_eq!(nvrtc.get::<Get<usize>>(b"nvrtcGetPTXSize").unwrap()(program, &mut size), 0);
        let mut ptx = vec![0; size];
        assert_eq!(nvrtc.get::<Get<u8>>(b"nvrtcGetPTX").unwrap()(program, ptx.as_mut_ptr()), 0);
        assert_eq!(nvrtc.get::<Destroy>(b"nvrtcDestroyProgram").unwrap()(&mut program), 0);
        ptx
    }
}

/// The machine code of a kernel in a cubin.
pub fn machine_code<'a>(cubin: &'a [u8], kernel: &str) -> &'a [u8] {
    let field = |at: usize, width: usize| {
        cubin[at..][..width].iter().rev().fold(0, |all, byte| all << 8 | usize::from(*byte))
    };
    let header = |section: usize| field(0x28, 8) + section * field(0x3a, 2);
    let contents = |at: usize| &cubin[field(at + 0x18, 8)..][..field(at + 0x20, 8)];
    let names = contents(header(field(0x3e, 2)));
    let wanted = format!(".text.{kernel}\0");
    let is_wanted = |at: &usize| names[field(*at, 4)..].starts_with(wanted.as_bytes());
    contents((0..field(0x3c, 2)).map(header).find(is_wanted).expect(kernel))
}
