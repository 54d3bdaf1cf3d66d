//! The `graphloop` program.

fn main() {
    std::process::exit(graphloop_cli::run(std::env::args_os()));
}
