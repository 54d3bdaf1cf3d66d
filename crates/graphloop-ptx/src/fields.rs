//! Tells the fields of a kernel's arguments from their padding and their unused entries.
//!
//! PTX declares a struct as an array of bytes, so only the code shows which of them must be set. A
//! compiler loads and computes ahead of a test, and copies padding along with fields. So a load
//! proves nothing until its value reaches memory, through arithmetic, whenever the kernel does
//! anything at all.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::access::operand::{self, Operand};
use crate::access::rules::types;
use crate::body::{Instruction, Statement, statements};
use crate::lex::{Lexer, is_name};
use crate::module::Module;
use crate::parameters::Parameters;

/// A register is followed back to at most this many loads, which keeps the time linear.
const MOST_SOURCES: usize = 32;

/// What a kernel does with one byte of an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Byte {
    /// It never loads it.
    Unread,
    /// It may load it, and may yet have no use for it.
    Loaded,
    /// It is part of a number or a pointer, or no launch that has an effect does without it.
    Needed,
}

/// Each byte of each of a kernel's arguments, if its PTX is understood.
pub fn argument_bytes(text: &str, kernel: &str) -> Option<Vec<Vec<Byte>>> {
    let module = Module::read(text).ok()?;
    let kernel = module.functions.iter().find(|it| it.name == kernel && it.body.is_some())?;
    let sizes = Parameters::read(kernel.parameters).filter(Parameters::fit)?.sizes;
    let mut walk = Walk::default();
    for (declaration, size) in operand::split(kernel.parameters).into_iter().zip(sizes) {
        walk.arguments.insert(Lexer::new(declaration).find(|it| is_name(it))?, walk.bytes.len());
        let is_struct = declaration.contains('[');
        walk.bytes.push(vec![if is_struct { Byte::Unread } else { Byte::Needed }; size]);
    }
    let body: Vec<_> = statements(kernel.body?).collect::<Result<_, _>>().ok()?;
    walk.body(&body);
    Some(walk.bytes)
}

/// Bytes of an argument that a register's value comes from.
#[derive(Clone)]
struct Source {
    argument: usize,
    bytes: Range<usize>,
    /// False while the value is a mere copy of them.
    is_computed: bool,
}

#[derive(Default)]
struct Walk<'a> {
    arguments: HashMap<&'a str, usize>,
    bytes: Vec<Vec<Byte>>,
    registers: HashMap<&'a str, Vec<Source>>,
}

impl<'a> Walk<'a> {
    fn body(&mut self, body: &[Statement<'a>]) {
        let exits = exits(body);
        // The labels that have been passed, and those ahead that a branch has jumped to.
        let (mut behind, mut ahead) = (HashSet::new(), HashSet::new());
        let (mut has_acted, mut may_have_left) = (false, false);
        for statement in body {
            let instruction = match statement {
                Statement::Instruction(instruction) => instruction,
                &Statement::Label(label) => {
                    behind.insert(label);
                    ahead.remove(label);
                    continue;
                }
                Statement::Brace(_) | Statement::Directive(..) => continue,
            };
            let is_predicated = !instruction.predicate.is_empty();
            let target = Lexer::new(instruction.operands).next().unwrap_or_default();
            let is_branch = instruction.mnemonic == "bra";
            if instruction.leaves() || is_branch && exits.contains(target) {
                // A thread that leaves before it has done anything needs no argument.
                may_have_left |= has_acted || !is_predicated;
            } else if is_branch && !behind.contains(target) {
                ahead.insert(target);
            } else if instruction.mnemonic == "brx" {
                may_have_left = true;
            } else {
                has_acted |= matches!(instruction.mnemonic, "st" | "atom" | "red" | "call");
                self.instruction(instruction, ahead.is_empty() && !may_have_left && !is_predicated);
            }
        }
    }

    fn instruction(&mut self, instruction: &Instruction<'a>, always_runs: bool) {
        let operands = operand::split(instruction.operands);
        let Some((&first, others)) = operands.split_first() else { return };
        if instruction.mnemonic == "ld" && self.load(instruction, first, others, always_runs) {
            return;
        }
        // An argument whose address is taken may be read anywhere.
        for name in Lexer::new(instruction.operands) {
            if let Some(argument) = self.arguments.remove(name) {
                self.raise(argument, 0..usize::MAX, Byte::Loaded);
            }
        }
        if always_runs && instruction.has(".global") && instruction.mnemonic != "cvta" {
            for &operand in operands.iter().skip(usize::from(!Lexer::new(first).eat("["))) {
                let is_address = Lexer::new(operand).eat("[");
                for source in self.sources(operand) {
                    if is_address || source.is_computed {
                        self.raise(source.argument, source.bytes, Byte::Needed);
                    }
                }
            }
        }
        if Lexer::new(first).eat("[") {
            return;
        }
        let sizes: Vec<_> = types(instruction).map(|(_, bytes)| bytes).collect();
        let (passes, computes) = match (instruction.mnemonic, &sizes[..]) {
            ("add" | "sub" | "mul" | "mad" | "fma" | "div" | "neg" | "shl", _) => (true, true),
            ("mov" | "cvta", _) => (!instruction.operands.contains('{'), false),
            // A narrower integer may leave out the padding that was loaded with a field.
            ("cvt", &[to, from]) => (to >= from || instruction.has_any(&[".f32", ".f64"]), false),
            _ => (false, false),
        };
        let mut sources = Vec::new();
        if passes && always_runs {
            sources.extend(others.iter().flat_map(|other| self.sources(other)).take(MOST_SOURCES));
            sources.iter_mut().for_each(|source| source.is_computed |= computes);
        }
        for name in Lexer::new(first).filter(|token| is_name(token)) {
            self.registers.insert(name, sources.clone());
        }
    }

    /// Returns false unless it loads from an argument, at a constant offset.
    fn load(&mut self, load: &Instruction, to: &'a str, from: &[&str], always_runs: bool) -> bool {
        let address = from.first().and_then(|it| Operand::read(operand::inside(it, "[", "]")?));
        let Some(Operand::Name(name, offset)) = address else { return false };
        let (Some(&argument), Ok(offset), Some((_, size))) =
            (self.arguments.get(name), usize::try_from(offset), types(load).last())
        else {
            return false;
        };
        for (element, start) in operand::elements(to).into_iter().zip((offset..).step_by(size)) {
            let source = Source { argument, bytes: start..start + size, is_computed: false };
            self.raise(argument, source.bytes.clone(), Byte::Loaded);
            self.registers.insert(element.trim(), Vec::from_iter(always_runs.then_some(source)));
        }
        true
    }

    fn sources(&self, operand: &str) -> Vec<Source> {
        Lexer::new(operand).filter_map(|name| self.registers.get(name)).flatten().cloned().collect()
    }

    fn raise(&mut self, argument: usize, range: Range<usize>, to: Byte) {
        let bytes = self.bytes[argument].iter_mut().take(range.end).skip(range.start);
        bytes.for_each(|byte| *byte = to.max(*byte));
    }
}

/// The labels at which a thread does nothing but leave.
pub(crate) fn exits<'a>(body: &[Statement<'a>]) -> HashSet<&'a str> {
    let (mut exits, mut leaves_next) = (HashSet::new(), true);
    for statement in body.iter().rev() {
        match statement {
            Statement::Instruction(next) => {
                leaves_next = next.leaves() && next.predicate.is_empty();
            }
            &Statement::Label(label) if leaves_next => _ = exits.insert(label),
            _ => {}
        }
    }
    exits
}
