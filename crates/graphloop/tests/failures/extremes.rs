//! Programs at the stated limits give the right result.

use graphloop::{Buffer, Loop, Result, Stop, Stream};

use crate::expect::need_distinct_target;
use crate::support::{Outcome, Rig, need, tests};

tests! {
    EachLowering:
        any_cap_and_hint_gives_the_right_count
        the_deepest_program_runs_on_a_thread_with_the_usual_stack
        the_widest_switch_runs;
}

fn any_cap_and_hint_gives_the_right_count(rig: &Rig) -> Outcome {
    let x = rig.stream.zeros::<i32>(1)?;
    for cap in [1, 3, u32::MAX.into(), 1 << 32, (1 << 32) + 1, u64::MAX] {
        for hint in [0, 1, 1 << 32, u64::MAX] {
            let graph = rig.capture(|s| {
                s.fill(&x, 0)?;
                let limits = Loop::capped(cap).expect(hint);
                s.while_loop("", x.less(5), limits, |s| rig.kernels.add(s, &x, 1)).map(drop)
            })?;
            let only = rig.run(&graph)?.loops.remove(0);
            let expected = if cap < 5 { (cap, Stop::Cap) } else { (5, Stop::Condition) };
            assert_eq!((only.iterations, only.stop), expected, "cap {cap}, hint {hint}");
        }
    }
    Ok(())
}

/// Loops of one pass and branches in turn, each of which adds 1 to `x`.
fn nest(rig: &Rig, s: &Stream, x: &Buffer<i32>, depth: u32) -> Result<()> {
    let body = |s: &Stream| rig.kernels.add(s, x, 1).and_then(|()| nest(rig, s, x, depth - 1));
    match depth {
        0 => Ok(()),
        _ if depth.is_multiple_of(2) => s.while_loop("", x, Loop::capped(1), body).map(drop),
        _ => s.if_then("", x, body),
    }
}

fn the_deepest_program_runs_on_a_thread_with_the_usual_stack(rig: &Rig) -> Outcome {
    let test = || {
        let x = rig.stream.upload(&[1])?;
        let graph = rig.capture(|s| nest(rig, s, &x, 64))?;
        graph.update(&rig.stream, |s| nest(rig, s, &x, 64))?;
        // Enough for tuning to build its plans.
        for launch in 1..=8 {
            assert!(rig.run(&graph)?.loops.iter().all(|each| each.iterations == 1));
            assert_eq!(rig.stream.read(&x)?, [1 + 64 * launch]);
        }
        Ok(())
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, test)?.join().unwrap())
}

fn the_widest_switch_runs(rig: &Rig) -> Outcome {
    const CASES: usize = 1 << 16;
    need_distinct_target(rig)?;
    need(!rig.is_cpu() || rig.device.features().switch_nodes, "slow, and run on cpu::cuda-12.8")?;
    let (index, x) = (rig.stream.zeros::<u32>(1)?, rig.stream.zeros::<i32>(1)?);
    let graph = rig.capture(|s| {
        s.switch("", &index, CASES, |s, case| match case {
            Some(0) => rig.kernels.add(s, &x, 1),
            Some(case) if case == CASES - 1 => rig.kernels.add(s, &x, 10),
            Some(_) => Ok(()),
            None => rig.kernels.add(s, &x, 100),
        })
    })?;
    for case in [0, 7, CASES - 1, CASES] {
        rig.stream.write(&index, &[case as u32])?;
        assert_eq!(rig.run(&graph)?.branches[0].taken[case], 1);
    }
    assert_eq!(rig.stream.read(&x)?, [111]);
    Ok(())
}
