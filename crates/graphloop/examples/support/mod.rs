//! What the examples share: their choice of device.

// Each example uses a part of this module.
#![allow(dead_code)]

use graphloop::{Backend, Device};

/// The backend that `GRAPHLOOP_BACKEND` names, or else the best one here. Prints which it is.
pub fn device() -> anyhow::Result<Device> {
    let device = match std::env::var("GRAPHLOOP_BACKEND").as_deref() {
        Ok("auto") | Err(_) => Device::auto(),
        Ok(name) => Device::open(name.parse()?, 0)?,
    };
    let why = device.why().unwrap_or("GRAPHLOOP_BACKEND names it");
    println!("backend: {} on {} ({why})", device.backend(), device.name());
    if device.backend() == Backend::Cpu {
        allow_no_gpu()?;
    }
    Ok(device)
}

/// Fails where a GPU is a must.
pub fn allow_no_gpu() -> anyhow::Result<()> {
    let required = std::env::var_os("GRAPHLOOP_REQUIRE_GPU").is_some_and(|value| value == "1");
    anyhow::ensure!(!required, "GRAPHLOOP_REQUIRE_GPU is set, and this cannot run on a GPU");
    Ok(())
}

/// The bits of floats, which tell apart what `==` does not.
pub fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().copied().map(f32::to_bits).collect()
}
