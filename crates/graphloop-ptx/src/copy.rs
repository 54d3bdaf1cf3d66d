//! Writes the twin of a kernel, and the copies of the device functions that twins call.

use std::collections::HashSet;

use crate::SUFFIX;
use crate::body::{Instruction, Statement, statements};
use crate::effects::Symbols;
use crate::exits::{Epilogue, Exits};
use crate::guard::Additions;
use crate::lex::{Lexer, is_name, offset};
use crate::module::Function;
use crate::opcode::{Effects, is_fusable};

/// Appends functions to a module.
pub struct Writer<'a> {
    pub text: String,
    pub symbols: &'a Symbols<'a>,
    pub additions: Additions,
    /// The names that debug sections refer to, which must stay unique in the module.
    pub debug_names: HashSet<&'a str>,
    /// The effects that copies of device functions are rid of.
    pub edits: Effects,
}

/// How one function is copied.
struct Copying<'a> {
    /// The effects to be rid of.
    edits: Effects,
    /// Its own names that get the suffix.
    renamed: HashSet<&'a str>,
}

impl<'a> Writer<'a> {
    /// Writes a kernel's twin, rid of the effects in `edits`.
    pub fn twin(&mut self, kernel: &Function<'a>, edits: Effects, epilogue: Epilogue) {
        let body = kernel.body.unwrap_or_default();
        let copying = self.prepare(kernel, edits);
        self.push(&["\n", kernel.linkage, " "]);
        self.signature(kernel, &copying);
        let comma = if Lexer::new(kernel.parameters).next().is_some() { "," } else { "" };
        self.text.extend([comma, "\t", &self.additions.parameter, "\n)", kernel.directives]);
        self.text.extend(["\n{\n", &self.additions.prologue]);

        let exits = Exits::of(body);
        let label = |number: usize| format!("$exit{number}{SUFFIX}");
        let mut seen = 0;
        for statement in statements(body).flatten() {
            match statement {
                Statement::Instruction(one)
                    if epilogue != Epilogue::None && exits.include(&one) =>
                {
                    self.text.push('\t');
                    self.renaming(one.predicate, &copying);
                    self.push(&[" bra ", &label(seen), ";\n"]);
                    seen += usize::from(epilogue == Epilogue::OnePerExit);
                }
                _ => self.statement(statement, &copying),
            }
        }
        if epilogue != Epilogue::None {
            // The body's end is a way out too, and falls into the first of these.
            for number in (0..=seen).rev() {
                self.text.extend([&label(number), ":\n", &self.additions.epilogue]);
            }
        }
        self.text.push_str("}\n");
    }

    /// Declares the copy of a device function, so that copies can call each other in any order.
    pub fn prototype(&mut self, function: &Function<'a>) {
        self.signature(function, &self.prepare(function, self.edits));
        self.push(&[")", function.directives, ";\n"]);
    }

    pub fn function(&mut self, function: &Function<'a>) {
        let copying = self.prepare(function, self.edits);
        self.signature(function, &copying);
        self.push(&[")", function.directives, "\n{\n"]);
        for statement in statements(function.body.unwrap_or_default()).flatten() {
            self.statement(statement, &copying);
        }
        self.text.push_str("}\n");
    }

    fn prepare(&self, function: &Function<'a>, edits: Effects) -> Copying<'a> {
        let mut renamed = HashSet::new();
        if !self.debug_names.is_empty() {
            let declarations =
                statements(function.body.unwrap_or_default()).flatten().filter_map(|statement| {
                    match statement {
                        Statement::Label(text)
                        | Statement::Directive(".local" | ".shared" | ".param", text) => Some(text),
                        _ => None,
                    }
                });
            let names = declarations.chain([function.parameters]).flat_map(Lexer::new);
            renamed.extend(names.filter(|name| is_name(name) && self.debug_names.contains(name)));
        }
        Copying { edits, renamed }
    }

    /// Writes everything before the closing parenthesis.
    fn signature(&mut self, function: &Function, copying: &Copying) {
        self.push(&[function.before_name, " ", function.name, SUFFIX, "("]);
        self.renaming(function.parameters, copying);
    }

    fn statement(&mut self, statement: Statement, copying: &Copying) {
        match statement {
            Statement::Brace(brace) => self.text.push_str(brace),
            Statement::Label(label) => {
                self.renaming(label, copying);
                self.text.push(':');
            }
            Statement::Directive(".file", _) => {}
            Statement::Directive(_, text) => {
                self.text.push('\t');
                self.renaming(text, copying);
            }
            Statement::Instruction(instruction) => self.instruction(&instruction, copying),
        }
        self.text.push('\n');
    }

    fn instruction(&mut self, instruction: &Instruction, copying: &Copying) {
        let Instruction { predicate, mnemonic, modifiers, operands } = *instruction;
        self.text.push('\t');
        if !predicate.is_empty() {
            self.renaming(predicate, copying);
            self.text.push(' ');
        }
        let coherent = copying.edits.contains(Effects::READ_ONLY_LOAD);
        self.text.push_str(if coherent && mnemonic == "ldu" { "ld" } else { mnemonic });
        if copying.edits.contains(Effects::FUSABLE) && is_fusable(instruction) {
            self.text.push_str(".rn");
        }
        self.text.extend(Lexer::new(modifiers).filter(|one| !(coherent && *one == ".nc")));

        // A twin calls either all of the copies or none: they may hold shared variables.
        let calls_copies = mnemonic == "call" && !copying.edits.is_empty();
        let callee = calls_copies.then(|| instruction.callee()).flatten().filter(|name| {
            let index = self.symbols.function(name);
            index.is_some_and(|index| self.symbols.all[index].effects.intersects(self.edits))
        });
        self.suffixing(operands, |name| Some(name) == callee || copying.renamed.contains(name));
        self.text.push(';');
    }

    fn renaming(&mut self, text: &str, copying: &Copying) {
        self.suffixing(text, |name| copying.renamed.contains(name));
    }

    /// Writes `text` with the suffix after each token that `picks`.
    fn suffixing(&mut self, text: &str, picks: impl Fn(&str) -> bool) {
        let mut done = 0;
        for token in Lexer::new(text).filter(|token| picks(token)) {
            let end = offset(text, token) + token.len();
            self.push(&[&text[done..end], SUFFIX]);
            done = end;
        }
        self.text.push_str(&text[done..]);
    }

    fn push(&mut self, parts: &[&str]) {
        self.text.extend(parts.iter().copied());
    }
}
