// The driver ties a capture to the thread that began it.
fn misuse(capture: &graphloop::Capture) -> &dyn Sendable {
    capture
}

// `Send`, but its error does not list the library's private fields.
trait Sendable {}

#[diagnostic::do_not_recommend]
impl<T: Send> Sendable for T {}

fn main() {}
