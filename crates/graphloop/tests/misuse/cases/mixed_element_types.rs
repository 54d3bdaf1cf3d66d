use graphloop::{Buffer, Loop, Stream};

fn misuse(s: &Stream, singles: &Buffer<f32>, doubles: &Buffer<f64>, integer: &Buffer<i32>) {
    let _ = s.copy(singles, doubles);
    let _ = integer.less(0.5);
    let _ = Loop::capped(1).counter(integer);
}

fn main() {}
