fn misuse(s: &graphloop::Stream, residual: &graphloop::Buffer<f32>) {
    let _ = s.if_then("", residual, |_| Ok(()));
    let _ = s.switch("", residual, 2, |_, _| Ok(()));
}

fn main() {}
