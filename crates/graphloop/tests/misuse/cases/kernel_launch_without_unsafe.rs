fn misuse(s: &graphloop::Stream, kernel: &graphloop::Kernel) {
    let _ = s.launch(kernel, graphloop::Grid::new(1, 1), &[]);
}

fn main() {}
