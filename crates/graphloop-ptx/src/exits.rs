//! Finds the ways out of a kernel, and how they can lead to an epilogue.

use std::collections::HashSet;

use crate::body::{Instruction, Statement, statements};
use crate::lex::Lexer;
use crate::opcode::Effects;

/// Bounds the code that [`Epilogue::OnePerExit`] adds to a kernel.
const MAX_EXITS: usize = 16;

/// Where a twin's threads go when they are done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Epilogue {
    None,
    Shared,
    /// Each way out has its own. Were they to join, the assembler could hold the threads that
    /// leave early at the join, while the others wait at a barrier for them to exit.
    OnePerExit,
}

impl Epilogue {
    pub fn for_kernel(body: &str, effects: Effects) -> Self {
        if effects.contains(Effects::NO_FOLD) {
            Self::None
        } else if !effects.contains(Effects::SYNCS) {
            Self::Shared
        } else if Exits::of(body).count(body).is_some_and(|count| count <= MAX_EXITS) {
            Self::OnePerExit
        } else {
            Self::None
        }
    }
}

/// The instructions by which a thread leaves a kernel.
pub struct Exits<'a> {
    /// The labels that lead straight to a `ret` or an `exit`.
    labels: HashSet<&'a str>,
    /// Whether one more does, but shares its name with a label in another scope.
    is_ambiguous: bool,
}

impl<'a> Exits<'a> {
    pub fn of(body: &'a str) -> Self {
        let (mut labels, mut others, mut pending) = (HashSet::new(), Vec::new(), Vec::new());
        for statement in statements(body).flatten() {
            match statement {
                Statement::Label(label) => pending.push(label),
                Statement::Instruction(next) if next.leaves() && next.predicate.is_empty() => {
                    labels.extend(pending.drain(..));
                }
                Statement::Instruction(_) => others.append(&mut pending),
                _ => {}
            }
        }
        labels.extend(pending);
        let mut is_ambiguous = false;
        for label in others {
            is_ambiguous |= labels.remove(label);
        }
        Self { labels, is_ambiguous }
    }

    pub fn include(&self, instruction: &Instruction) -> bool {
        let target = || Lexer::new(instruction.operands).next().unwrap_or_default();
        instruction.leaves() || instruction.mnemonic == "bra" && self.labels.contains(target())
    }

    /// How many there are, if each can be told from the others.
    fn count(&self, body: &str) -> Option<usize> {
        let mut count = 0;
        for statement in statements(body).flatten() {
            match statement {
                Statement::Instruction(one) => count += usize::from(self.include(&one)),
                Statement::Directive(".branchtargets", table)
                    if Lexer::new(table).any(|label| self.labels.contains(label)) =>
                {
                    return None;
                }
                _ => {}
            }
        }
        (!self.is_ambiguous).then_some(count)
    }
}
