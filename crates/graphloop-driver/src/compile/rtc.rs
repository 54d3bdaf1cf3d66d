//! NVRTC and hipRTC, which are loaded on first use. They have the same calls under two prefixes.

#![allow(missing_docs, non_camel_case_types, non_snake_case)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::Library;
use parking_lot::Mutex;

use super::cache::cached;
use crate::gpu::declare::declare;
use crate::gpu::{self, call, code};
use crate::hip::loader;
use crate::{DEVICE_HEADER, DriverError, Failure};

declare! {
    types {
        Status = i32 as "hiprtcResult";
        hiprtcProgram = usize;
    }
    constants {
        HIPRTC_ERROR_OUT_OF_MEMORY: i32 = 1;
        HIPRTC_ERROR_INVALID_OPTION: i32 = 5;
        HIPRTC_ERROR_COMPILATION: i32 = 6;
    }
    structs {}
    required {
        hiprtcGetErrorString(Status) -> *const c_char;
        hiprtcVersion(*mut i32, *mut i32);
        hiprtcCreateProgram(
            *mut hiprtcProgram, *const c_char, *const c_char, i32, *mut *const c_char,
            *mut *const c_char,
        );
        hiprtcDestroyProgram(*mut hiprtcProgram);
        hiprtcCompileProgram(hiprtcProgram, i32, *mut *const c_char);
        hiprtcGetProgramLogSize(hiprtcProgram, *mut usize);
        hiprtcGetProgramLog(hiprtcProgram, *mut c_char);
        hiprtcGetCodeSize(hiprtcProgram, *mut usize);
        hiprtcGetCode(hiprtcProgram, *mut c_char);
    }
    optional {}
}

const STANDARD: &str = include_str!("standard.h");
/// Each of these stands for `standard.h`.
const STANDARD_NAMES: &str = "assert.h cassert float.h cfloat limits.h climits math.h cmath stddef.h \
                              cstddef stdint.h cstdint stdio.h cstdio";
const NVRTC_VARIABLE: &str = "GRAPHLOOP_NVRTC_LIBRARY";
/// An NVRTC that is older than the GPU does not know it, and makes PTX for one of these.
const EARLIER_ARCHITECTURES: [u32; 3] = [90, 80, 75];

/// Compiles source, which may include `graphloop/device.cuh`, to a code object for an architecture
/// such as `gfx1100`. `GRAPHLOOP_HIPRTC_LIBRARY` overrides the compiler's path.
pub fn code_object(source: &str, architecture: &str) -> crate::Result<Vec<u8>> {
    static LIBRARY: OnceLock<crate::Result<&Library>> = OnceLock::new();
    let load = || {
        let mut paths = loader::candidates("hiprtc");
        if let Some(runtime) = std::env::var_os(loader::VARIABLE) {
            let beside = |file| Path::new(&runtime).with_file_name(file).display().to_string();
            paths.splice(..0, ["libhiprtc.so.7", "libhiprtc.so.6"].map(beside));
        }
        gpu::load_library("GRAPHLOOP_HIPRTC_LIBRARY", &paths)
    };
    // Its version is that of the interface, and so cannot tell a cache one compiler from another.
    Compiler::new(LIBRARY.get_or_init(load).clone()?, "hiprtc", &["Code"])?
        .compile(source, &[format!("--offload-arch={architecture}")])
}

/// What NVRTC makes.
#[derive(Debug)]
pub struct Compiled {
    /// The machine code, which is empty if none was asked for.
    pub cubin: Vec<u8>,
    /// The PTX that it was assembled from.
    pub ptx: Vec<u8>,
}

/// Compiles source for `sm`, with the NVRTC of this major version of CUDA.
/// `GRAPHLOOP_NVRTC_LIBRARY` overrides the compiler's path.
pub fn cubin(source: &str, sm: u32, cuda: u32) -> crate::Result<Compiled> {
    nvrtc(cuda)?.compile_once(source, format!("sm_{sm}"))
}

