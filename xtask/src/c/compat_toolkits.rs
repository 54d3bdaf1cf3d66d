//! The toolkits that `cuda_compat.h` is tested with, and the tests' source in each one's spelling.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;

use super::{Installed, own};
use crate::tools::{self, Tool};

pub const WITH_HEADER: [&str; 2] = ["-include", "graphloop/cuda_compat.h"];

#[derive(Clone, Copy)]
pub struct Toolkit {
    pub name: &'static str,
    pub headers: &'static Tool,
    /// The folder of the headers, within the tool's.
    folder: &'static str,
    pub defines: &'static str,
    /// Whether the header supplies the interface.
    pub is_served: bool,
}

pub const NATIVE: Toolkit = Toolkit {
    name: "native",
    headers: &tools::CUDA,
    folder: "include",
    defines: "",
    is_served: false,
};
pub const FORCED: Toolkit =
    Toolkit { name: "forced", defines: "-DGRAPHLOOP_FORCE_COMPAT", is_served: true, ..NATIVE };
pub const CUDA_12_2: Toolkit = Toolkit {
    name: "cuda-12.2",
    headers: &tools::CUDA_12_2_HEADERS,
    folder: "",
    defines: "",
    is_served: true,
};
pub const CUDA_12_0: Toolkit =
    Toolkit { name: "cuda-12.0", headers: &tools::CUDA_12_0_HEADERS, ..CUDA_12_2 };
pub const CUDA_12_9: Toolkit = Toolkit {
    name: "cuda-12.9",
    headers: &tools::CUDA_12_9_HEADERS,
    is_served: false,
    ..CUDA_12_2
};
pub const FORCED_12_9: Toolkit =
    Toolkit { name: "forced-12.9", defines: FORCED.defines, is_served: true, ..CUDA_12_9 };
pub const SCALE_SHAPE: Toolkit =
    Toolkit { name: "scale-shape", defines: "-D__REDSCALE__", is_served: true, ..CUDA_12_9 };
pub const SCALE_SPARSE: Toolkit =
    Toolkit { name: "scale-sparse", defines: "-D__REDSCALE__ -DSPARSE_SHAPE", ..SCALE_SHAPE };
pub const HIP_7: Toolkit = Toolkit {
    name: "hip-7.1",
    headers: &tools::HIP_HEADERS,
    defines: "-D__HIP_PLATFORM_AMD__",
    ..CUDA_12_2
};
pub const HIP_6: Toolkit = Toolkit { name: "hip-6.2", headers: &tools::HIP_6_HEADERS, ..HIP_7 };

impl Toolkit {
    pub fn is_hip(&self) -> bool {
        self.defines == HIP_7.defines
    }

    /// A compiler that finds this toolkit's headers.
    pub fn compiler(
        &self,
        c: &Installed,
        program: &Path,
        flags: &str,
        to: &Path,
    ) -> Result<Command> {
        let mut compiler = c.compiler(program, &format!("{} {flags}", self.defines), to);
        if self.defines.starts_with(SCALE_SHAPE.defines) {
            compiler.arg("-isystem").arg(own("tests/compat/scale"));
        }
        compiler.arg("-isystem").arg(c.tools.path(self.headers)?.join(self.folder));
        Ok(compiler)
    }

    /// The folder of the tests' source. For HIP that is a copy in `to`, with HIP's names.
    pub fn source(&self, to: &Path) -> Result<PathBuf> {
        let original = own("tests/compat");
        if !self.is_hip() {
            return Ok(original);
        }
        for entry in WalkDir::new(&original) {
            let path = entry?.into_path();
            let copy = to.join("source").join(path.strip_prefix(&original)?);
            if path.is_dir() {
                fs::create_dir_all(copy)?;
            } else {
                let text = fs::read_to_string(path)?.replace("<cuda_runtime", "<hip/hip_runtime");
                fs::write(copy, text.replace("cuda", "hip").replace("hip_compat", "cuda_compat"))?;
            }
        }
        Ok(to.join("source"))
    }
}
