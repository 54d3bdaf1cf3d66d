//! The code that a twin gains: its parameter, its prologue and its epilogue.

use crate::SUFFIX;

/// The size of `Twin` in `graphloop-driver`. The offsets in the templates are
/// those of its fields.
pub const TWIN_BYTES: usize = 88;

const PROLOGUE: &str = include_str!("prologue.ptx.in");
const EARLY_PROLOGUE: &str = include_str!("early_prologue.ptx.in");
const EPILOGUE: &str = include_str!("epilogue.ptx.in");

/// The text to add, ready to paste.
pub struct Additions {
    pub parameter: String,
    pub prologue: String,
    pub epilogue: String,
}

impl Additions {
    pub fn new(early_launch: bool) -> Self {
        Self {
            parameter: format!(".param .align 8 .b8 {SUFFIX}[{TWIN_BYTES}]"),
            prologue: expand(if early_launch { EARLY_PROLOGUE } else { PROLOGUE }),
            epilogue: expand(EPILOGUE),
        }
    }
}

/// Drops a template's comments and names the parameter. Its registers need no such care: they
/// live in a scope that holds none of the kernel's code.
fn expand(template: &str) -> String {
    let code = template.lines().filter_map(|line| line.split("//").next());
    let code = code.map(str::trim_end).filter(|line| !line.is_empty());
    code.flat_map(|line| [line, "\n"]).collect::<String>().replace("TWIN", SUFFIX)
}
