fn misuse(capture: graphloop::Capture) {
    let _ = capture.finish();
    let _ = capture.finish();
}

fn main() {}
