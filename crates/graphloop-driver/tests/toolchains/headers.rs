//! Checks every declared signature, constant and layout by compiling it against the real headers.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use graphloop_driver::cuda::sys::{Declared, Function};
use graphloop_driver::{EdgeData, cuda, hip};
use libtest_mimic::Trial;

use crate::tools::{CUDA, HIP_HEADERS, Outcome, path, run, trial, write};

const HIP_6_HEADERS: &str = "GRAPHLOOP_TEST_HIP_6_HEADERS";

const PRELUDE: &str = "
#include <cstddef>
#include <cstdint>
#include <type_traits>
using u8 = uint8_t; using u16 = uint16_t; using u32 = uint32_t; using i32 = int32_t;
using u64 = unsigned long long; using usize = size_t; using f32 = float;
using c_char = char; using c_void = void;
";

pub fn trials() -> Vec<Trial> {
    let hip = |name, headers: &'static str| {
        trial(name, &[headers, "g++"], move |scratch| {
            compile(scratch, &path(headers), &hip_source("hip_runtime_api", &hip::sys::DECLARED))
        })
    };
    vec![
        trial("cuda_declarations_match_the_headers", &[CUDA, "g++"], |scratch| {
            compile(scratch, &path(CUDA).join("include"), &cuda_source())
        }),
        hip("hip_declarations_match_the_headers_of_hip_7", HIP_HEADERS),
        hip("hip_declarations_match_the_headers_of_hip_6", HIP_6_HEADERS),
        trial("hiprtc_declarations_match_the_header", &[HIP_6_HEADERS, "g++"], |scratch| {
            compile(
                scratch,
                &path(HIP_6_HEADERS),
                &hip_source("hiprtc", &graphloop_driver::compile::rtc::DECLARED),
            )
        }),
    ]
}

fn compile(scratch: &Path, include: &Path, source: &str) -> Outcome {
    let mut compiler = Command::new("g++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-isystem"]);
    run(compiler.arg(include).arg(write(scratch, "check.cpp", source)?)).map(drop)
}

fn cuda_source() -> String {
    let versioned = |function: &Function| {
        let name = function.name.split('_').next().unwrap();
        format!("PFN_{name}_v{}", function.version)
    };
    let EdgeData { from_port, kind, .. } = EdgeData::EARLY;
    format!(
        "#include <cuda.h>\n#include <cudaTypedefs.h>\n{}
        static_assert(offsetof(CUkernelNodeAttrValue, deviceUpdatableKernelNode.devNode) == 8);
        static_assert(offsetof(CUgraphEdgeData, from_port) == {} && offsetof(CUgraphEdgeData, type) == {});
        static_assert(CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC == {from_port});
        static_assert(CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC == {kind});
        {}",
        assertions(&cuda::sys::DECLARED, versioned),
        std::mem::offset_of!(EdgeData, from_port),
        std::mem::offset_of!(EdgeData, kind),
        capture_modes(["CU_STREAM_CAPTURE_MODE_GLOBAL", "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL", "CU_STREAM_CAPTURE_MODE_RELAXED"]),
    )
}

fn hip_source(header: &str, declared: &Declared) -> String {
    // A cast picks among a function's C++ overloads, and fails unless one matches exactly.
    let exact = |function: &Function| {
        format!("decltype(static_cast<{}>(&{}))", signature(function), function.name)
    };
    let modes = [
        "hipStreamCaptureModeGlobal",
        "hipStreamCaptureModeThreadLocal",
        "hipStreamCaptureModeRelaxed",
    ];
    format!(
        "#define __HIP_DISABLE_CPP_FUNCTIONS__\n#include <hip/hip_runtime_api.h>\n#include <hip/{header}.h>\n{}{}",
        assertions(declared, exact),
        capture_modes(modes),
    )
}

fn capture_modes(names: [&str; 3]) -> String {
    use graphloop_driver::CaptureMode::{Global, Relaxed, ThreadLocal};
    let check = |(name, mode)| format!("static_assert({name} == {});\n", mode as i32);
    names.into_iter().zip([Global, ThreadLocal, Relaxed]).map(check).collect()
}

/// `real_type` spells the headers' type for a pointer to a function.
fn assertions(declared: &Declared, real_type: impl Fn(&Function) -> String) -> String {
    let mut source = PRELUDE.to_owned();
    for (name, spelling, _) in declared.types {
        if let Some(spelling) = spelling {
            writeln!(source, "using {name} = {spelling};").unwrap();
        }
    }
    let mut check = |claim: String| writeln!(source, "static_assert({claim});").unwrap();
    for (name, _, size) in declared.types {
        check(format!("sizeof({name}) == {size}"));
    }
    for (name, value) in declared.constants {
        check(format!("{name} == {value}"));
    }
    for layout in declared.structs {
        let name = layout.name;
        // A union that grows between versions has room for its largest form.
        let is_union = layout.fields.get(1).is_some_and(|field| field.0 == "_rest_of_union");
        check(format!("sizeof({name}) {} {}", if is_union { "<=" } else { "==" }, layout.size));
        for (field, offset, size) in layout.fields.iter().filter(|field| !field.0.starts_with('_'))
        {
            let field = field.trim_start_matches("r#");
            check(format!(
                "offsetof({name}, {field}) == {offset} && sizeof({name}::{field}) == {size}"
            ));
        }
    }
    for function in declared.functions {
        check(format!("std::is_same_v<{}, {}>", real_type(function), signature(function)));
    }
    source
}

fn signature(function: &Function) -> String {
    let parameters: Vec<String> = function.parameters.iter().map(|rust| c_type(rust)).collect();
    format!("{} (*)({})", c_type(function.result), parameters.join(", "))
}

fn c_type(rust: &str) -> String {
    match rust.trim().strip_prefix('*').and_then(|rest| rest.trim().split_once(char::is_whitespace))
    {
        Some(("const", target)) => format!("{} const*", c_type(target)),
        Some((_, target)) => format!("{}*", c_type(target)),
        None => rust.trim().into(),
    }
}
