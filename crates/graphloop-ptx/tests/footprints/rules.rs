//! Each rule, on kernels small enough to read.

use std::fmt::Write;

use graphloop_ptx::{Accesses, Role};

use crate::analyse;
use crate::common::{detours, module, touched};

const VARIABLES: &str = ".global .u64 state; .const .u32 knob; .shared .u64 tile[8];
    .global .b8 $str[2] = {65, 0}; .extern .func elsewhere();";

#[track_caller]
fn proved(body: &str, expected: &str) {
    assert_eq!(analyse(VARIABLES, body).map(|all| touched(&all)), Ok(expected.into()), "{body}");
}

#[track_caller]
fn refused(body: &str, reason: &str) {
    let verdict = analyse(VARIABLES, body);
    assert!(verdict.as_ref().is_err_and(|why| why.contains(reason)), "{body}: {verdict:?}");
}

#[test]
fn each_kind_of_access_counts() {
    proved("", "");
    proved("ld.global.nc.L1::no_allocate.v2.u32 {%r1, %r2}, [%a+8];", "r0");
    proved("ldu.global.u32 %r1, [%a]; @%p st.u32 [ %b + -4 ], %r1;", "r0 W1");
    proved("atom.global.relaxed.gpu.cas.b64 %rd1, [%a], %b, %c; red.add.u32 [%b], 1;", "W0 W1");
    proved("cp.async.cg.shared.global [tile], [%c], 16; cp.async.wait_all;", "r2");
    proved("wmma.load.a.sync.aligned.row.m8n8k4.f64 {%rd1}, [%a], 8;", "r0");
    proved("wmma.store.d.sync.aligned.row.m8n8k4.global.f64 [%b], {%rd1, %rd2}, 8;", "W1");
    proved("prefetch.global.L2 [%a]; st.global.u64 [%b], %c;", "W1");
}

#[test]
fn only_a_negative_or_unknown_offset_looks_back_from_a_pointer() {
    let looks_back = |index: &str, offset: i32| {
        let body = format!(
            "mov.u32 %r1, %tid.x; {index} mul.wide.s32 %rd1, %r1, 4; add.s64 %rd2, %a, %rd1;
             st.global.u32 [%rd2+{offset}], 1; st.global.u32 [%c], 1;"
        );
        let uses = analyse(VARIABLES, &body).unwrap().uses;
        assert!(!uses.last().unwrap().looks_back, "{body}");
        uses[0].looks_back
    };
    for index in ["", "mad.lo.s32 %r1, %ctaid.x, %ntid.x, %r1;", "and.b32 %r1, %r1, 31;"] {
        assert_eq!([0, 8, -4].map(|offset| looks_back(index, offset)), [false, false, true]);
    }
    for index in [
        "add.s32 %r1, %r1, -1;",
        "add.u32 %r1, %r1, 0xffffffff;",
        "sub.s32 %r1, %r1, %ntid.x;",
        "not.b32 %r1, %r1;",
        "cvt.s32.s8 %r1, %r1;",
        "cvt.rzi.s32.f32 %r1, %r2;",
        "selp.b32 %r1, %r1, -1, %p;",
        "ld.global.u32 %r1, [%b];",
        "ld.shared.u32 %r1, [tile];",
        "st.local.u32 [stack], -1; ld.local.u32 %r1, [stack];",
        "and.b64 %a, %a, -1024;",
        "add.s64 %a, %a, -4;",
    ] {
        assert!(looks_back(index, 0), "{index}");
    }
}

#[test]
fn variables_count_but_tables_and_shared_memory_do_not() {
    proved("ld.const.u32 %r1, [knob]; mov.u64 %rd1, state+4; st.u32 [%rd1], %r1;", "rknob Wstate");
    proved("ld.global.u8 %r1, [$str+1]; st.volatile.shared.u32 [%r2], %r1;", "");
    proved("mov.u64 %rd1, tile; cvta.shared.u64 %rd2, %rd1; st.volatile.u32 [%rd2], 1;", "");
    refused(".global .u32 own; st.global.u32 [own], 1;", "declares a variable");
}

#[test]
fn what_may_be_watched_or_timed_is_refused() {
    for order in ["volatile", "relaxed.gpu", "acquire.gpu", "mmio.relaxed.sys", "cv"] {
        refused(&format!("ld.{order}.global.u32 %r1, [%a];"), "may be watching");
    }
    for body in [
        "st.release.gpu.u32 [%a], 1;",
        "atom.global.gpu.acq_rel.add.u32 %r1, [%a], 1;",
        "red.sys.add.u32 [%a], 1;",
        "atom.global.exch.b32 %r1, [%a], 1;",
        "atom.global.add.u32 %r1, [%a], 0;",
        "atom.global.cas.b32 %r1, [%a], 1, 0;",
        "membar.gl;",
        "fence.sc.sys;",
        "nanosleep.u32 5;",
    ] {
        refused(body, "may be watching");
    }
    refused("mov.u64 %rd1, %globaltimer;", "the clock");
    refused("mov.u32 %r1, %clock;", "the clock");
    refused("mov.u32 %r1, %envreg1;", "its own launch");
    proved("membar.cta; fence.proxy.async; bar.sync 0;", "");
}

