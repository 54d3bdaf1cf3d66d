//! If, if-else and switch. CUDA 12.4 has a node for the first alone, and hangs on an empty body.

use graphloop::{Loop, Stop, Stream};

use crate::scene::{CAP, Scene, loops, taken};
use crate::support::{Outcome, Rig, tests};

tests! {
    EachLowering:
        either_side_may_be_empty
        switch_runs_one_case_or_its_default
        switch_without_a_default_runs_nothing_out_of_range
        index_of_any_width_is_taken_whole
        case_that_changes_the_index_starts_no_other
        adjacent_ifs_see_what_earlier_ones_wrote
        branch_in_a_loop_is_decided_in_each_pass
        skipped_side_skips_all_that_is_nested_in_it;
}

fn either_side_may_be_empty(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    for full in [[true, true], [true, false], [false, true], [false, false]] {
        let side = |s: &Stream, side: usize| match full[side] {
            true => it.work(s, side as u32),
            false => Ok(()),
        };
        let program = |s: &Stream| {
            s.if_else("", &it.n, |s| side(s, 0), |s| side(s, 1))?;
            it.work(s, 2)
        };
        let graph = rig.capture(program)?;
        for (flag, sides) in [(1, [1, 0]), (0, [0, 1]), (-7, [1, 0])] {
            assert_eq!(taken(&it.check(&graph, [flag, 0], program)?), [sides]);
        }
    }
    Ok(())
}

/// Runs a switch with each index in and out of range. `full` says which bodies have work.
fn check_switch(rig: &Rig, cases: usize, full: impl Fn(Option<usize>) -> bool) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream| {
        s.switch("", &it.n, cases, |s, case| match full(case) {
            true => it.work(s, case.unwrap_or(99) as u32),
            false => Ok(()),
        })?;
        it.work(s, 100)
    };
    let graph = rig.capture(program)?;
    for index in (-1..=cases as i32).chain([i32::MIN, i32::MAX]) {
        let mut expected = vec![0; cases + 1];
        expected[usize::try_from(index).map_or(cases, |index| index.min(cases))] = 1;
        assert_eq!(taken(&it.check(&graph, [index, 0], program)?), [expected]);
    }
    Ok(())
}

fn switch_runs_one_case_or_its_default(rig: &Rig) -> Outcome {
    check_switch(rig, 1, |_| true)?;
    check_switch(rig, 5, |_| true)?;
    check_switch(rig, 3, |case| case.is_none())
}

fn switch_without_a_default_runs_nothing_out_of_range(rig: &Rig) -> Outcome {
    check_switch(rig, 3, |case| case.is_some())?;
    check_switch(rig, 5, |case| matches!(case, Some(1 | 3)))?;
    check_switch(rig, 2, |_| false)
}

fn index_of_any_width_is_taken_whole(rig: &Rig) -> Outcome {
    let (long, short) = (rig.stream.zeros::<i64>(1)?, rig.stream.upload(&[0i8, -1])?.slice(..1)?);
    let sum = rig.stream.zeros(1)?;
    let add = |s: &Stream, case: Option<usize>| rig.kernels.add(s, &sum, 1 << case.unwrap_or(8));
    let graph = rig.capture(|s| {
        s.fill(&sum, 0)?;
        s.switch("", &long, 2, add)?;
        s.switch("", &short, 2, add)
    })?;
    for (wide, narrow, expected) in [(1, 0, 3), ((1 << 32) + 1, 1, 258), (i64::MIN, -128, 512)] {
        rig.stream.write(&long, &[wide])?;
        rig.stream.write(&short, &[narrow])?;
        rig.run(&graph)?;
        assert_eq!(rig.stream.read(&sum)?, [expected], "indices {wide} and {narrow}");
    }
    Ok(())
}

fn case_that_changes_the_index_starts_no_other(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream| {
        s.switch("", &it.n, 3, |s, case| {
            it.kernels.add(s, &it.n, 1)?;
            it.work(s, case.unwrap_or(9) as u32)
        })
    };
    let graph = rig.capture(program)?;
    for index in -1..=3 {
        it.check(&graph, [index, 0], program)?;
        assert_eq!(it.value(&it.n)?, index + 1);
    }
    Ok(())
}

fn adjacent_ifs_see_what_earlier_ones_wrote(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    // Each that runs lowers `n` by 1, and the odd ones run on their else side.
    let program = |s: &Stream| {
        [3, 1, 3, 0, 5, 0, -1].into_iter().zip(0..).try_for_each(|(bound, at)| match at % 2 {
            0 => s.if_then("", it.n.greater(bound), |s| it.pass(s, at, &it.n)),
            _ => s.if_else("", it.n.less(bound + 1), |_| Ok(()), |s| it.pass(s, at, &it.n)),
        })
    };
    let graph = rig.capture(program)?;
    for (start, end) in [(9, 3), (-1, -1), (4, -1), (0, -1), (2, -1), (6, 0), (1, -1)] {
        let report = it.check(&graph, [start, 0], program)?;
        let ran = taken(&report).iter().zip(0..).map(|(sides, at)| sides[at % 2]).sum::<u64>();
        assert_eq!((it.value(&it.n)?, ran), (end, (start - end) as u64));
    }
    Ok(())
}

fn branch_in_a_loop_is_decided_in_each_pass(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let toggle = |s: &Stream, by: i32| {
        it.kernels.add(s, &it.m, by)?;
        it.work(s, by as u32)
    };
    let program = |s: &Stream| {
        s.while_loop("", &it.n, Loop::capped(CAP), |s| {
            s.if_else("", &it.m, |s| toggle(s, -1), |s| toggle(s, 1))?;
            s.switch("", &it.n, 3, |s, case| it.work(s, case.unwrap_or(9) as u32))?;
            it.pass(s, 5, &it.n)
        })
        .map(drop)
    };
    let report = it.check(&rig.capture(program)?, [7, 1], program)?;
    assert_eq!(taken(&report), [vec![4, 3], vec![0, 1, 1, 5]]);
    Ok(())
}

fn skipped_side_skips_all_that_is_nested_in_it(rig: &Rig) -> Outcome {
    let it = Scene::new(rig)?;
    let program = |s: &Stream| {
        s.if_then("", &it.m, |s| {
            s.if_else("", &it.n, |s| it.work(s, 1), |s| it.work(s, 2))?;
            s.do_while("", it.n.greater(0), Loop::capped(CAP), |s| it.pass(s, 3, &it.n))?;
            s.switch("", &it.n, 2, |s, _| it.work(s, 4))
        })
    };
    let graph = rig.capture(program)?;
    // A launch that takes the side comes between two that skip it, to show what it leaves behind.
    for flag in [0, 1, 0] {
        let (report, times) = (it.check(&graph, [3, flag], program)?, flag as u64);
        assert_eq!(loops(&report), [(times, 3 * times, Stop::Condition)]);
        assert_eq!(taken(&report)[1..], [vec![times, 0], vec![times, 0, 0]]);
    }
    Ok(())
}
