//! Misuse that the types rule out. `TRYBUILD=overwrite` renews the expected messages.

#[test]
fn misuse_does_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/misuse/cases/*.rs");
}
