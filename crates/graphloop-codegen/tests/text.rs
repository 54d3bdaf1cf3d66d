//! What the text form refuses, and the forms that some typical programs get.

use graphloop_codegen::{Device, Kernel, Meeting, generate};

fn kernel(text: &str) -> Kernel {
    generate(text, &Device::new(132, 227 << 10)).unwrap()
}

#[test]
fn a_malformed_program_is_refused_with_its_line_and_cause() {
    for (line, cause) in [
        ("%y = add f32[4] %x %z", "\"%z\" is not defined"),
        ("%y = add f64[4] %x %x", "no add makes F64 of [F32, F32]"),
        ("%y = add f32[5] %x %x", "does not broadcast"),
        ("%y = view f32[4] %x [i0 + 1]", "out of bounds"),
        ("%y = view f32[4] %x [%x below 4]", "must be an integer"),
        ("%y = view f32[4] %x [i1]", "is no dimension"),
        ("%y = view f32[4] %x [i0 / 0]", "must be positive"),
        ("%y = reduce f32[2] sum %x", "only last dimensions"),
        ("%y = constant f32[100000, 100000] 1", "too many elements"),
        ("%y = position i32[4] i0 * 400000000 * 400000000", "too large"),
        ("while %x []", "one element"),
        ("output %x é", "expected"),
    ] {
        let error = generate(&format!("%x = input f32[4]\n{line}"), &Device::new(4, 1024));
        let text = error.unwrap_err().to_string();
        assert!(text.starts_with("line 2: ") && text.contains(cause), "{line}: {text}");
    }
}

/// Scales each row by its own sum, until the sum of all is small.
fn normalising(rows: u32) -> String {
    format!(
        "%x = input f32[{rows}, 16]
        %go = constant bool[] 1
        %small = constant f32[] 0.001
        while %go [%y = %x]
            %sums = reduce f32[{rows}] sum %y
            %wide = view f32[{rows}, 16] %sums [i0]
            %next = div f32[{rows}, 16] %y %wide
            %all = reduce f32[] sum %next
            %again = lt bool[] %small %all
            yield %again %next
        output %y"
    )
}

#[test]
fn a_small_loop_stays_in_one_block() {
    let kernel = kernel(&normalising(20));
    assert_eq!((kernel.blocks, kernel.meeting), (1, Meeting::Never));
    assert!(!kernel.outline.contains("global"), "{}", kernel.outline);
}

#[test]
fn rows_that_meet_in_one_sum_need_one_grid_barrier_a_pass() {
    for rows in [20_000, 33_333, 100_003] {
        let kernel = kernel(&normalising(rows));
        assert_eq!(kernel.meeting, Meeting::Grid);
        assert_eq!(kernel.outline.matches("barrier of the grid").count(), 1, "{}", kernel.outline);
    }
}

#[test]
fn a_carried_tensor_is_updated_in_place() {
    let kernel = kernel(
        "%log = input f32[100000, 8]
        %row = input f32[8]
        %count = input i64[]
        %one = constant i64[] 1
        while %count [%all = %log, %left = %count]
            %next = scatter f32[100000, 8] set unique %all %row [%left below 100000, i0]
            %fewer = sub i64[] %left %one
            yield %fewer %next %fewer
        output %all",
    );
    let body = kernel.outline.split(['{', '}']).nth(1).unwrap();
    assert_eq!(body.matches("[100000, 8]").count(), 1, "{}", kernel.outline);
}

#[test]
fn only_a_loop_that_is_certain_to_be_brief_never_pauses() {
    for (end, join, pauses) in [(400, "and", false), (400, "or", true), (400_000_000, "and", true)]
    {
        let kernel = kernel(&format!(
            "%x = input f32[]
            %zero = constant i64[] 0
            %one = constant i64[] 1
            %end = constant i64[] {end}
            while %x [%y = %x, %k = %zero]
                %square = mul f32[] %y %y
                %next = add i64[] %k %one
                %shrinks = lt bool[] %square %y
                %has_room = lt bool[] %next %end
                %again = {join} bool[] %shrinks %has_room
                %test = cast f32[] %again
                yield %test %square %next
            output %y"
        ));
        assert_eq!(kernel.pauses, pauses, "{end} {join}");
    }
}
