//! Turns a kernel, and each function that it reaches, into a graph of flows.

use std::collections::{HashMap, HashSet};

use super::detours::Numbers;
use super::flow::{Demand, Flow, Node, Step};
use super::operand::{self, Operand};
use super::rules::{self, Meaning, not_understood};
use super::values::{Marks, Object, Place, Value};
use super::{Access, Detour, Origin, Role, Use, atomics};
use crate::body::{Instruction, Statement, statements};
use crate::lex::{Lexer, Stop, is_name};
use crate::module::{Function, Module, Variable};
use crate::parameters::Parameters;

mod arithmetic;
mod memory;
mod numbers;

type Outcome<T = ()> = Result<T, String>;

/// What the top level of a module declares.
pub struct Names<'a> {
    /// Those that have a body.
    functions: HashMap<&'a str, &'a Function<'a>>,
    variables: HashMap<&'a str, &'a Variable<'a>>,
}

impl<'a> Names<'a> {
    pub fn of(module: &'a Module<'a>) -> Self {
        let defined = module.functions.iter().filter(|function| function.body.is_some());
        Self {
            functions: defined.map(|function| (function.name, function)).collect(),
            variables: module.variables.iter().map(|variable| (variable.name, variable)).collect(),
        }
    }
}

#[derive(Clone, Copy)]
enum Symbol {
    Register(Node),
    Object(Object),
    Shared,
}

/// The names in the function that is being read.
#[derive(Default)]
struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol>,
    /// For each open brace, what its declarations hide.
    hidden: Vec<Vec<(&'a str, Option<Symbol>)>>,
    /// The stems of the numbered series of registers, such as `%rd`.
    series: HashSet<&'a str>,
    /// The registers of those series. Two of one name are taken as one, which loses nothing.
    registers: HashMap<&'a str, Node>,
}

/// A load, store or atomic that may reach global memory.
struct Touch<'a> {
    address: Node,
    /// What the instruction adds to it.
    offset: i64,
    writes: bool,
    ordering: Option<&'a str>,
}

/// A function's return values, and then its parameters.
type Formals<'a> = Vec<(&'a str, Object)>;

pub struct Translation<'a> {
    names: &'a Names<'a>,
    flow: Flow,
    numbers: Numbers<'a>,
    scope: Scope<'a>,
    formals: HashMap<&'a str, Formals<'a>>,
    unread: Vec<&'a Function<'a>>,
    variables: HashMap<&'a str, Node>,
    /// The objects whose address is taken.
    exposed: HashSet<Object>,
    touches: Vec<Touch<'a>>,
    /// Values that are passed to `printf`, which reads them if they are strings.
    printed: Vec<Node>,
    observes: bool,
}

impl<'a> Translation<'a> {
    /// `budget` is the text that may still be read.
    pub fn prove(
        names: &'a Names<'a>,
        kernel: &'a Function<'a>,
        budget: &mut usize,
    ) -> Outcome<Access> {
        let parameters = Parameters::read(kernel.parameters).filter(Parameters::fit);
        let parameters = parameters.ok_or("has parameters that are not understood")?.sizes;
        let mut this = Self {
            names,
            flow: Flow::default(),
            numbers: Numbers::default(),
            scope: Scope::default(),
            formals: HashMap::new(),
            unread: Vec::new(),
            variables: HashMap::new(),
            exposed: HashSet::new(),
            touches: Vec::new(),
            printed: Vec::new(),
            observes: false,
        };
        let own = this.reach(kernel)?;
        while let Some(function) = this.unread.pop() {
            let body = function.body.unwrap_or_default();
            let left = budget.checked_sub(body.len() + function.parameters.len());
            *budget = left.ok_or("is in a module whose kernels share too much code to follow")?;
            this.read(function.name, body)?;
        }

        let mut origins = Vec::new();
        for (index, (&(_, object), size)) in own.iter().zip(&parameters).enumerate() {
            // A kernel's parameters cannot be written.
            this.exposed.remove(&object);
            for offset in (0..size / 8).map(|word| word * 8) {
                let word = this.flow.node(Marks::BASED);
                this.flow.store(Place::At(object, offset as i64), 8, word);
                origins.push((Origin::Argument { index, offset }, word));
            }
        }
        let objects: Vec<_> = own.iter().map(|it| it.1).zip(parameters.iter().copied()).collect();
        this.exposed.iter().for_each(|&object| this.flow.expose(object));
        this.flow.solve();
        this.numbers.link_memory(&mut this.flow, &objects);
        let uses = this.uses(origins)?;
        let addresses: Vec<_> = this.touches.iter().map(|it| (it.address, it.writes)).collect();
        this.variables.iter().for_each(|(name, &node)| this.numbers.variable(node, name));
        let mut detours = this.numbers.detours(&this.flow, &objects, &addresses);
        detours.retain(|Detour { base, distance, writes }| {
            let used = uses.binary_search_by_key(&base, |used| &used.origin);
            distance.is_some() || !used.is_ok_and(|at| uses[at].writes >= *writes)
        });
        Ok(Access { parameters, uses, detours, observes: this.observes })
    }

