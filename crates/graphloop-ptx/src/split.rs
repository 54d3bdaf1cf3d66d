//! Takes one kernel out of a module of hundreds, so that its twin compiles in a moment.

use std::ops::Range;

use crate::module::Module;

/// A module, and where its kernels lie.
pub struct Split<'a> {
    text: &'a str,
    kernels: Vec<(&'a str, Range<usize>)>,
}

impl<'a> Split<'a> {
    /// A module that is not fully understood, or whose other parts may name a kernel, stays whole.
    pub fn new(text: &'a str) -> Self {
        let is_plain = |it: &Module| it.unknown.is_none() && !it.has_alias && !it.describes_code;
        let functions = Module::read(text).ok().filter(is_plain).map(|module| module.functions);
        let kernels = functions.into_iter().flatten().filter(|it| it.is_kernel).map(|kernel| {
            let start = kernel.whole.as_ptr().addr() - text.as_ptr().addr();
            (kernel.name, start..start + kernel.whole.len())
        });
        Self { text, kernels: kernels.collect() }
    }

    /// The module without its other kernels.
    pub fn only(&self, name: &str) -> String {
        let (mut kept, mut from) = (String::new(), 0);
        for (_, other) in self.kernels.iter().filter(|(own, _)| *own != name) {
            kept += &self.text[from..other.start];
            from = other.end;
        }
        kept + &self.text[from..]
    }
}

#[test]
fn a_kernel_keeps_all_of_its_module_but_the_other_kernels() {
    let module = |kernels: [&str; 3]| {
        let [a, b, c] = kernels;
        format!(".version 7.8\n.target sm_52\n.address_size 64{a}\n.func f() {{ ret; }}{b}{c}")
    };
    let (a, b) =
        ("\n.visible .entry a() { { ret; } }", "\n// ab\n.entry ab(.param .u32 n) { call f; }");
    let text = module([a, b, "\n.entry c() { ret; }"]);
    assert_eq!(Split::new(&text).only("a"), module([a, "", ""]));
    assert_eq!(Split::new(&text).only("ab"), module(["", b, ""]));
    let aliased = module([a, b, "\n.alias g, f;"]);
    assert_eq!(Split::new(&aliased).only("a"), aliased);
}
