//! A particle step that skips its contact kernels while nothing touches the floor.
//!
//! One closure is both recorded and run directly, and the two must leave the same bits.

mod support;

use anyhow::ensure;
use graphloop::{Grid, Source, Stream};

const N: usize = 4096;
const STEPS: u64 = 400;
const DT: f32 = 0.005;
const RESTITUTION: f32 = 0.8;

fn main() -> anyhow::Result<()> {
    let device = support::device()?;
    let module = device.load(&Source::new().cuda(include_str!("support/particles.cu")))?;
    let fall = module.kernel("fall")?;
    let (rebound, separate) = (module.kernel("rebound")?, module.kernel("separate")?);

    let stream = device.stream()?;
    let start: Vec<f32> = (0..N).map(|i| 1.0 + 0.25 * i as f32 / N as f32).collect();
    let (height, speed) = (stream.upload(&start)?, stream.zeros::<f32>(N)?);
    let contacts = stream.zeros::<u32>(1)?;
    let (grid, n) = (Grid::covering(N, 256), N as u32);

    let step = |s: &Stream| {
        s.fill(&contacts, 0)?;
        // SAFETY: these are the kernel's parameters, and each vector has n elements.
        unsafe { s.launch(&fall, grid, &[&height, &speed, &contacts, &DT, &n]) }?;
        s.if_then("contacts", &contacts, |s| {
            // SAFETY: as above.
            unsafe {
                s.launch(&rebound, grid, &[&height, &speed, &RESTITUTION, &n])?;
                s.launch(&separate, grid, &[&height, &n])
            }
        })
    };
    let state = || anyhow::Ok([stream.read(&height)?, stream.read(&speed)?].concat());

    // Outside a capture, the host reads `contacts` in each step.
    let mut expected_contact_steps = 0;
    for _ in 0..STEPS {
        step(&stream)?;
        expected_contact_steps += u64::from(stream.read(&contacts)?[0] != 0);
    }
    let expected = state()?;

    stream.write(&height, &start)?;
    stream.fill(&speed, 0.0)?;
    let graph = stream.capture(step)?;
    let mut contact_steps = 0;
    for _ in 0..STEPS {
        // The wait is only for this count: launches can follow each other without one.
        contact_steps += graph.launch(&stream)?.wait()?.branches[0].taken[0];
    }

    println!("{}", graph.explain());
    println!("the contact kernels ran in {contact_steps} of {STEPS} steps");
    ensure!(0 < contact_steps && contact_steps < STEPS, "only one side of the branch was taken");
    ensure!(contact_steps == expected_contact_steps, "the direct run took other branches");
    ensure!(support::bits(&state()?) == support::bits(&expected), "the direct run differs");
    println!("the direct run leaves the same bits");
    Ok(())
}
