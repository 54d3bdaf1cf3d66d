//! Reads the statements of a function's body.

use crate::lex::{Lexer, Read, Stop, is_name};
use crate::module::skip_file;

#[derive(Clone, Copy)]
pub enum Statement<'a> {
    /// `{` or `}`.
    Brace(&'a str),
    Label(&'a str),
    /// A directive, such as `.reg`, and its whole text.
    Directive(&'a str, &'a str),
    Instruction(Instruction<'a>),
}

/// The parts of an instruction, such as `@%p1`, `ld`, `.global.f32` and `%f1, [%rd1]`.
#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    pub predicate: &'a str,
    pub mnemonic: &'a str,
    pub modifiers: &'a str,
    pub operands: &'a str,
}

impl<'a> Instruction<'a> {
    pub fn has(&self, modifier: &str) -> bool {
        self.has_any(&[modifier])
    }

    pub fn has_any(&self, modifiers: &[&str]) -> bool {
        Lexer::new(self.modifiers).any(|modifier| modifiers.contains(&modifier))
    }

    /// Whether it ends the thread, in a kernel's own body.
    pub fn leaves(&self) -> bool {
        matches!(self.mnemonic, "ret" | "exit")
    }

    /// The function that a `call` names. A call through a pointer names a prototype too.
    pub fn callee(&self) -> Option<&'a str> {
        let mut lexer = Lexer::new(self.operands);
        let mut callee = None;
        while let Some(token) = lexer.next() {
            if token == "(" {
                lexer.until(")").ok()?;
            } else if token != "," && callee.replace(token).is_some() {
                return None;
            }
        }
        callee
    }
}

/// The statements of `body`. What follows an error means nothing.
pub fn statements(body: &str) -> impl Iterator<Item = Read<'_, Statement<'_>>> {
    let mut lexer = Lexer::new(body);
    std::iter::from_fn(move || lexer.next().map(|first| statement(&mut lexer, first)))
}

fn statement<'a>(lexer: &mut Lexer<'a>, first: &'a str) -> Read<'a, Statement<'a>> {
    match first {
        "{" | "}" => return Ok(Statement::Brace(first)),
        ";" => {}
        ".loc" => skip_location(lexer)?,
        ".file" => skip_file(lexer)?,
        ".reg" | ".local" | ".shared" | ".param" | ".global" | ".const" | ".pragma"
        | ".callprototype" | ".calltargets" | ".branchtargets" => drop(lexer.until(";")?),
        "@" => {
            lexer.eat("!");
            lexer.such_that(is_name)?;
            let predicate = lexer.starting_with(first);
            let mnemonic = lexer.such_that(is_name)?;
            return instruction(lexer, predicate, mnemonic);
        }
        _ if !is_name(first) => return Err(Stop::At(first)),
        _ if lexer.eat(":") => return Ok(Statement::Label(first)),
        _ => return instruction(lexer, "", first),
    }
    Ok(Statement::Directive(first, lexer.starting_with(first)))
}

fn instruction<'a>(
    lexer: &mut Lexer<'a>,
    predicate: &'a str,
    mnemonic: &'a str,
) -> Read<'a, Statement<'a>> {
    let start = lexer.mark();
    while lexer.next_if(|token| token.starts_with('.')).is_some() {}
    let modifiers = lexer.since(start);
    let operands = lexer.until(";")?;
    Ok(Statement::Instruction(Instruction { predicate, mnemonic, modifiers, operands }))
}

/// Takes the operands of `.loc`, which no semicolon ends.
fn skip_location<'a>(lexer: &mut Lexer<'a>) -> Read<'a, ()> {
    let place = |lexer: &mut Lexer<'a>| (0..3).try_for_each(|_| lexer.number().map(drop));
    place(lexer)?;
    while lexer.eat(",") {
        match lexer.token()? {
            "inlined_at" => place(lexer)?,
            "function_name" => {
                lexer.token()?;
                if lexer.eat("+") {
                    lexer.number()?;
                }
            }
            other => return Err(Stop::At(other)),
        }
    }
    Ok(())
}
