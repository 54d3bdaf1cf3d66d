//! A kernel's footprint: what its PTX proves or its user declares, applied to one node's arguments.

use std::ops::Range;

use graphloop_driver::control::{Builtin, Move};
use graphloop_driver::{Address, KernelNode, RawFunction, RawNode};
use graphloop_ptx::{Access, Accesses, Detour, Distance, Field, Origin, Role, Use};

use super::memory::Memory;
use super::{Proof, Ranges, Unproved};
use crate::Kernel;
use crate::program::Recorded;

const NO_PTX: &str = "has no PTX at hand, and no declared footprint";
const UNREADABLE: &str = "has arguments that cannot be read";

/// No program has memory below this address, on the host either.
const LOWEST_ADDRESS: u64 = 4 << 20;

pub(super) fn prove(
    recorded: &Recorded,
    memory: &Memory,
    node: RawNode,
    launch: &KernelNode,
) -> Proof {
    if launch.cooperative {
        return Err("is a cooperative launch".into());
    }
    let (device, function) = (memory.device, launch.function);
    let known = recorded.kernels.get(&function).cloned().or_else(|| device.adopted(node, function));
    let array_bytes = known.as_ref().and_then(|kernel| kernel.ptx()?.array_bytes.get().copied());
    let launched = |sizes: &[usize]| {
        let arguments = device.driver().node_arguments(node, sizes)?.ok_or(UNREADABLE)?;
        Proof::Ok(Launched { memory, function, arguments, array_bytes })
    };
    match (device.declared(function), &known) {
        (Some(uses), _) => match known.as_ref().and_then(Kernel::parameters) {
            Some(sizes) => launched(sizes)?.resolve(&uses, &[]),
            None => launched(&device.driver().function_parameters(function)?.ok_or(UNREADABLE)?)?
                .resolve(&uses, &[]),
        },
        (None, Some(kernel)) => {
            let Access { parameters, uses, detours, .. } = proved(kernel)?;
            launched(parameters)?.resolve(uses, detours)
        }
        (None, None) => builtin(memory, node, launch),
    }
}

/// Whether a kernel's PTX shows that it may see what a kernel beside it writes.
pub(super) fn observes(kernel: &Kernel) -> bool {
    proved(kernel).is_ok_and(|access| access.observes)
}

fn proved(kernel: &Kernel) -> Proof<&Access> {
    let ptx = kernel.ptx().ok_or(NO_PTX)?;
    match ptx.analysis(Accesses::of) {
        Some(Ok(module)) => Ok(module.kernel(kernel.name())?),
        Some(Err(error)) => Err(Unproved::Because(format!("cannot be looked into: {error}"))),
        None if ptx.is_pending() => Err("has PTX that is still being compiled".into()),
        None => Err(NO_PTX.into()),
    }
}

/// The library's own kernels that a recording can hold.
fn builtin(memory: &Memory, node: RawNode, launch: &KernelNode) -> Proof {
    let driver = memory.device.driver();
    for builtin in [Builtin::Fill, Builtin::Count] {
        if launch.function == driver.builtin(builtin, false)? {
            let arguments = driver.node_arguments(node, &[size_of::<Move>()])?.ok_or(UNREADABLE)?;
            let work: Move = bytemuck::pod_read_unaligned(&arguments[0]);
            let bytes = work.count.saturating_mul(work.width);
            return Ok(Ranges { reads: Vec::new(), writes: memory.exactly(work.to, bytes)? });
        }
    }
    Err(NO_PTX.into())
}

/// One launch of a kernel.
struct Launched<'a> {
    memory: &'a Memory<'a>,
    function: RawFunction,
    arguments: Vec<Vec<u8>>,
    /// The size of an argument that is one of Warp's arrays.
    array_bytes: Option<usize>,
}

