//! Looks at a whole program again, for what is too dear to find out while recording.

use std::sync::Arc;

use super::races::keep_hand_overs;
use super::{is_ordinary, of};
use crate::program::{Construct, Footprint, Item, Program, segments};
use crate::{Device, Result};

/// The same program as a tree, with the twins that there are by now, and if `footprints` with those.
pub(crate) fn examine(
    device: &Device,
    program: &Arc<Program>,
    footprints: bool,
) -> Result<Program> {
    let items = items(device, &program.tree()?, footprints)?;
    Ok(Program::over(program, items))
}

fn items(device: &Device, items: &[Item], footprints: bool) -> Result<Vec<Item>> {
    let item = |item: &Item| match item {
        Item::Segment(segment) if segment.standalone.is_some() => Ok(item.clone()),
        Item::Segment(segment) => {
            let mut segment = segment.read_again()?;
            for (work, handles) in segment.nodes.iter_mut().zip(&segment.handles) {
                work.footprint =
                    footprints.then(|| of(&segment.recorded, handles.node)).transpose()?;
            }
            if footprints {
                keep_hand_overs(&mut segment);
            }
            Ok(Item::Segment(Arc::new(segment)))
        }
        Item::Construct(construct) => {
            let bodies = construct.bodies.iter().map(|body| self::items(device, body, footprints));
            let mut new = Construct::new(construct.head.clone(), bodies.collect::<Result<_>>()?);
            new.condition_footprint = footprints.then(|| of_condition(device, &new)).transpose()?;
            Ok(Item::Construct(Arc::new(new)))
        }
    };
    items.iter().map(item).collect()
}

fn of_condition(device: &Device, construct: &Construct) -> Result<Footprint> {
    let reads: Vec<_> = construct.head.condition.scalars().collect();
    let mut inside = construct.bodies.iter().flat_map(|body| segments(body));
    let told = inside.find_map(|segment| segment.recorded.allocations.as_deref());
    for scalar in &reads {
        if !is_ordinary(device, told, scalar.clone())? {
            return Ok(Footprint::Unknown("has its condition where the host may write it".into()));
        }
    }
    Ok(Footprint::Known { reads, writes: Vec::new() })
}
