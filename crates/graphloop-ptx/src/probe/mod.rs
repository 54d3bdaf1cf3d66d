//! Runs single threads of a kernel on two sets of arguments at once, to prove that what differs
//! between them is used.
//!
//! A struct may have a member that is set only if a flag says so, so only a launch's own values
//! show whether the member counts. What comes from memory is unknown, and the code that such a value
//! may skip proves nothing.

mod arithmetic;

use std::collections::HashMap;
use std::ops::Range;

use crate::access::operand::{self, Operand};
use crate::access::rules::types;
use crate::body::{Instruction, Statement, statements};
use crate::fields::exits;
use crate::lex::{Lexer, is_name};
use crate::module::Module;
use arithmetic::{Taint, Value};

/// The instructions that one thread is followed for.
const MOST_STEPS: usize = 50_000;

/// Two launches of one kernel, which differ in their arguments alone.
#[derive(Clone, Copy, Debug)]
pub struct Launches<'a> {
    /// The bytes of each argument, in each launch.
    pub arguments: [&'a [Vec<u8>]; 2],
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
}

/// An argument and an offset in it, where the launches differ in a byte that the kernel certainly
/// decides by, addresses by, or computes a stored value from.
pub fn used_difference(text: &str, kernel: &str, launches: Launches) -> Option<(usize, usize)> {
    let module = Module::read(text).ok()?;
    let kernel = module.functions.iter().find(|it| it.name == kernel && it.body.is_some())?;
    let names = operand::split(kernel.parameters).into_iter();
    let names =
        names.map(|it| Lexer::new(it).find(|it| is_name(it))).collect::<Option<Vec<_>>>()?;
    let body: Vec<_> = statements(kernel.body?).collect::<Result<_, _>>().ok()?;
    let code = Code::new(&body);
    let middle = |size: [u32; 3]| size.map(|side| side / 2);
    let last = |size: [u32; 3]| size.map(|side| side.saturating_sub(1));
    [|_| [0; 3], middle, last].into_iter().find_map(|place: fn([u32; 3]) -> [u32; 3]| {
        let Launches { grid, block, .. } = launches;
        let special =
            [("%tid", place(block)), ("%ctaid", place(grid)), ("%ntid", block), ("%nctaid", grid)];
        let (names, registers) = (&names, HashMap::new());
        Thread { launches, names, special, registers, has_acted: false }.run(&code)
    })
}

struct Code<'a> {
    instructions: Vec<Instruction<'a>>,
    /// Where each label is, unless it is defined twice, and whether a thread only leaves there.
    labels: HashMap<&'a str, Option<(usize, bool)>>,
}