/// The same to PTX alone, with an earlier NVRTC if that one is missing.
pub fn ptx(source: &str, sm: u32, cuda: u32) -> crate::Result<Vec<u8>> {
    let earlier = |error| (12..cuda).rev().find_map(|it| nvrtc(it).ok()).ok_or(error);
    let compiler = nvrtc(cuda).or_else(earlier)?;
    let compile = |sm| compiler.compile_once(source, format!("compute_{sm}")).map(|made| made.ptx);
    let lower = EARLIER_ARCHITECTURES.into_iter().filter(|&earlier| earlier < sm);
    lower.fold(compile(sm), |made, sm| match made {
        Err(error) if error.code == HIPRTC_ERROR_INVALID_OPTION => compile(sm),
        made => made,
    })
}

fn toolkit() -> PathBuf {
    let named = ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(std::env::var_os);
    named.unwrap_or("/usr/local/cuda".into()).into()
}

fn nvrtc(cuda: u32) -> crate::Result<Compiler> {
    static LOADED: Mutex<BTreeMap<u32, &Library>> = Mutex::new(BTreeMap::new());
    let compiler = |library| Compiler::new(library, "nvrtc", &["PTX", "CUBIN"]);
    let mut loaded = LOADED.lock();
    if let Some(library) = loaded.get(&cuda) {
        return compiler(library);
    }
    let file = match cfg!(windows) {
        true => format!("nvrtc64_{cuda}0_0.dll"),
        false => format!("libnvrtc.so.{cuda}"),
    };
    let within = |folder| toolkit().join(folder).join(&file).display().to_string();
    let paths = [file.clone(), within("lib64"), within("lib")];
    let library = gpu::load_library(NVRTC_VARIABLE, &paths)?;

    // NVRTC opens this by its bare name, which from another folder works only once it is loaded.
    let (major, minor) = compiler(library)?.version()?;
    let builtins = format!("libnvrtc-builtins.so.{major}.{minor}");
    let mut places = std::env::var_os(NVRTC_VARIABLE).into_iter().chain(paths.map(Into::into));
    // SAFETY: it is a part of NVRTC.
    let open = |path| unsafe { Library::new(Path::new(&path).with_file_name(&builtins)) }.ok();
    std::mem::forget(places.find_map(open));
    compiler(loaded.entry(cuda).or_insert(library))
}

struct Compiler {
    api: Api,
    /// The same calls for each form of the compiled code.
    outputs: Vec<Api>,
    prefix: &'static str,
}

impl Compiler {
    /// `outputs` are the words for the compiled code in the names of its calls.
    fn new(
        library: &'static Library,
        prefix: &'static str,
        outputs: &[&str],
    ) -> crate::Result<Self> {
        let resolve = |output: &&str| {
            let own = |name: &str| name.replace("hiprtc", prefix).replace("Code", output);
            // SAFETY: these are the compiler's own symbols, and it stays loaded.
            unsafe { Api::resolve(|name, _| gpu::symbol(library, &own(name))) }.map_err(|name| {
                let detail = format!("the library has no {}", own(name));
                gpu::refusal(prefix, Failure::DriverTooOld, "missing symbol", detail)
            })
        };
        let api = resolve(&outputs[0])?;
        Ok(Self { api, outputs: outputs.iter().map(resolve).collect::<Result<_, _>>()?, prefix })
    }

    fn version(&self) -> crate::Result<(i32, i32)> {
        let (mut major, mut minor) = (0, 0);
        call!(self, hiprtcVersion(&mut major, &mut minor)).map(|()| (major, minor))
    }

    /// For NVRTC, through the cache.
    fn compile_once(&self, source: &str, architecture: String) -> crate::Result<Compiled> {
        let (major, minor) = self.version()?;
        let headers = ["include", "include/cccl"].map(|folder| toolkit().join(folder));
        let mut options = vec![format!("--gpu-architecture={architecture}"), "-w".into()];
        options.extend(headers.iter().map(|folder| format!("-I{}", folder.display())));
        let key = format!("NVRTC {major}.{minor} {options:?}\n{DEVICE_HEADER}{STANDARD}\n{source}");
        let both = cached(&key, || self.compile(source, &options))?;
        let mut parts = both.splitn(2, |&byte| byte == 0).map(Vec::from);
        let [ptx, cubin] = std::array::from_fn(|_| parts.next().unwrap_or_default());
        Ok(Compiled { cubin, ptx })
    }

