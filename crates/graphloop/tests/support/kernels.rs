//! The tests' kernels, in each form that a lowering can meet. `kernels.cu` has the device code.
//!
//! They hash integers, so a wrong, missing, extra or reordered launch changes the bits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use graphloop::{
    Arg, Backend, Buffer, Device, Grid, GuardArg, HostLaunch, Kernel, Result, Source, Stream,
};
use graphloop_driver::control::Guard;

pub const SOURCE: &str = include_str!("kernels.cu");
pub const PTX: &str = include_str!("kernels.ptx");

/// The most words that [`Kernels::reduce`] takes, and the threads of its block.
pub const REDUCE_THREADS: u32 = 256;
const MIX_THREADS: u32 = 64;

/// How a kernel can be guarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// Through a twin; on hip, which has none, through the macro.
    Guardable,
    /// Through the guard macro alone.
    Marked,
    /// Not at all.
    Opaque,
}

/// What a kernel does to a condition besides its own work.
#[derive(Clone, Copy, Debug)]
pub enum Decide<'a> {
    Nothing,
    /// Adds to it.
    Add(&'a Buffer<i32>, i32),
    /// Sets it to `least` plus a hash of the data below `choices`.
    Draw {
        value: &'a Buffer<i32>,
        least: i32,
        choices: u32,
    },
}

/// The kernels of one device in one form.
#[derive(Clone)]
pub struct Kernels {
    form: Form,
    loaded: Arc<Loaded>,
}

/// Each kernel, and whether it takes a guard.
type Loaded = HashMap<(Form, &'static str), (Kernel, bool)>;

impl Kernels {
    /// Loads every form, and returns the guardable one.
    pub fn load(device: &Device) -> Result<Self> {
        let has_twins = device.backend() != Backend::Hip;
        let closed = device.load(&source().guardable(false))?;
        let open = if has_twins { device.load(&source())? } else { closed.clone() };
        let mut loaded = HashMap::new();
        for (name, _) in CLOSURES {
            let marked = (closed.kernel(&format!("{name}_marked"))?, true);
            let guardable = if has_twins { (open.kernel(name)?, false) } else { marked.clone() };
            loaded.insert((Form::Guardable, name), guardable);
            loaded.insert((Form::Marked, name), marked);
            loaded.insert((Form::Opaque, name), (closed.kernel(name)?, false));
        }
        Ok(Self { form: Form::Guardable, loaded: Arc::new(loaded) })
    }

    pub fn form(&self, form: Form) -> Self {
        Self { form, ..self.clone() }
    }

    /// Hashes `from`, reversed, into `to`, in blocks of 64. The first thread decides before it works.
    pub fn mix(
        &self,
        s: &Stream,
        [to, from]: [&Buffer<u32>; 2],
        salt: u32,
        decide: Decide<'_>,
    ) -> Result<()> {
        assert_eq!(to.len(), from.len());
        let grid = Grid::covering(to.len(), MIX_THREADS);
        self.hashing(s, "mix", grid, [to, from], salt, decide)
    }

    /// Hashes all of `from` into `to[0]`, in one block whose spare threads leave before a barrier.
    /// The last thread decides, long after the others have left.
    pub fn reduce(
        &self,
        s: &Stream,
        [to, from]: [&Buffer<u32>; 2],
        salt: u32,
        decide: Decide<'_>,
    ) -> Result<()> {
        assert!(!to.is_empty() && (1..=REDUCE_THREADS as usize).contains(&from.len()));
        let threads = if from.len() == 1 { 1 } else { REDUCE_THREADS };
        self.hashing(s, "reduce", Grid::new(1, threads), [to, from], salt, decide)
    }

    /// `x[0] += by`, in one thread.
    pub fn add(&self, s: &Stream, x: &Buffer<i32>, by: i32) -> Result<()> {
        self.launch(s, "add", Grid::new(1, 1), &[x, &by])
    }

    /// `x[0] *= by`, in one thread.
    pub fn scale(&self, s: &Stream, x: &Buffer<f32>, by: f32) -> Result<()> {
        self.launch(s, "scale", Grid::new(1, 1), &[x, &by])
    }

    /// Takes roughly this long.
    pub fn linger(&self, s: &Stream, time: Duration) -> Result<()> {
        self.launch(s, "linger", Grid::new(1, 1), &[&(time.as_micros() as u32)])
    }

    fn hashing(
        &self,
        s: &Stream,
        name: &'static str,
        grid: Grid,
        [to, from]: [&Buffer<u32>; 2],
        salt: u32,
        decide: Decide<'_>,
    ) -> Result<()> {
        let (value, add, modulus): (&dyn Arg, i32, u32) = match decide {
            Decide::Nothing => (&0u64, 0, 0),
            Decide::Add(value, add) => (value, add, 0),
            Decide::Draw { value, least, choices } => (value, least, choices),
        };
        self.launch(s, name, grid, &[to, from, &(from.len() as u32), &salt, value, &add, &modulus])
    }

    fn launch(&self, s: &Stream, name: &'static str, grid: Grid, args: &[&dyn Arg]) -> Result<()> {
        let (kernel, marked) = &self.loaded[&(self.form, name)];
        let args: Vec<_> = args.iter().copied().chain(marked.then_some(&GuardArg as _)).collect();
        // SAFETY: each caller above passes its kernel's parameters, and has checked the lengths.
        unsafe { s.launch(kernel, grid, &args) }
    }
}

/// Every kernel as PTX, as HIP source and as a closure.
pub fn source() -> Source<'static> {
    CLOSURES.into_iter().fold(Source::new().ptx(PTX).hip(SOURCE), |source, (name, closure)| {
        let marked = move |launch: &HostLaunch<'_>| match admits(launch)? {
            true => closure(launch),
            false => Ok(()),
        };
        source.host(name, closure).host(&format!("{name}_marked"), marked)
    })
}

