//! The `graphloop` program.

fn main() {}
