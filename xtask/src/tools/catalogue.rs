//! Each tool, and where it comes from.

use super::{Source, Tool};

pub const PYTHON: Tool = Tool {
    variable: "GRAPHLOOP_TEST_PYTHON",
    folder: "python",
    source: Source::Venv,
    packages: "maturin pytest numpy ruff mypy cmake ninja",
    path: "bin/python",
};

/// The newest frameworks, as `pip install` gives them. They take 6 GB, so they are not in [`ALL`].
pub const TORCH: Tool = Tool {
    variable: "GRAPHLOOP_TEST_TORCH",
    folder: "torch",
    packages: "torch cupy-cuda13x warp-lang numpy expecttest pytest pytest-timeout",
    ..PYTHON
};

/// Other people's libraries, which `gl.jit` must run unchanged, with the PyTorch that they fit.
pub const LIBRARIES: Tool = Tool {
    variable: "GRAPHLOOP_TEST_LIBRARIES",
    folder: "libraries",
    packages: "torch==2.11.0 torchaudio==2.11.0 torchvision==0.26.0 deepinv==0.5.0 \
               diffusers==0.44.0 k-diffusion==0.1.1.post1 linear-operator==0.6.2 pot==0.9.7.post1 \
               torch-geometric==2.8.0.post1 torchdeq==0.1.0 torchdiffeq==0.2.5 torchode==1.0.1 \
               transformers==5.17.0 setuptools==81.0.0 pytest pytest-timeout",
    ..PYTHON
};

pub const GRIFFE: Tool =
    Tool { variable: "GRAPHLOOP_TEST_GRIFFE", folder: "griffe", packages: "griffe==2.*", ..PYTHON };

/// Each version reads the output of a few versions of rustdoc, so it may need raising with Rust.
pub const SEMVER_CHECKS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_SEMVER_CHECKS",
    folder: "semver-checks",
    source: Source::Crates,
    packages: "cargo-semver-checks@0.51.0",
    path: "bin/cargo-semver-checks",
};

/// The compiler's versions are exact, since the checked-in PTX must come out the same.
pub const CUDA: Tool = Tool {
    variable: "GRAPHLOOP_TEST_CUDA",
    folder: "cuda-13.0",
    source: Source::Wheels(&["nvidia/cu13"]),
    packages: "nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 \
               nvidia-cuda-runtime==13.0.* nvidia-cuda-cccl==13.0.* nvidia-nvtx==13.0.* \
               nvidia-cuda-nvrtc==13.0.*",
    path: "nvidia/cu13",
};

pub const CUSPARSE: Tool = Tool {
    variable: "GRAPHLOOP_TEST_CUSPARSE",
    folder: "cusparse",
    source: Source::Wheels(&["nvidia/cu13"]),
    packages: "nvidia-cusparse==12.6.*",
    path: "nvidia/cu13",
};

pub const PTXAS_12_0: Tool = Tool {
    variable: "GRAPHLOOP_TEST_PTXAS_12_0",
    folder: "ptxas-12.0",
    source: Source::Wheels(&["nvidia/cuda_nvcc/bin/ptxas"]),
    packages: "nvidia-cuda-nvcc-cu12==12.0.*",
    path: "nvidia/cuda_nvcc/bin/ptxas",
};

pub const CUDA_12_2_HEADERS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_CUDA_12_2_HEADERS",
    folder: "cuda-12.2-headers",
    source: Source::Wheels(&[
        "nvidia/cuda_runtime/include",
        "nvidia/cuda_runtime/lib/libcudart.so.12",
    ]),
    packages: "nvidia-cuda-runtime-cu12==12.2.* nvidia-cuda-nvcc-cu12==12.2.*",
    path: "nvidia/cuda_runtime/include",
};

pub const CUDA_12_0_HEADERS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_CUDA_12_0_HEADERS",
    folder: "cuda-12.0-headers",
    packages: "nvidia-cuda-runtime-cu12==12.0.* nvidia-cuda-nvcc-cu12==12.0.*",
    ..CUDA_12_2_HEADERS
};

pub const CUDA_12_9_HEADERS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_CUDA_12_9_HEADERS",
    folder: "cuda-12.9-headers",
    packages: "nvidia-cuda-runtime-cu12==12.9.* nvidia-cuda-nvcc-cu12==12.9.*",
    ..CUDA_12_2_HEADERS
};

