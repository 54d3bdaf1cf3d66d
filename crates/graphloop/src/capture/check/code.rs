//! What a kernel's PTX tells of its arguments, if the library has it.

use graphloop_driver::{KernelNode, Node, RawFunction};
use graphloop_ptx::{Byte, Launches};
use rustc_hash::FxHashMap;

use crate::{Device, Kernel};

/// What kernels do with each byte of their arguments.
pub(super) type Usage = FxHashMap<RawFunction, Option<Vec<Vec<Byte>>>>;

/// The kernel of one node.
pub(super) struct Code<'a> {
    pub device: &'a Device,
    /// Unless other code launched it.
    pub ours: Option<&'a Kernel>,
    pub node: Node,
    pub launch: &'a KernelNode,
    pub symbol: &'a str,
    pub usage: &'a mut Usage,
}

impl Code<'_> {
    fn read<T>(&self, with: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let adopted = || self.device.adopted(self.node.raw, self.launch.function);
        with(self.ours.cloned().or_else(adopted)?.ptx()?.text()?)
    }

    /// What it does with each byte, in any launch.
    pub fn usage(&mut self) -> Option<Vec<Vec<Byte>>> {
        if let Some(known) = self.usage.get(&self.launch.function) {
            return known.clone();
        }
        let usage = self.read(|text| graphloop_ptx::argument_bytes(text, self.symbol));
        self.usage.entry(self.launch.function).or_insert(usage).clone()
    }

    /// An argument and an offset where these two launches differ in a byte that they use.
    pub fn used_difference(&self, arguments: [&[Vec<u8>]; 2]) -> Option<(usize, usize)> {
        let launches = Launches { arguments, grid: self.launch.grid, block: self.launch.block };
        self.read(|text| graphloop_ptx::used_difference(text, self.symbol, launches))
    }
}
