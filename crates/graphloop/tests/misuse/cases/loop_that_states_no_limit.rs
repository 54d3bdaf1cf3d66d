fn misuse() -> graphloop::Loop {
    Default::default()
}

fn main() {}