    /// Gives the outputs one after another. PTX ends in NUL.
    fn compile(&self, source: &str, options: &[String]) -> crate::Result<Vec<u8>> {
        let standard = STANDARD_NAMES.split(' ').map(|name| (name, STANDARD));
        let mut headers = Vec::from_iter(standard.chain([("graphloop/device.cuh", DEVICE_HEADER)]));
        // The compiler has these built in. hipRTC takes no empty header.
        headers.push(("cuda_runtime.h", "\n"));
        headers.extend((self.prefix == "hiprtc").then_some(("cuda_fp16.h", "\n")));
        let (_names, mut names) = self.c_texts(headers.iter().map(|header| header.0))?;
        let (_texts, mut texts) = self.c_texts(headers.iter().map(|header| header.1))?;
        let (count, texts, names) = (names.len() as i32, texts.as_mut_ptr(), names.as_mut_ptr());
        let (source, file, mut raw) = (self.c_text(source)?, c"source.cu".as_ptr(), 0);
        call!(self, hiprtcCreateProgram(&mut raw, source.as_ptr(), file, count, texts, names))?;
        let program = Program { api: &self.api, raw };

        let (_options, mut options) =
            self.c_texts(options.iter().map(String::as_str).chain(["-std=c++17"]))?;
        call!(self, hiprtcCompileProgram(program.raw, options.len() as i32, options.as_mut_ptr()))
            .map_err(|error| gpu::explained(error, &self.log(&program).unwrap_or_default()))?;

        let mut code = Vec::new();
        for api in &self.outputs {
            let (output, start, mut size) = (Calls { api }, code.len(), 0);
            self.check("", code!(output, hiprtcGetCodeSize(program.raw, &mut size)))?;
            if size > 0 {
                code.resize(start + size, 0_u8);
                self.check(
                    "",
                    code!(output, hiprtcGetCode(program.raw, code[start..].as_mut_ptr().cast())),
                )?;
            }
        }
        Ok(code)
    }

    fn log(&self, program: &Program<'_>) -> crate::Result<String> {
        let mut size = 0;
        call!(self, hiprtcGetProgramLogSize(program.raw, &mut size))?;
        let mut log = vec![0_u8; size + 1];
        call!(self, hiprtcGetProgramLog(program.raw, log.as_mut_ptr().cast()))?;
        Ok(gpu::text(&log))
    }

    fn c_text(&self, text: &str) -> crate::Result<CString> {
        CString::new(text).map_err(|error| {
            gpu::refusal(self.prefix, Failure::BadImage, "invalid source", error.to_string())
        })
    }

    /// The strings, and pointers to them.
    fn c_texts<'a>(
        &self,
        texts: impl Iterator<Item = &'a str>,
    ) -> crate::Result<(Vec<CString>, Vec<*const c_char>)> {
        let owned = texts.map(|text| self.c_text(text)).collect::<crate::Result<Vec<_>>>()?;
        let pointers = owned.iter().map(|text| text.as_ptr()).collect();
        Ok((owned, pointers))
    }

    fn check(&self, _: &str, code: Status) -> crate::Result<()> {
        let failure = match code {
            0 => return Ok(()),
            HIPRTC_ERROR_OUT_OF_MEMORY => Failure::OutOfMemory,
            HIPRTC_ERROR_COMPILATION => Failure::BadImage,
            _ => Failure::Other,
        };
        // SAFETY: the compiler has a static C string for every code.
        let name = unsafe { CStr::from_ptr((self.api.hiprtcGetErrorString)(code)) };
        let name = name.to_string_lossy().into_owned();
        Err(DriverError { call: self.prefix, code, name, failure, detail: None, node: None })
    }
}

struct Calls<'a> {
    api: &'a Api,
}

struct Program<'a> {
    api: &'a Api,
    raw: hiprtcProgram,
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        code!(self, hiprtcDestroyProgram(&mut self.raw));
    }
}