impl<'a> Code<'a> {
    fn new(body: &[Statement<'a>]) -> Self {
        let (exits, mut code) =
            (exits(body), Self { instructions: Vec::new(), labels: HashMap::new() });
        for statement in body {
            match *statement {
                Statement::Instruction(instruction) => code.instructions.push(instruction),
                Statement::Label(label) => {
                    let place = Some((code.instructions.len(), exits.contains(label)));
                    code.labels.entry(label).and_modify(|twice| *twice = None).or_insert(place);
                }
                Statement::Brace(_) | Statement::Directive(..) => {}
            }
        }
        code
    }

    fn target(&self, branch: &Instruction) -> Option<(usize, bool)> {
        *self.labels.get(Lexer::new(branch.operands).next()?)?
    }

    /// The smallest stretch around a branch that control can leave only at its end.
    fn region(&self, branch: usize) -> Option<Range<usize>> {
        let (mut region, mut seen) = (branch..branch + 1, branch..branch);
        while seen != region {
            let new = (region.start..seen.start).chain(seen.end..region.end);
            seen = region.clone();
            for instruction in new.map(|at| &self.instructions[at]) {
                if ends_all(instruction) {
                    return None;
                } else if instruction.mnemonic == "bra" {
                    let (to, _) = self.target(instruction)?;
                    region = region.start.min(to)..region.end.max(to);
                }
            }
        }
        Some(region)
    }
}

/// Whether nothing can be said of what runs after it.
fn ends_all(instruction: &Instruction) -> bool {
    instruction.leaves() || matches!(instruction.mnemonic, "brx" | "trap")
}

struct Thread<'a> {
    launches: Launches<'a>,
    /// Those of the kernel's parameters.
    names: &'a [&'a str],
    special: [(&'static str, [u32; 3]); 4],
    registers: HashMap<&'a str, Value>,
    has_acted: bool,
}

impl<'a> Thread<'a> {
    fn run(&mut self, code: &Code<'a>) -> Option<(usize, usize)> {
        let (mut at, mut steps) = (0, 0);
        while steps < MOST_STEPS {
            let instruction = code.instructions.get(at)?;
            let (is_branch, runs) = (instruction.mnemonic == "bra", self.predicate(instruction));
            let steers = is_branch || instruction.leaves() || is_access(instruction);
            if let Some(taint) = runs.taint.filter(|_| steers) {
                return Some(taint.place);
            }
            (at, steps) = (at + 1, steps + 1);
            match runs.both.filter(|_| runs.taint.is_none()) {
                Some([0, _]) => {}
                Some(_) if ends_all(instruction) => return None,
                Some(_) if is_branch => at = code.target(instruction)?.0,
                Some(_) => {
                    if let Some(taint) = self.execute(instruction) {
                        return Some(taint.place);
                    }
                }
                // A thread that leaves before it has done anything needs no argument.
                None if !self.has_acted
                    && (instruction.leaves() || is_branch && code.target(instruction)?.1) => {}
                None => {
                    let region = code.region(at - 1)?;
                    (at, steps) = (region.end, steps + region.len());
                    code.instructions[region].iter().for_each(|skipped| self.forget(skipped));
                }
            }
        }
        None
    }

    fn predicate(&self, instruction: &Instruction) -> Value {
        match instruction.predicate.strip_prefix('@') {
            Some(predicate) => self.read(predicate),
            None => Value::constant(1),
        }
    }

    /// Makes what it may have written unknown.
    fn forget(&mut self, instruction: &Instruction<'a>) {
        self.has_acted |= matches!(instruction.mnemonic, "st" | "atom" | "red" | "call");
        let first = operand::split(instruction.operands).first().copied().unwrap_or_default();
        if !Lexer::new(first).eat("[") {
            Lexer::new(first).for_each(|name| _ = self.registers.remove(name));
        }
    }

    /// Gives the difference that it uses, if it does.
    fn execute(&mut self, instruction: &Instruction<'a>) -> Option<Taint> {
        let operands = operand::split(instruction.operands);
        let (&first, others) = operands.split_first()?;
        let bytes = types(instruction).last().map_or(0, |(_, bytes)| bytes);
        if is_access(instruction) {
            let used = |&text: &&str| match operand::inside(text, "[", "]") {
                Some(address) => self.read(address).taint,
                // A mere copy may be that of a whole struct, with its padding.
                None => operand::elements(text).into_iter().find_map(|element| {
                    self.read(element).within(8 * bytes as u32).taint.filter(|it| it.is_computed)
                }),
            };
            let skipped = usize::from(!Lexer::new(first).eat("["));
            if let Some(taint) = operands[skipped..].iter().find_map(used) {
                return Some(taint);
            }
        }
        let targets = operand::elements(first);
        let values = match instruction.mnemonic {
            "ld" => self.load(instruction, others, targets.len()),
            _ if others.iter().any(|other| Lexer::new(other).eat("{")) => None,
            _ => {
                let sources: Vec<_> = others.iter().map(|other| self.read(other)).collect();
                (targets.len() == 1).then(|| vec![arithmetic::apply(instruction, &sources)])
            }
        };
        self.forget(instruction);
        let named = targets.into_iter().map(str::trim).zip(values?);
        self.registers.extend(named.filter(|(target, _)| Lexer::new(target).all(is_name)));
        None
    }

    /// The values that it loads from an argument, at a constant offset.
    fn load(&self, load: &Instruction, from: &[&str], count: usize) -> Option<Vec<Value>> {
        let Operand::Name(name, offset) = Operand::read(operand::inside(from.first()?, "[", "]")?)?
        else {
            return None;
        };
        let argument = self.names.iter().position(|&own| own == name)?;
        let (kind, size) = types(load).last().filter(|&(_, size)| size <= 8)?;
        let element = |start: usize| {
            let [one, other] = self.launches.arguments.map(|all| {
                let bytes = all.get(argument)?.get(start..)?.get(..size)?;
                Some(bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
            });
            Some(Value::argument([one?, other?], (argument, start), (kind, size)))
        };
        (usize::try_from(offset).ok()?..).step_by(size).take(count).map(element).collect()
    }

    fn read(&self, text: &str) -> Value {
        let text = text.trim();
        if let Some(predicate) = text.strip_prefix('!') {
            return self.read(predicate).map(|value| value ^ 1);
        }
        if let Some((name, axis)) = text.split_once('.') {
            let sizes = self.special.iter().find(|(own, _)| *own == name);
            let size = sizes.zip(["x", "y", "z"].iter().position(|&own| own == axis));
            return size.map_or(Value::default(), |((_, sizes), axis)| {
                Value::constant(sizes[axis].into())
            });
        }
        match Operand::read(text) {
            Some(Operand::Integer(value)) => Value::constant(value as u64),
            Some(Operand::Name(name, offset)) => {
                let value = self.registers.get(name).copied().unwrap_or_default();
                value.map(|value| value.wrapping_add_signed(offset))
            }
            _ => Value::default(),
        }
    }
}

fn is_access(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic, "ld" | "st" | "atom" | "red") && instruction.has(".global")
}
