// A graph may outlive any borrow.
fn misuse(s: &graphloop::Stream) {
    let workspace = vec![0u8; 16];
    let _ = s.keep_alive(&workspace);
}

fn main() {}