#[test]
fn what_is_not_on_the_list_is_refused() {
    refused("tex.1d.v4.u32.s32 {%r1, %r2, %r3, %r4}, [%a, {%r5}];", "texture");
    refused("cp.async.bulk.global.shared::cta.bulk_group [%a], [tile], 16;", "bulk");
    refused("multimem.st.u32 [%a], 1;", "`multimem`");
    refused("discard.global.L2 [%a], 128;", "`discard`");
    refused("st.novel.global.u32 [%a], 1;", "`.novel`");
    refused("call elsewhere;", "calls `elsewhere`");
    refused("call %a, (), prototype;", "through a pointer");
    refused("st.global.u32 [4096], 1;", "not understood");
    refused("griddepcontrol.wait;", "programmatic");
}

#[test]
fn a_pointer_from_memory_is_refused_however_it_is_disguised() {
    for disguise in [
        "mov.u64 %rd2, %rd1;",
        "add.u64 %rd2, %b, %rd1;",
        "selp.b64 %rd2, %b, %rd1, %p;",
        "mov.u64 %rd2, %b; @%p mov.u64 %rd2, %rd1;",
        "st.local.u64 [stack], %b; st.local.u64 [stack], %rd1; ld.local.u64 %rd2, [stack];",
        "mov.b64 {%r1, %r2}, %rd1; mov.b64 %rd3, {%r1, %r2}; add.u64 %rd2, %rd3, %b;",
        "shr.u64 %rd3, %rd1, 4; shl.b64 %rd4, %rd3, 4; selp.b64 %rd2, %b, %rd4, %p;",
        "shl.b64 %rd3, %rd1, 4; sub.u64 %rd4, %b, %c; add.u64 %rd2, %rd3, %rd4;",
        "mov.v2.b64 {%rd2, %rd3}, {%rd1, %b}; @%p mov.u64 %rd2, %b;",
        "ld.shared.u64 %rd2, [tile]; @%p mov.u64 %rd2, %b;",
        "atom.exch.b64 %rd2, [%a], %b; @%p mov.u64 %rd2, %b;",
        "add.f64 %rd2, %b, 0d0000000000000000; @%p mov.u64 %rd2, %b;",
        "mov.u64 %rd2, 0x7f0000000000; @%p mov.u64 %rd2, %b;",
    ] {
        let body = format!("ld.global.u64 %rd1, [%a]; {disguise} st.global.u32 [%rd2], 1;");
        assert!(analyse(VARIABLES, &body).is_err(), "{disguise}");
    }
}

#[test]
fn a_role_says_what_a_value_must_be_if_it_is_no_pointer() {
    let roles = |index: &str| {
        let body = format!("{index} mad.lo.s64 %rd2, %rd1, %c, %b; st.global.u32 [%rd2], 1;");
        analyse("", &body).unwrap().uses.iter().map(|used| used.role).collect::<Vec<_>>()
    };
    assert_eq!(roles("ld.global.s32 %rd1, [%a];"), [Role::Base, Role::Base, Role::Index]);
    assert_eq!(roles("ld.global.s64 %rd1, [%a];"), [Role::Base, Role::Anchor, Role::Index]);
}

#[test]
fn a_number_that_is_added_to_a_pointer_is_followed_to_the_arguments() {
    let found = |index: &str| {
        let body = format!("{index} mad.wide.s32 %rd2, %r1, 4, %a; st.global.u32 [%rd2], 1;");
        detours(&analyse(VARIABLES, &body).unwrap())
    };
    assert_eq!(found("mov.u32 %r1, %tid.x;"), "");
    assert_eq!(found("ld.param.u32 %r1, [b];"), "W0+4*[1] W1");
    assert_eq!(found("ld.param.u32 %r2, [b+4]; sub.u32 %r1, %tid.x, %r2;"), "W0-4*[1.4] W1");
    assert_eq!(found("cvt.u32.u64 %r2, %b; mul.lo.u32 %r1, %r2, %ctaid.x;"), "W0+4*[1] W1");
    assert_eq!(found("mul.lo.u64 %rd1, %b, %c; cvt.u32.u64 %r1, %rd1;"), "W0+4*[1]*[2] W1 W2");
    let spilled = "cvt.u32.u64 %r2, %b; st.local.u32 [stack], %r2; ld.local.u32 %r1, [stack];";
    assert_eq!(found(spilled), "W0+4*[1] W1");
    // Neither a bound nor an alignment is a distance.
    assert_eq!(found("cvt.u32.u64 %r2, %b; rem.u32 %r1, %tid.x, %r2;"), "W1");
    assert_eq!(found("cvt.u32.u64 %r2, %b; and.b32 %r1, %r2, 15;"), "");
    assert_eq!(found("mov.u64 %rd1, state; cvt.u32.u64 %r1, %rd1;"), "Wstate");
}

