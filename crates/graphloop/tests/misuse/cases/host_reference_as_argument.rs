fn misuse(values: &Vec<f32>) -> &dyn graphloop::Arg {
    values
}

fn main() {}
