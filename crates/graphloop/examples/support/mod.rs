//! What the examples share: their choice of device, and their kernels in each backend's form.

// Each example uses a part of this module.
#![allow(dead_code)]

use graphloop::{Backend, Device, HostLaunch, Source};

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

/// The kernel of `jacobi.cu`.
pub fn jacobi() -> Source<'static> {
    Source::new()
        .ptx(include_str!("jacobi.ptx"))
        .hip(include_str!("jacobi.cu"))
        .host("relax", relax)
}

fn relax(launch: &HostLaunch<'_>) -> Result<(), String> {
    let (next, residual) = (launch.slice::<f32>(0)?, &launch.slice::<u32>(1)?[0]);
    let (x, b) = (launch.slice::<f32>(2)?, launch.slice::<f32>(3)?);
    let n = launch.value::<u32>(4)? as usize;
    let at = |i: usize| if i < n { x[i].get() } else { 0.0 };
    for i in 0..n {
        let error = b[i].get() + at(i.wrapping_sub(1)) + at(i + 1) - 3.0 * at(i);
        next[i].set(at(i) + error / 3.0);
        residual.set(residual.get().max(error.abs().to_bits()));
    }
    Ok(())
}

/// The largest residual of `x` in the system that [`jacobi`] solves, worked out in `f64`.
pub fn true_residual(x: &[f32], b: &[f32]) -> f64 {
    let at = |i: usize| x.get(i).copied().map_or(0.0, f64::from);
    let error = |i: usize| f64::from(b[i]) + at(i.wrapping_sub(1)) + at(i + 1) - 3.0 * at(i);
    (0..x.len()).map(|i| error(i).abs()).max_by(f64::total_cmp).unwrap_or(0.0)
}

/// The kernels of `particles.cu`.
pub fn particles() -> Source<'static> {
    Source::new()
        .ptx(include_str!("particles.ptx"))
        .hip(include_str!("particles.cu"))
        .host("fall", fall)
        .host("rebound", rebound)
        .host("separate", separate)
}

fn fall(launch: &HostLaunch<'_>) -> Result<(), String> {
    let (heights, speeds) = (launch.slice::<f32>(0)?, launch.slice::<f32>(1)?);
    let (contacts, dt) = (&launch.slice::<u32>(2)?[0], launch.value::<f32>(3)?);
    for (height, speed) in heights.iter().zip(speeds).take(launch.value::<u32>(4)? as usize) {
        speed.set(speed.get() - 9.81 * dt);
        height.set(height.get() + speed.get() * dt);
        contacts.set(contacts.get() + u32::from(height.get() < 0.0));
    }
    Ok(())
}

fn rebound(launch: &HostLaunch<'_>) -> Result<(), String> {
    let (heights, speeds) = (launch.slice::<f32>(0)?, launch.slice::<f32>(1)?);
    let restitution = launch.value::<f32>(2)?;
    for (height, speed) in heights.iter().zip(speeds).take(launch.value::<u32>(3)? as usize) {
        if height.get() < 0.0 {
            speed.set(speed.get() * -restitution);
        }
    }
    Ok(())
}

fn separate(launch: &HostLaunch<'_>) -> Result<(), String> {
    let heights = &launch.slice::<f32>(0)?[..launch.value::<u32>(1)? as usize];
    heights.iter().filter(|height| height.get() < 0.0).for_each(|height| height.set(0.0));
    Ok(())
}