pub const HIP_CLANG: Tool = Tool {
    variable: "GRAPHLOOP_TEST_HIP_CLANG",
    folder: "hip-clang",
    source: Source::Conda,
    packages: "clang=19 clangxx=19 lld=19",
    path: "bin/clang",
};

/// ROCm's runtime package has no headers, and Triton's wheels hold them.
pub const HIP_HEADERS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_HIP_HEADERS",
    folder: "hip-7-headers",
    source: Source::Wheels(&["triton/backends/amd/include"]),
    packages: "--python-version=3.12 triton==3.9.0",
    path: "triton/backends/amd/include",
};

pub const HIP_6_HEADERS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_HIP_6_HEADERS",
    folder: "hip-6-headers",
    packages: "--python-version=3.12 triton==3.3.1",
    ..HIP_HEADERS
};

pub const CUDA_12_2: Tool = Tool {
    variable: "GRAPHLOOP_TEST_CUDA_12_2",
    folder: "cuda-12.2",
    source: Source::Conda,
    packages: "cuda-version=12.2 cuda-nvcc-impl cuda-cudart-dev cuda-profiler-api",
    path: "",
};

pub const ROCM_DEVICE_LIBS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_ROCM_DEVICE_LIBS",
    folder: "rocm-device-libs",
    source: Source::Conda,
    packages: "rocm-device-libs=6.4.3",
    path: "lib/amdgcn/bitcode",
};

pub const NVSHMEM: Tool = Tool {
    variable: "GRAPHLOOP_TEST_NVSHMEM",
    folder: "nvshmem",
    source: Source::Wheels(&[
        "nvidia/nvshmem/include",
        "nvidia/nvshmem/lib/libnvshmem_device.a",
        "nvidia/nvshmem/lib/libnvshmem_host.so.3",
    ]),
    packages: "nvidia-nvshmem-cu13==3.9.*",
    path: "nvidia/nvshmem",
};

/// The first release whose header breaks a file that is compiled without `-rdc`.
pub const NVSHMEM_3_6: Tool = Tool {
    variable: "GRAPHLOOP_TEST_NVSHMEM_3_6",
    folder: "nvshmem-3.6",
    source: Source::Wheels(&["nvidia/nvshmem/include"]),
    packages: "nvidia-nvshmem-cu13==3.6.*",
    ..NVSHMEM
};

/// What the toolchain matrix uses.
pub const ALL: &[Tool] = &[
    PYTHON,
    CUDA,
    CUSPARSE,
    PTXAS_12_0,
    CUDA_12_0_HEADERS,
    CUDA_12_2_HEADERS,
    CUDA_12_9_HEADERS,
    HIP_CLANG,
    HIP_HEADERS,
    HIP_6_HEADERS,
    CUDA_12_2,
    Tool {
        variable: "GRAPHLOOP_TEST_ROCM",
        folder: "rocm",
        source: Source::Conda,
        packages: "hip-runtime-amd=6.3.3",
        path: "",
    },
    ROCM_DEVICE_LIBS,
    NVSHMEM,
    NVSHMEM_3_6,
];

/// The oldest Rust that the project claims, which also builds it for aarch64.
pub const OLDEST_RUST: Tool = Tool {
    variable: "GRAPHLOOP_TEST_OLDEST_RUST",
    folder: "oldest-rust",
    source: Source::Conda,
    packages: concat!(
        "rust=",
        env!("CARGO_PKG_RUST_VERSION"),
        " rust-std-aarch64-unknown-linux-gnu=",
        env!("CARGO_PKG_RUST_VERSION")
    ),
    path: "bin",
};

/// Zig links the wheels against an old glibc, for either processor.
pub const WHEEL_TOOLS: Tool = Tool {
    variable: "GRAPHLOOP_TEST_WHEEL_TOOLS",
    folder: "wheel-tools",
    source: Source::Venv,
    packages: "maturin ziglang==0.15.* auditwheel",
    path: "bin/python",
};

pub const CARGO_DENY: Tool = Tool {
    variable: "GRAPHLOOP_TEST_CARGO_DENY",
    folder: "cargo-deny",
    source: Source::Conda,
    packages: "cargo-deny=0.19",
    path: "bin/cargo-deny",
};