    fn uses(&self, mut origins: Vec<(Origin, Node)>) -> Outcome<Vec<Use>> {
        let printed = Demand { writes: false, role: Role::Index };
        let mut asked: Vec<_> = self.printed.iter().map(|&node| (node, printed)).collect();
        let (signed, mut backward) =
            (self.numbers.reached_by_signed(self.flow.len()), asked.clone());
        for &Touch { address, offset, writes, ordering } in &self.touches {
            let value = self.flow.value(address);
            if let Some(why) = value.why_untraced() {
                return Err(why.into());
            }
            if let Some(ordering) = ordering.filter(|_| value.marks.contains(Marks::BASED)) {
                return Err(rules::watched(ordering));
            }
            let is_anchor = value.marks.contains(Marks::WIDE_INDEX);
            let role = if is_anchor { Role::Anchor } else { Role::Base };
            asked.push((address, Demand { writes, role }));
            backward.extend(asked.last().filter(|_| offset < 0 || signed[address]));
        }
        let (demands, backward) = (self.flow.demands(asked), self.flow.demands(backward));
        let variables = self.variables.iter();
        origins.extend(variables.map(|(&name, &node)| (Origin::Variable(name.into()), node)));
        let used = origins.into_iter().filter_map(|(origin, node)| {
            let looks_back = backward[node].is_some();
            demands[node].map(|Demand { writes, role }| Use { origin, writes, role, looks_back })
        });
        let mut uses: Vec<_> = used.collect();
        uses.sort();
        Ok(uses)
    }

