fn misuse(capture: graphloop::Capture, stream: &graphloop::Stream) {
    let _ = capture.launch(stream);
}

fn main() {}
