//! The flows of instructions that have an address.

use super::{Outcome, Touch, Translation, is_small};
use crate::access::flow::{Node, Step};
use crate::access::operand::{self, Operand};
use crate::access::rules::{self, Motion, Space, not_understood};
use crate::access::values::Marks;
use crate::body::Instruction;

impl<'a> Translation<'a> {
    pub(super) fn access(&mut self, instruction: &Instruction<'a>, motion: Motion) -> Outcome {
        let form = rules::form(instruction)?;
        let (address, value) = match (motion, &operand::split(instruction.operands)[..]) {
            (Motion::Store | Motion::Change, &[address, value, ..])
            | (_, &[value, address, ..]) => (address, value),
            _ => return Err(not_understood(instruction.operands)),
        };
        let bytes = rules::types(instruction).last().map_or(16, |(_, bytes)| bytes);
        let gives_value = matches!(motion, Motion::Load | Motion::Atomic | Motion::Fetch)
            && instruction.mnemonic != "cp";
        let is_followed = motion == Motion::Load && bytes == 8 && form.space != Space::Shared;
        if gives_value && !is_followed {
            self.mark_all(value, if bytes < 8 { Marks::LOOSE } else { Marks::ANYTHING })?;
        }
        if gives_value && (motion != Motion::Load || form.space == Space::Shared) {
            self.note_unknown(value);
        }
        if form.space == Space::Shared {
            return Ok(());
        }

        let (mut address, offset) = self.address(address)?;
        let writes = !matches!(motion, Motion::Load | Motion::Fetch);
        if form.space == Space::Local {
            address = self.flow.after(address, Step::Local);
        } else {
            self.touches.push(Touch { address, offset, writes, ordering: form.ordering });
        }
        let transfers = self.transfers((address, offset), bytes, value);
        match motion {
            Motion::Load => self.numbers.loads.extend(transfers),
            Motion::Store => self.numbers.stores.extend(transfers),
            Motion::Atomic | Motion::Change | Motion::Fetch => {}
        }
        let offsets = (offset..).step_by(bytes);
        match motion {
            Motion::Load if is_followed => {
                for (element, offset) in operand::elements(value).into_iter().zip(offsets) {
                    let to = self.target(element)?;
                    self.flow.link(address, Step::Load(offset), to);
                }
            }
            Motion::Store => {
                for (element, offset) in operand::elements(value).into_iter().zip(offsets) {
                    let from = match bytes {
                        8 => self.source(element)?,
                        _ => self.flow.node(Marks::ANYTHING),
                    };
                    self.flow.link(address, Step::Store(offset, bytes), from);
                }
            }
            Motion::Atomic | Motion::Change => {
                let (anywhere_in_it, from) =
                    (self.flow.after(address, Step::Blur), self.flow.node(Marks::ANYTHING));
                self.flow.link(anywhere_in_it, Step::Store(0, bytes), from);
            }
            Motion::Load | Motion::Fetch => {}
        }
        Ok(())
    }

    /// The node and the offset of `[name+offset]`.
    fn address(&mut self, text: &'a str) -> Outcome<(Node, i64)> {
        match operand::inside(text, "[", "]").and_then(Operand::read) {
            Some(Operand::Name(name, offset)) if is_small(offset) => {
                Ok((self.named(name)?, offset))
            }
            _ => Err(not_understood(text)),
        }
    }
}