    /// Has a function read, once for all its callers.
    fn reach(&mut self, function: &'a Function<'a>) -> Outcome<Formals<'a>> {
        if let Some(formals) = self.formals.get(function.name) {
            return Ok(formals.clone());
        }
        let mut formals = Vec::new();
        for list in [function.before_name, function.parameters] {
            if Lexer::new(list).any(|token| matches!(token, ".reg" | ".attribute")) {
                return Err(format!(
                    "calls `{}`, whose parameters are not understood",
                    function.name
                ));
            }
            formals.extend(operand::declared(list).map(|(name, _)| (name, self.flow.object(1))));
        }
        self.formals.insert(function.name, formals.clone());
        self.unread.push(function);
        Ok(formals)
    }

    fn read(&mut self, name: &str, body: &'a str) -> Outcome {
        let formals = self.formals[name].iter();
        let symbols = formals.map(|&(name, object)| (name, Symbol::Object(object))).collect();
        self.scope = Scope { symbols, ..Scope::default() };
        let mut instructions = Vec::new();
        for statement in statements(body) {
            match statement {
                Ok(Statement::Instruction(instruction)) => {
                    match rules::meaning(&instruction)? {
                        Meaning::Compute => {
                            self.compute(&instruction)?;
                            self.relate(&instruction);
                        }
                        Meaning::Memory(motion) => self.access(&instruction, motion)?,
                        Meaning::Call => self.call(&instruction)?,
                    }
                    instructions.push(instruction);
                }
                Ok(Statement::Directive(kind, text)) => self.declare(kind, text)?,
                Ok(Statement::Brace("{")) => self.scope.hidden.push(Vec::new()),
                Ok(Statement::Brace(_)) => self.scope.close(),
                Ok(Statement::Label(_)) => {}
                Err(Stop::At(token)) => return Err(not_understood(token)),
                Err(Stop::End) => return Err(not_understood("}")),
            }
        }
        self.observes |= atomics::observes(&instructions)?;
        Ok(())
    }

    fn declare(&mut self, kind: &str, text: &'a str) -> Outcome {
        match kind {
            ".global" | ".const" => return Err("declares a variable inside a function".into()),
            ".reg" if Lexer::new(text).any(|token| token.starts_with(".v")) => {
                return Err("has vector registers".into());
            }
            ".reg" | ".local" | ".param" | ".shared" => {}
            _ => return Ok(()),
        }
        let alignment = operand::alignment(text);
        for (name, is_series) in operand::declared(text) {
            let symbol = match (kind, is_series) {
                (".reg", true) => {
                    self.scope.series.insert(name);
                    continue;
                }
                (_, true) => return Err(not_understood(text)),
                (".reg", _) => Symbol::Register(self.flow.node(Marks::empty())),
                (".shared", _) => Symbol::Shared,
                _ => Symbol::Object(self.flow.object(alignment)),
            };
            let hidden = self.scope.symbols.insert(name, symbol);
            self.scope.hidden.last_mut().into_iter().for_each(|all| all.push((name, hidden)));
        }
        Ok(())
    }

    /// The node of a register's value, or of a symbol's address.
    fn named(&mut self, name: &'a str) -> Outcome<Node> {
        let symbol = self.scope.symbols.get(name).copied();
        if let Some(Symbol::Register(node)) = symbol {
            return Ok(node);
        }
        let variable = self.names.variables.get(name);
        let in_series = self.scope.is_in_series(name);
        Ok(match (symbol, variable) {
            (None, None) if in_series => {
                *self.scope.registers.entry(name).or_insert_with(|| self.flow.node(Marks::empty()))
            }
            // A function, a label or a special register.
            (None, None) => self.flow.node(Marks::ANYTHING),
            _ if in_series => return Err(not_understood(name)),
            (Some(Symbol::Object(object)), _) => {
                self.flow.node(Value { marks: Marks::empty(), place: Place::At(object, 0) })
            }
            (None, Some(variable)) if crate::effects::is_state(variable) => {
                *self.variables.entry(name).or_insert_with(|| self.flow.node(Marks::BASED))
            }
            (None, Some(variable)) if variable.space == ".local" => {
                return Err(not_understood(name));
            }
            _ => self.flow.node(Marks::PRIVATE),
        })
    }

    /// The node of an operand that is read.
    fn source(&mut self, text: &'a str) -> Outcome<Node> {
        Ok(match Operand::read(text).ok_or_else(|| not_understood(text))? {
            Operand::Name(name, offset) => {
                self.note_exposed(name);
                let node = self.named(name)?;
                match offset {
                    0 => node,
                    _ if is_small(offset) => self.flow.after(node, Step::Plus(offset)),
                    _ => return Err(not_understood(text)),
                }
            }
            Operand::Integer(value) if is_small(value) => self.flow.node(Marks::LOOSE),
            // Code that is compiled at run time may have an address written into it.
            Operand::Integer(_) | Operand::Constant => self.flow.node(Marks::ANYTHING),
        })
    }

    fn note_exposed(&mut self, name: &str) {
        if let Some(&Symbol::Object(object)) = self.scope.symbols.get(name) {
            self.exposed.insert(object);
        }
    }

    /// The node of an operand that is written.
    fn target(&mut self, text: &'a str) -> Outcome<Node> {
        match Operand::read(text) {
            Some(Operand::Name(name, 0)) => self.named(name),
            _ => Err(not_understood(text)),
        }
    }

    /// Marks each register in an operand.
    fn mark_all(&mut self, text: &'a str, marks: Marks) -> Outcome {
        for name in Lexer::new(text).filter(|token| is_name(token)) {
            let node = self.named(name)?;
            self.flow.mark(node, marks);
        }
        Ok(())
    }

    fn call(&mut self, instruction: &Instruction<'a>) -> Outcome {
        let name = instruction.callee().ok_or("calls a function through a pointer")?;
        let lists = operand::split(instruction.operands).into_iter();
        let actuals =
            lists.filter_map(|list| operand::inside(list, "(", ")")).flat_map(operand::split);
        let object = |text| match Operand::read(text) {
            Some(Operand::Name(name, 0)) => match self.scope.symbols.get(name) {
                Some(&Symbol::Object(object)) => Some(object),
                _ => None,
            },
            _ => None,
        };
        let unusual = || format!("calls `{name}` in a way that is not understood");
        let actuals: Vec<_> = actuals.map(object).collect::<Option<_>>().ok_or_else(unusual)?;
        match (self.names.functions.get(name), name) {
            (Some(callee), _) => {
                let formals = self.reach(callee)?;
                if formals.len() != actuals.len() || callee.is_kernel {
                    return Err(unusual());
                }
                for (actual, (_, formal)) in actuals.into_iter().zip(formals) {
                    self.flow.frames.unite(actual, formal);
                }
            }
            // These two take a format or a message, and `vprintf` a pointer to its values.
            (None, "vprintf" | "__assertfail") => {
                for object in actuals {
                    let slot = Value { marks: Marks::empty(), place: Place::At(object, 0) };
                    let slot = self.flow.node(slot);
                    let pointer = self.flow.after(slot, Step::Load(0));
                    let anywhere_in_it = self.flow.after(pointer, Step::Blur);
                    self.printed.extend([pointer, self.flow.after(anywhere_in_it, Step::Load(0))]);
                }
            }
            (None, _) => return Err(format!("calls `{name}`, which is not in its PTX")),
        }
        Ok(())
    }
}

impl Scope<'_> {
    fn close(&mut self) {
        for (name, hidden) in self.hidden.pop().into_iter().flatten().rev() {
            match hidden {
                Some(symbol) => self.symbols.insert(name, symbol),
                None => self.symbols.remove(name),
            };
        }
    }

    fn is_in_series(&self, name: &str) -> bool {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (stem..name.len()).take(10).any(|end| self.series.contains(&name[..end]))
    }
}

/// Whether a constant is too small to be an address of the device's.
fn is_small(value: i64) -> bool {
    value.unsigned_abs() <= u32::MAX.into()
}