#[test]
fn a_kernel_observes_others_only_if_it_uses_an_atomics_result() {
    let observes = |body| analyse("", body).unwrap().observes;
    assert!(!observes("atom.global.add.u32 %r1, [%a], 1; red.global.add.u32 [%b], 1;"));
    assert!(observes("atom.global.add.u32 %r1, [%a], 1; setp.eq.u32 %p, %r1, 3;"));
    assert!(observes("atom.global.add.u32 %r1, [%a], 1; st.global.u32 [%b], %r1;"));
}

#[test]
fn the_stack_is_followed_slot_by_slot() {
    let spill = "mov.u64 %rd1, stack; cvta.local.u64 %rd2, %rd1; st.v2.u64 [%rd2], {%a, %b};";
    let then = |load: &str| format!("{spill} {load} st.global.u32 [%rd9], 1;");
    proved(&then("st.local.u32 [stack+16], 1; ld.local.u64 %rd9, [stack+8];"), "W1");
    proved(&then("or.b64 %rd3, %rd2, 8; ld.u64 %rd9, [%rd3];"), "W1");
    proved(&then("mad.wide.s32 %rd3, %r1, 8, %rd2; ld.u64 %rd9, [%rd3];"), "W0 W1");
    proved(
        &then("mad.wide.s32 %rd3, %r1, 8, %rd2; st.u64 [%rd3], %c; ld.u64 %rd9, [%rd2];"),
        "W0 W2",
    );
    proved(&then("mov.u32 %r1, stack; st.local.u64 [%r1], %c; ld.u64 %rd9, [%rd2];"), "W0 W2");
    refused(&then("st.local.u8 [stack+15], 1; ld.local.u64 %rd9, [stack+8];"), "follows a pointer");
    refused(&then("ld.local.u64 %rd9, [stack+4];"), "follows a pointer");
}

#[test]
fn an_inner_name_hides_an_outer_one() {
    proved(
        "{ .reg .b64 state; mov.u64 state, %b; st.u32 [state], 1; } ld.u32 %r1, [state];",
        "W1 rstate",
    );
    proved("{ .reg .b64 %a; mov.u64 %a, %b; st.u32 [%a], 1; } ld.u32 %r1, [%a];", "r0 W1");
}

#[test]
fn a_module_that_is_not_read_whole_proves_nothing() {
    let text = module(".entry k() { ret; } .novel thing; .entry later() { ret; }");
    let all = Accesses::of(&text).unwrap();
    assert!(
        all.kernel("k").is_err_and(|why| why.contains(".novel")) && all.kernel("later").is_err()
    );
}

/// Work that grew with the square of the length would take hours here.
#[test]
fn long_chains_and_deep_calls_are_followed() {
    let mut body = String::from("mov.u64 %rd40000, %b;");
    for to in 0..40_000 {
        write!(
            body,
            "add.u64 %rd{to}, %rd{}, 4; st.local.u64 [stack+{}], %rd{to};",
            to + 1,
            to * 8
        )
        .unwrap();
    }
    proved(&(body + "st.global.u32 [%rd0], 1;"), "W1");

    let pass = |to: usize| format!("{{ .param .u64 x; st.param.u64 [x], %a; call f{to}, (x); }}");
    let function = |name: usize, body: String| {
        format!(".func f{name}(.param .u64 p) {{ .reg .b64 %a; ld.param.u64 %a, [p]; {body} }}\n")
    };
    let mut functions: String = (1..5000).map(|name| function(name, pass(name - 1))).collect();
    functions += &function(0, "st.u32 [%a], 1;".into());
    assert_eq!(analyse(&functions, &pass(4999)).map(|all| touched(&all)), Ok("W0".into()));
}

#[test]
fn kernels_that_share_much_code_are_refused_past_a_limit() {
    let shared = format!(".func big() {{ {} }}", "/* padding */ ret;".repeat(1000));
    let kernels: String =
        (0..300).map(|name| format!(".entry k{name}() {{ call big; }}")).collect();
    let all = Accesses::of(&module(&(shared + &kernels))).unwrap();
    assert!(all.kernel("k0").is_ok());
    assert!(all.kernel("k299").is_err_and(|why| why.contains("share too much code")));
}
