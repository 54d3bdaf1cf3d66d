//! Hands the library the PTX of candle's kernels, as graphs come to use them.

use std::sync::{Arc, LazyLock, OnceLock, Weak};

use candle_core::CudaDevice;
use candle_core::cuda::kernels::{self, Module};
use graphloop_driver::RawFunction;
use graphloop_ptx::Split;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::device::{Assembler, Finder, Foreign};
use crate::{Device, Error, Result};

static MODULES: [Module; kernels::ALL_IDS.len()] = [
    kernels::AFFINE,
    kernels::BINARY,
    kernels::CAST,
    kernels::CONV,
    kernels::FILL,
    kernels::INDEXING,
    kernels::QUANTIZED,
    kernels::REDUCE,
    kernels::SORT,
    kernels::TERNARY,
    kernels::UNARY,
];

static SPLIT: [OnceLock<Split>; MODULES.len()] = [const { OnceLock::new() }; MODULES.len()];

static ADOPTED: Mutex<Vec<Weak<Adoption>>> = Mutex::new(Vec::new());

/// The kernels of one of candle's devices. They stay loaded, and adopted, while this lives.
pub(super) struct Adoption {
    theirs: CudaDevice,
    ours: Device,
    /// A module for each kernel. All the twins of one of candle's would take a minute to compile.
    kernels: Mutex<FxHashMap<RawFunction, Arc<Foreign>>>,
}

fn adopted() -> Vec<Arc<Adoption>> {
    ADOPTED.lock().iter().filter_map(Weak::upgrade).collect()
}

impl Adoption {
    /// The graphs of a device share one, so that its twins are made once.
    pub fn of(theirs: &CudaDevice, ours: &Device) -> Arc<Self> {
        static FINDER: LazyLock<Arc<Finder>> = LazyLock::new(|| {
            Arc::new(|device, _, function, name| {
                let all = adopted().into_iter().filter(|adoption| adoption.ours == *device);
                all.map(|it| it.module_of(function, name)).find_map(Result::transpose).transpose()
            })
        });
        Foreign::find_with(ours, FINDER.clone());
        let is_same = |known: &Arc<Self>| known.theirs.id() == theirs.id() && known.ours == *ours;
        adopted().into_iter().find(is_same).unwrap_or_else(|| {
            let (theirs, ours) = (theirs.clone(), ours.clone());
            let new = Arc::new(Self { theirs, ours, kernels: Mutex::default() });
            let mut all = ADOPTED.lock();
            all.retain(|known| known.strong_count() > 0);
            all.push(Arc::downgrade(&new));
            new
        })
    }

    /// A name only says where to look. The kernel is candle's if candle gives the same handle.
    fn module_of(&self, function: RawFunction, name: &str) -> Result<Option<Arc<Foreign>>> {
        for &index in ENTRIES.get(name).into_iter().flatten() {
            let module = &MODULES[index];
            let theirs = self.theirs.get_or_load_func(name, module).map_err(Error::other)?;
            if theirs.cu_function().addr() == function.0 {
                let adopt = || {
                    let foreign = Foreign::new(&self.ours, true, Assembler::Driver);
                    let split = SPLIT[index].get_or_init(|| Split::new(module.ptx()));
                    foreign.supply(Ok(split.only(name).into()));
                    foreign
                };
                return Ok(Some(self.kernels.lock().entry(function).or_insert_with(adopt).clone()));
            }
        }
        Ok(None)
    }
}

/// The places in [`MODULES`] of those that have a kernel of each name.
static ENTRIES: LazyLock<FxHashMap<&str, Vec<usize>>> = LazyLock::new(|| {
    let mut entries = FxHashMap::<_, Vec<_>>::default();
    for (index, module) in MODULES.iter().enumerate() {
        let names = module.ptx().split(".entry ").skip(1).filter_map(|rest| rest.split_once('('));
        names.for_each(|(name, _)| entries.entry(name.trim()).or_default().push(index));
    }
    entries
});
