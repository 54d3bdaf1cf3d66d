//! Interprets the few PTX instructions that a twin of the test's kernel holds.

use std::collections::HashMap;

/// One thread, which can be stepped in turn with others.
#[derive(Default)]
pub struct Thread<'a> {
    at: usize,
    registers: HashMap<&'a str, u64>,
    /// The opcodes that it ran.
    pub ran: Vec<&'a str>,
}

/// A launch of one block.
pub struct Block<'a> {
    /// One label or instruction each.
    code: Vec<&'a str>,
    pub parameters: HashMap<&'a str, Vec<u8>>,
    /// Global memory. An address is an index.
    pub memory: Vec<u8>,
}

fn load(bytes: &[u8], at: u64, width: usize) -> u64 {
    bytes[at as usize..][..width].iter().rev().fold(0, |all, byte| all << 8 | u64::from(*byte))
}

impl<'a> Thread<'a> {
    pub fn new(index: u64, [x, y, z]: [u64; 3]) -> Self {
        let registers = [("%tid.x", index), ("%ntid.x", x), ("%ntid.y", y), ("%ntid.z", z)].into();
        Self { registers, ..Self::default() }
    }

    fn value(&self, operand: &str) -> u64 {
        let terms = operand.trim_matches(['[', ']']).split('+');
        terms.map(|term| term.parse().unwrap_or_else(|_| self.registers[term])).sum()
    }
}

impl<'a> Block<'a> {
    /// Takes the code of the last kernel in `text`.
    pub fn new(text: &'a str) -> Self {
        let kernel = text.rsplit(".entry").next().unwrap();
        let lines = kernel.split_once('{').unwrap().1.lines().map(str::trim);
        let code = lines.filter(|line| !line.is_empty() && !line.starts_with(['{', '}', '.']));
        Self { code: code.collect(), parameters: HashMap::new(), memory: Vec::new() }
    }

    /// Runs one instruction, and says whether the thread goes on.
    pub fn step(&mut self, thread: &mut Thread<'a>) -> bool {
        let Some(line) = self.code.get(thread.at) else { return false };
        thread.at += 1;
        let mut words: Vec<&str> = line.split([' ', ',', ';']).filter(|w| !w.is_empty()).collect();
        if let Some(predicate) = words[0].strip_prefix('@') {
            if (thread.value(predicate.trim_start_matches('!')) != 0) == predicate.starts_with('!')
            {
                return true;
            }
            words.remove(0);
        }
        thread.ran.push(words[0]);
        let parts: Vec<&str> = words[0].split('.').collect();
        let width = parts[parts.len() - 1][1..].parse().map_or(8, |bits: usize| bits / 8);
        let arg = |index: usize| thread.value(words[index]);
        let mut store = |at: u64, value: u64| {
            let old = load(&self.memory, at, width);
            self.memory[at as usize..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
            old
        };
        let result = match parts[..] {
            ["ret" | "exit"] => return false,
            [label] if label.ends_with(':') => return true,
            ["membar" | "griddepcontrol" | "bar", ..] => return true,
            ["bra"] => {
                let is_target = |line: &&str| line.strip_suffix(':') == Some(words[1]);
                thread.at = self.code.iter().position(is_target).unwrap();
                return true;
            }
            ["st", ..] => {
                store(arg(1), arg(2));
                return true;
            }
            ["atom", "global", "inc", _] => {
                let old = store(arg(2), 0);
                store(arg(2), if old >= arg(3) { 0 } else { old + 1 });
                old
            }
            ["ld", "param", _] => {
                let (name, at) = words[2].trim_matches(['[', ']']).split_once('+').unwrap();
                load(&self.parameters[name], at.parse().unwrap(), width)
            }
            ["ld", ..] => load(&self.memory, arg(2), width),
            ["mov", _] => arg(2),
            ["and", _] => arg(2) & arg(3),
            ["xor", _] => arg(2) ^ arg(3),
            ["sub", _] => arg(2).wrapping_sub(arg(3)),
            ["mul", "lo", _] => arg(2) * arg(3),
            ["selp", _] => arg(if arg(4) != 0 { 2 } else { 3 }),
            ["setp", "eq", "u32" | "u64"] => (arg(2) == arg(3)).into(),
            ["setp", "ne", "u32" | "u64"] => (arg(2) != arg(3)).into(),
            ["setp", "gt", "u32" | "u64"] => (arg(2) > arg(3)).into(),
            ["setp", "le", "u32" | "u64"] => (arg(2) <= arg(3)).into(),
            _ => panic!("cannot interpret {line}"),
        };
        thread.registers.insert(words[1], result & (u64::MAX >> (64 - 8 * width)));
        true
    }
}
