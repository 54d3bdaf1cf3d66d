//! Finds a matrix's largest eigenvalue by power iteration, with cuBLAS in the loop's body.
//!
//!     cargo run --package graphloop --features cudarc --example cublas

mod support;

use std::sync::Arc;

use anyhow::{Context, ensure};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::sys::cublasPointerMode_t::{
    CUBLAS_POINTER_MODE_DEVICE, CUBLAS_POINTER_MODE_HOST,
};
use cudarc::cublas::{CudaBlas, Gemv, GemvConfig, sys};
use cudarc::driver::{CudaContext, CudaStream, DevicePtr, DevicePtrMut};
use graphloop::cudarc::Slice;
use graphloop::{Backend, Device, Error, Grid, Loop, Source, Stream};

const N: usize = 512;
const TOLERANCE: f32 = 1e-6;
/// Enough for tuning to try each of its plans.
const LAUNCHES: usize = 80;

struct Blas {
    handle: CudaBlas,
    stream: Arc<CudaStream>,
}

impl Blas {
    fn new(stream: &Arc<CudaStream>) -> anyhow::Result<Self> {
        Ok(Self { handle: CudaBlas::new(stream.clone())?, stream: stream.clone() })
    }

    /// Enqueues `y = a x` and `norm = |y|`.
    fn multiply(
        &self,
        (a, x): (&Slice<f32>, &Slice<f32>),
        (y, norm): (&mut Slice<f32>, &mut Slice<f32>),
    ) -> anyhow::Result<()> {
        ensure!((a.len(), x.len(), y.len(), norm.len()) == (N * N, N, N, 1), "wrong sizes");
        let (n, trans) = (N as i32, CUBLAS_OP_N);
        let config = GemvConfig { trans, m: n, n, alpha: 1.0, lda: n, incx: 1, beta: 0.0, incy: 1 };
        // Factors on the host are read at once, and recorded by value.
        self.handle.set_pointer_mode(CUBLAS_POINTER_MODE_HOST)?;
        // SAFETY: the sizes were checked.
        unsafe { self.handle.gemv(config, a, x, y) }?;

        // A result on the host would make it wait, which breaks a capture.
        self.handle.set_pointer_mode(CUBLAS_POINTER_MODE_DEVICE)?;
        let (y, norm) = (y.device_ptr(&self.stream).0, norm.device_ptr_mut(&self.stream).0);
        // SAFETY: as above.
        unsafe { sys::cublasSnrm2_v2(*self.handle.handle(), n, y as _, 1, norm as _) }.result()?;
        Ok(())
    }
}

/// cudarc panics where a library is missing, so look first.
fn check_libraries() -> anyhow::Result<()> {
    Device::open(Backend::Cuda, 0).context("there is no NVIDIA GPU")?;
    // SAFETY: this only loads NVIDIA's libraries.
    let found = unsafe { cudarc::driver::sys::is_culib_present() && sys::is_culib_present() };
    ensure!(found, "cudarc cannot find libcuda or libcublas: add their folders to LD_LIBRARY_PATH");
    Ok(())
}

fn main() -> anyhow::Result<()> {
    if let Err(why) = check_libraries() {
        println!("skipped: {why:#}");
        return support::allow_no_gpu();
    }
    // cudarc's default stream cannot be recorded.
    let theirs = CudaContext::new(0)?.new_stream()?;
    let stream = Stream::from_cudarc(&theirs)?;
    let device = stream.device();
    println!("backend: {} on {}", device.backend(), device.name());
    let source = Source::new().cuda(include_str!("support/power.cu"));
    let rescale = device.load(&source)?.kernel("rescale")?;
    let blas = Arc::new(Blas::new(&theirs)?);

    let entry = |at: usize| 1.0 / (1 + (at / N).abs_diff(at % N)) as f32;
    let matrix: Vec<f32> = (0..N * N).map(entry).collect();
    let zeros = |len| anyhow::Ok(Slice::new(theirs.alloc_zeros::<f32>(len)?)?);
    let a = Slice::new(theirs.clone_htod(&matrix)?)?;
    let (x, mut y, mut norm, change) = (zeros(N)?, zeros(N)?, zeros(1)?, zeros(1)?);
    let eigenvalue = norm.clone();
    let result = || anyhow::Ok([stream.read(&eigenvalue)?, stream.read(&x)?].concat());

    let mut solve = |s: &Stream| {
        // A graph sees the slices that cuBLAS is given, but not its handle.
        s.keep_alive(blas.clone())?;
        s.fill(&x, 1.0)?;
        s.do_while("power", change.greater(TOLERANCE), Loop::capped(500), |s| {
            blas.multiply((&a, &x), (&mut y, &mut norm)).map_err(Error::other)?;
            s.fill(&change, 0.0)?;
            let (grid, n) = (Grid::covering(N, 256), N as u32);
            // SAFETY: these are the kernel's parameters, and each vector has n elements.
            unsafe { s.launch(&rescale, grid, &[&x, &change, &y, &norm, &n]) }
        })
    };

    // cuBLAS loads its kernels on first use, which it should not do in a capture.
    stream.warm_up(|s| solve(s).map(drop))?;
    let graph = stream.capture(|s| solve(s).map(drop))?;
    let direct = solve(&stream)?.context("a direct run reports its loop")?;
    let expected = result()?;

    for launch in 0..LAUNCHES {
        stream.fill(&eigenvalue, 0.0)?;
        let report = graph.launch(&stream)?.wait()?;
        let plan = graph.explain();
        ensure!(report.converged(), "launch {launch} did not converge:\n{report}\n{plan}");
        ensure!(
            report.loops == [direct.clone()]
                && support::bits(&result()?) == support::bits(&expected),
            "launch {launch} differs from the direct run ({direct}):\n{report}\n{plan}"
        );
    }

    let (value, vector) = (f64::from(expected[0]), &expected[1..]);
    let errors = matrix.chunks(N).zip(vector).map(|(row, &own)| {
        let product: f64 = row.iter().zip(vector).map(|(&a, &x)| f64::from(a) * f64::from(x)).sum();
        (product - value * f64::from(own)).abs()
    });
    let error = errors.max_by(f64::total_cmp).unwrap_or(0.0);
    println!("{}\neigenvalue {value:.5}, residual {error:.2e}", graph.diagram());
    ensure!(value > 1.0 && error < 1e-4, "that is no eigenvalue");
    println!("each of {LAUNCHES} launches leaves the same bits as the direct run");
    Ok(())
}