impl Launched<'_> {
    fn resolve(&self, uses: &[Use], detours: &[Detour]) -> Proof {
        let mut ranges = Ranges::default();
        for used in uses {
            let found = self.allocations(used)?;
            if used.writes { &mut ranges.writes } else { &mut ranges.reads }.extend(found);
        }
        // Warp's language has no way out of an array.
        for detour in detours.iter().filter(|detour| !self.is_array(&detour.base)) {
            let found = self.follow(detour)?;
            if detour.writes { &mut ranges.writes } else { &mut ranges.reads }.extend(found);
        }
        Ok(ranges)
    }

    fn is_array(&self, origin: &Origin) -> bool {
        matches!(*origin, Origin::Argument { index, .. }
            if self.arguments.get(index).map(Vec::len) == self.array_bytes)
    }

    fn allocations(&self, used: &Use) -> Proof<Vec<Range<Address>>> {
        let &Use { ref origin, role, looks_back, .. } = used;
        let (memory, value) = (self.memory, self.value(origin)?);
        let &Origin::Argument { index, .. } = origin else {
            return Ok(vec![memory.variable(value)?]);
        };
        let value = value.start;
        let mut found = memory.holding(value)?;
        if !self.is_array(origin) && (looks_back || found.is_empty()) {
            found = memory.around(value)?;
        }
        if found.is_empty() && !is_mere_number(value, role) {
            return Err(Unproved::Because(format!(
                "makes an address from argument {index}, which is in no allocation"
            )));
        }
        Ok(found)
    }

    /// A variable's bytes, or the empty range at an argument's value.
    fn value(&self, origin: &Origin) -> Proof<Range<Address>> {
        match *origin {
            Origin::Argument { index, offset } => {
                let lacks = || Unproved::Because(format!("has no pointer in argument {index}"));
                let value = self.bits(Field { index, offset, bytes: 8 }).ok_or_else(lacks)?;
                Ok(value..value)
            }
            Origin::Variable(ref name) => {
                let found = self.memory.device.driver().function_global(self.function, name)?;
                found.ok_or_else(|| {
                    Unproved::Because(format!("uses `{name}`, whose address is not known"))
                })
            }
        }
    }

    fn bits(&self, Field { index, offset, bytes }: Field) -> Option<u64> {
        let mut word = [0; 8];
        word.get_mut(..bytes)?
            .copy_from_slice(self.arguments.get(index)?.get(offset..)?.get(..bytes)?);
        Some(u64::from_le_bytes(word))
    }

    /// The allocations that a detour leads to. One that leads to no memory is never taken.
    fn follow(&self, detour: &Detour) -> Proof<Vec<Range<Address>>> {
        let base = self.value(&detour.base)?;
        let mut found = Vec::new();
        match detour.distance {
            _ if base.start < LOWEST_ADDRESS => {}
            None if base.is_empty() => found = self.memory.around(base.start)?,
            None => found.push(self.memory.variable(base)?),
            Some(distance) => {
                for bytes in self.lengths(distance).filter(|&bytes| bytes != 0) {
                    let end = base.start.checked_add_signed(bytes);
                    if let Some(end) = end.filter(|end| !base.contains(end)) {
                        found.extend(self.memory.holding(end)?);
                    }
                }
            }
        }
        Ok(found)
    }

    /// What a distance may come to. PTX does not say whether its integers have a sign.
    fn lengths(&self, distance: Distance) -> impl Iterator<Item = i64> {
        let readings = |field: Field| {
            let (bits, spare) = (self.bits(field), 64_usize.saturating_sub(8 * field.bytes));
            let signed = bits.map(|bits| (bits << spare).cast_signed() >> spare);
            let unsigned = bits.map(u64::cast_signed).filter(|&value| Some(value) != signed);
            signed.into_iter().chain(unsigned).map(i128::from).collect::<Vec<_>>()
        };
        let second = distance.second.map_or_else(|| vec![1], readings);
        let products = readings(distance.first).into_iter();
        let products =
            products.flat_map(move |one| second.clone().into_iter().map(move |it| one * it));
        products.filter_map(move |product| {
            let scaled =
                product.checked_mul(distance.times.into())?.checked_div(distance.over.into());
            scaled?.try_into().ok()
        })
    }
}

/// Whether a value that points into no allocation is certain to lead to no memory.
fn is_mere_number(value: u64, role: Role) -> bool {
    let size = value.cast_signed().unsigned_abs();
    match role {
        Role::Index => size <= u32::MAX.into(),
        Role::Base => size < LOWEST_ADDRESS,
        Role::Anchor => false,
    }
}
