//! How each instruction's result depends on its operands, for [`detours`](crate::access::detours).

use super::Translation;
use crate::access::detours::{Link, SAME, Transfer};
use crate::access::flow::Node;
use crate::access::operand::{self, Operand};
use crate::access::rules;
use crate::body::Instruction;
use crate::lex::{Lexer, is_name};

/// Allocations begin at least this far apart, so fewer bits of a pointer lead nowhere.
const ALIGNMENT: i64 = 256;

impl<'a> Translation<'a> {
    /// For an instruction that touches no memory.
    pub(super) fn relate(&mut self, instruction: &Instruction<'a>) {
        let operands = operand::split(instruction.operands);
        let Some((&first, sources)) = operands.split_first() else { return };
        let is_test = matches!(instruction.mnemonic, "setp" | "set" | "testp" | "isspacep");
        if is_test || sources.is_empty() || Lexer::new(first).eat("[") {
            return;
        }
        let targets = self.nodes_in(first);
        let Some(&to) = targets.first() else { return };
        if !only_grows(instruction, sources) {
            self.numbers.signed.extend(&targets);
        }
        let constant = sources.last().and_then(|last| integer(last));
        let power = constant.and_then(|bits| 1_i64.checked_shl(bits.try_into().ok()?));
        let is_high = instruction.has(".hi");
        match (instruction.mnemonic, sources, constant, power) {
            ("and", _, Some(0..ALIGNMENT), _) => self.numbers.constant(to, 1),
            ("mov" | "cvt" | "cvta" | "abs" | "shfl" | "bfe" | "and", &[from, ..], ..) => {
                // The low half of a pair is the number itself, if that fits.
                self.relate_one(from, SAME, to);
                targets[1..].iter().for_each(|&rest| self.relate_one(from, Link::Mixed, rest));
                sources[1..].iter().for_each(|other| self.relate_one(other, Link::Mixed, to));
            }
            ("add" | "addc" | "or" | "sub" | "subc", &[from, _], Some(step), _) => {
                self.relate_one(from, SAME, to);
                self.numbers.constant(to, step.saturating_abs());
            }
            ("add" | "addc" | "or" | "min" | "max" | "selp", &[one, other, ..], ..) => {
                [one, other].into_iter().for_each(|from| self.relate_one(from, SAME, to));
            }
            ("sub" | "subc", &[one, other], ..) => {
                self.relate_one(one, SAME, to);
                self.relate_one(other, Link::Scaled(-1, 1), to);
            }
            ("neg" | "not", &[from], ..) => self.relate_one(from, Link::Scaled(-1, 1), to),
            ("shl", &[from, _], _, Some(by)) => self.relate_one(from, Link::Scaled(by, 1), to),
            ("shr", &[from, _], _, Some(by)) | ("div", &[from, _], Some(by), _) => {
                self.relate_one(from, Link::Scaled(1, by), to);
            }
            ("mul" | "mad" | "mul24" | "mad24", &[one, other, ref addend @ ..], ..) if !is_high => {
                let [one, other] = [one, other].map(|from| {
                    let factor = self.flow.blank();
                    self.relate_one(from, SAME, factor);
                    factor
                });
                self.numbers.link(one, Link::Times(other), to);
                self.numbers.link(other, Link::Times(one), to);
                addend.iter().for_each(|from| self.relate_one(from, SAME, to));
            }
            _ => {
                let mixed = self.flow.blank();
                self.numbers.constant(mixed, 1);
                sources.iter().for_each(|from| self.relate_one(from, Link::Mixed, mixed));
                targets.into_iter().for_each(|to| self.numbers.link(mixed, SAME, to));
            }
        }
    }

    fn relate_one(&mut self, from: &'a str, link: Link, to: Node) {
        let mut nodes = self.nodes_in(from);
        if nodes.is_empty() && !matches!(link, Link::Mixed) {
            // A constant, or a special register.
            nodes.push(self.flow.blank());
            self.numbers.constant(nodes[0], integer(from).unwrap_or(1));
        }
        nodes.into_iter().for_each(|from| self.numbers.link(from, link, to));
    }

    /// One for each element of the value that is loaded from `address`, or stored there.
    pub(super) fn transfers(
        &mut self,
        (address, offset): (Node, i64),
        bytes: usize,
        value: &'a str,
    ) -> Vec<Transfer> {
        let elements = operand::elements(value).into_iter().zip((offset..).step_by(bytes));
        let transfer = |(element, offset)| {
            Some(Transfer { address, offset, bytes, value: *self.nodes_in(element).first()? })
        };
        elements.filter_map(transfer).collect()
    }

    /// Takes the registers in an operand to hold numbers that are not known.
    pub(super) fn note_unknown(&mut self, operand: &'a str) {
        for node in self.nodes_in(operand) {
            self.numbers.constant(node, 1);
            self.numbers.signed.push(node);
        }
    }

    /// The registers in an operand, and the addresses of the module's variables.
    fn nodes_in(&mut self, operand: &'a str) -> Vec<Node> {
        let mut nodes = Vec::new();
        for name in Lexer::new(operand).filter(|token| is_name(token)) {
            let is_declared = self.scope.symbols.contains_key(name)
                || self.names.variables.contains_key(name)
                || self.scope.is_in_series(name);
            nodes.extend(is_declared.then(|| self.named(name).ok()).flatten());
        }
        nodes
    }
}

/// Whether an instruction makes no negative number of positive ones, and no lower pointer of a
/// pointer. Overflow is left aside: an index that wraps lands gigabytes away.
fn only_grows(instruction: &Instruction<'_>, sources: &[&str]) -> bool {
    let is_positive = |source: &&str| match Operand::read(source) {
        Some(Operand::Integer(value) | Operand::Name(_, value)) => {
            (0..=i64::from(i32::MAX)).contains(&value)
        }
        // Such as `%tid.x`.
        None => {
            source.trim_start().starts_with('%') && source.trim_end().ends_with(['x', 'y', 'z'])
        }
        Some(Operand::Constant) => false,
    };
    let is_whole = |(name, bytes): (&str, usize)| bytes >= 4 && !name.contains('f');
    let keeps_sign = match instruction.mnemonic {
        "mov" | "cvt" | "cvta" | "add" | "mul" | "mad" | "shl" | "or" | "min" | "max" | "selp" => {
            true
        }
        // These could round a pointer down.
        "shr" | "div" | "rem" | "and" => rules::types(instruction).all(|(_, bytes)| bytes == 4),
        "bfe" => instruction.has(".u32"),
        _ => false,
    };
    keeps_sign && rules::types(instruction).all(is_whole) && sources.iter().all(is_positive)
}

fn integer(operand: &str) -> Option<i64> {
    match Operand::read(operand)? {
        Operand::Integer(value) => Some(value),
        Operand::Name(..) | Operand::Constant => None,
    }
}