type Fault = std::result::Result<(), String>;
type Closure = fn(&HostLaunch<'_>) -> Fault;

const CLOSURES: [(&str, Closure); 5] =
    [("mix", mix), ("reduce", reduce), ("add", add), ("scale", scale), ("linger", linger)];

/// The guard macro. The guard is the only argument of its size.
fn admits(launch: &HostLaunch<'_>) -> std::result::Result<bool, String> {
    let index = (0..8).find(|&index| launch.value::<Guard>(index).is_ok()).ok_or("no guard")?;
    let guard: Guard = launch.value(index)?;
    // SAFETY: the cpu backend's addresses are the host's, and a graph's guard words outlive its runs.
    Ok(guard.word == 0 || guard.admits(unsafe { (guard.word as *const u32).read_volatile() }))
}

pub fn hash(a: u32, b: u32) -> u32 {
    let x = a.wrapping_mul(0x9e37_79b1).wrapping_add(b).wrapping_add(1);
    let x = (x ^ (x >> 15)).wrapping_mul(0x85eb_ca6b);
    x ^ (x >> 13)
}

fn decide(launch: &HostLaunch<'_>, seed: u32) -> Fault {
    if launch.value::<u64>(4)? != 0 {
        let value = &launch.slice::<u32>(4)?[0];
        let base = seed.checked_rem(launch.value(6)?).unwrap_or(value.get());
        value.set(base.wrapping_add(launch.value(5)?));
    }
    Ok(())
}

fn mix(launch: &HostLaunch<'_>) -> Fault {
    let (n, salt) = (launch.value::<u32>(2)? as usize, launch.value::<u32>(3)?);
    let (to, from) = (&launch.slice::<u32>(0)?[..n], &launch.slice::<u32>(1)?[..n]);
    decide(launch, hash(from[0].get(), salt))?;
    for (to, from) in to.iter().zip(from.iter().rev()) {
        to.set(hash(to.get().wrapping_add(salt), from.get()));
    }
    Ok(())
}

fn reduce(launch: &HostLaunch<'_>) -> Fault {
    let (n, salt) = (launch.value::<u32>(2)? as usize, launch.value::<u32>(3)?);
    let (to, from) = (&launch.slice::<u32>(0)?[0], &launch.slice::<u32>(1)?[..n]);
    let sum = from.iter().fold(salt, |sum, word| hash(sum, word.get()));
    to.set(hash(to.get(), sum));
    decide(launch, sum)
}

fn add(launch: &HostLaunch<'_>) -> Fault {
    let x = &launch.slice::<i32>(0)?[0];
    x.set(x.get().wrapping_add(launch.value(1)?));
    Ok(())
}

fn scale(launch: &HostLaunch<'_>) -> Fault {
    let x = &launch.slice::<f32>(0)?[0];
    x.set(x.get() * launch.value::<f32>(1)?);
    Ok(())
}

fn linger(launch: &HostLaunch<'_>) -> Fault {
    std::thread::sleep(Duration::from_micros(launch.value::<u32>(0)?.into()));
    Ok(())
}
