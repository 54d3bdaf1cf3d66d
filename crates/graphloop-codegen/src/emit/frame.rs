//! What stands around a kernel's steps: its parameters, its variables, and its ways in and out.

use super::{Body, Text, stage};
use crate::ir::gcd;
use crate::plan::{Holder, Home, Plan, WARP, ceil_div};
use crate::{Device, Lanes, Meeting};

const PRELUDE: &str =
    concat!(include_str!("types.h"), include_str!("cuda.cuh"), include_str!("elements.cuh"));
/// The grid barrier's word has a cache line to itself, at the start of the scratch.
const BARRIER_BYTES: i64 = 256;

pub struct Frame {
    pub source: String,
    pub blocks: u32,
    pub threads: u32,
    pub shared_bytes: i64,
    pub scratch_bytes: i64,
    pub rows: u32,
}

impl Frame {
    /// Begins the source, up to the kernel's first statement.
    fn begin(&self, plan: &Plan) -> Text {
        let mut parameters =
            ["char* scratch", "u32* paused", "u64* counts", "u64 turn"].map(String::from).to_vec();
        for (number, buffer) in plan.buffers.iter().enumerate() {
            let (dtype, Home::Argument { is_written }) = (buffer.dtype.name(), buffer.home) else {
                break;
            };
            parameters.push(if is_written {
                format!("{dtype}* a{number}")
            } else {
                format!("const {dtype}* __restrict__ a{number}")
            });
        }
        let (mut text, Self { blocks, threads, shared_bytes, .. }) = (Text::default(), self);
        text.line(format!("#define BLOCKS {blocks}\n#define THREADS {threads}"));
        text.line(format!("#define SHARED_BYTES {shared_bytes}"));
        text.line(format!(
            "#define ONLY_SHARED {}\n{PRELUDE}",
            u8::from(plan.meets_in_shared_memory())
        ));
        if plan.stages().iter().any(|(stage, _)| stage.tiling.is_some()) {
            text.line(include_str!("tiles.cuh"));
        }
        let cluster = if plan.meeting == Meeting::Cluster { " CLUSTER" } else { "" };
        text.open(format!("KERNEL{cluster} fused_kernel({})", parameters.join(", ")));
        text
    }

    fn end(self, mut text: Text) -> Self {
        text.close();
        text.line("EXPORT(fused_kernel)");
        Self { source: text.text, ..self }
    }
}

fn declare(text: &mut Text, plan: &Plan, body: &Body) {
    for (number, buffer) in plan.buffers.iter().enumerate() {
        if buffer.holder == Holder::Thread {
            text.line(format!("{} r{number} = 0;", stage::register_type(buffer.dtype)));
        } else if plan.is_serial() && matches!(buffer.home, Home::Shared(_)) {
            text.line(format!("{} m{number}[{}] = {{}};", buffer.dtype.name(), buffer.elements()));
        }
    }
    text.line("bool is_bad = false;");
    body.state.iter().for_each(|(dtype, name)| text.line(format!("{dtype} {name} = 0;")));
    (0..body.counts.len()).for_each(|n| text.line(format!("u32 count{n} = 0;")));
}

/// The bytes that a pause saves, for one block or lane.
fn stash_bytes(body: &Body, shared_bytes: i64) -> i64 {
    body.fuel.map_or(0, |_| ceil_div(shared_bytes + 8 * body.saved as i64, 16) * 16)
}

/// Of a kernel whose blocks all work on one problem.
pub fn single(plan: &Plan, body: &Body) -> Frame {
    let (blocks, threads, shared_bytes) =
        (plan.layout.blocks, plan.layout.threads, plan.shared_bytes);
    let stash = stash_bytes(body, shared_bytes);
    let global = match plan.meeting {
        Meeting::Launch => 8 * body.saved as i64,
        _ => BARRIER_BYTES + stash * i64::from(blocks),
    };
    let global = ceil_div(global, 256) * 256;
    let scratch_bytes = global + plan.global_bytes;
    let frame =
        Frame { source: String::new(), blocks, threads, shared_bytes, scratch_bytes, rows: 1 };
    // The blocks of a cluster use each other's shared memory, so they begin and end together.
    let is_cluster = plan.meeting == Meeting::Cluster;
    let barrier = if is_cluster { "cluster_barrier()" } else { "block_barrier()" };

    let mut text = frame.begin(plan);
    text.line("const int thread = this_thread(), k0 = this_block();");
    text.line(format!("char *const shared = shared_memory(), *const global = scratch + {global};"));
    match plan.meeting {
        Meeting::Grid => text.line("u32 phase = grid_phase((u32*)scratch);"),
        Meeting::Launch => text.line("u64* const saved = (u64*)scratch;"),
        _ => {}
    }
    declare(&mut text, plan, body);
    if let Some(fuel) = body.fuel {
        text.line(format!("char* const stash = scratch + {BARRIER_BYTES} + k0 * {stash}ll;"));
        text.line("u64* const saved = (u64*)(stash + SHARED_BYTES);");
        text.line(format!("int fuel = {fuel}, resume = paused[k0];"));
        text.line(format!("if (resume) copy_shared(shared, stash), {barrier};"));
    } else {
        text.line("const int resume = 0;");
    }
    text.text += &body.text.text;
    if body.fuel.is_some() {
        text.line(format!("leave: {barrier};"));
        text.line("if (resume) copy_shared(stash, shared);");
        text.line("if (!thread) paused[k0] = resume;");
    } else if is_cluster {
        text.line(format!("{barrier};"));
    }
    for (n, is_mask) in body.counts.iter().enumerate() {
        let update = if *is_mask { "|=" } else { "+=" };
        text.line(format!("if (!thread && !k0) counts[{n}] {update} count{n};"));
    }
    frame.end(text)
}

/// A step that visits all of so many warps. Neighbouring lanes tend to take alike long, and this
/// deals them out evenly, whatever the number of processors.
fn scattering(warps: u32) -> i64 {
    let golden = (f64::from(warps) * 0.618_034) as i64;
    (golden..).find(|step| gcd(*step, warps.into()) == 1).unwrap_or(1)
}

/// Of a kernel in which each thread, or each block, has a problem of its own.
///
/// If it pauses, the scratch begins with the loop that each lane has paused in, or -1 once it has ended.
pub fn of_lanes(plan: &Plan, body: &Body, device: &Device, lanes: &Lanes) -> Frame {
    let (count, is_serial) = (i64::from(lanes.count), plan.is_serial());
    let packed = if count > 4 * WARP * i64::from(device.processors) { 4 * WARP } else { WARP };
    let (blocks, threads, shared_bytes) = match is_serial {
        true => (ceil_div(count, packed) as u32, packed as u32, 0),
        false => (lanes.count, plan.layout.threads, plan.shared_bytes),
    };
    let states = body.fuel.map_or(0, |_| ceil_div(4 * count, 256) * 256);
    let stash = stash_bytes(body, shared_bytes);
    let each = stash + plan.global_bytes;
    let rows = if is_serial { blocks * (threads / WARP as u32) } else { blocks };
    let scratch_bytes = states + count * each;
    let frame = Frame { source: String::new(), blocks, threads, shared_bytes, scratch_bytes, rows };

    let mut text = frame.begin(plan);
    if is_serial {
        let warp = format!(
            "(this_block() * THREADS + this_thread()) / 32 * {}ull % {rows}",
            scattering(rows)
        );
        text.line(format!(
            "const int thread = 0, k0 = 0, lane = {warp} * 32 + this_thread() % 32;"
        ));
    } else {
        text.line("const int thread = this_thread(), k0 = 0, lane = this_block();");
    }
    text.line(format!("char *const stash = scratch + {states} + lane * {each}ll;"));
    text.line(format!("char *const shared = shared_memory(), *const global = stash + {stash};"));
    (0..)
        .zip(&lanes.strides)
        .for_each(|(n, stride)| text.line(format!("a{n} += lane * {stride}ll;")));
    declare(&mut text, plan, body);
    if let Some(fuel) = body.fuel {
        text.line("u64* const saved = (u64*)(stash + SHARED_BYTES);");
        text.line(format!("int fuel = {fuel}, *const state = (int*)scratch + lane;"));
        text.line(format!("int resume = lane >= {count} ? -1 : turn == 1 ? *state : 0;"));
        text.open("if (resume >= 0)");
        if !is_serial {
            text.line("if (resume) copy_shared(shared, stash), block_barrier();");
        }
        text.text += &body.text.text;
        text.line(match is_serial {
            true => "leave:;",
            false => "leave: block_barrier(); if (resume) copy_shared(stash, shared);",
        });
        text.line("if (!thread) *state = resume ? resume : -1;");
        text.line("if (resume && !thread) paused[0] = 1;");
    } else {
        text.line("const int resume = 0;");
        text.open(format!("if (lane < {count})"));
        text.text += &body.text.text;
    }
    text.close();
    let row = if is_serial { "lane / 32" } else { "lane" };
    text.line(format!("counts += {row} * {}ll;", body.counts.len()));
    for (n, is_mask) in body.counts.iter().enumerate() {
        text.line(format!("count_lanes(counts + {n}, count{n}, {is_mask}, {is_serial}, turn);"));
        if *is_mask {
            text.line(format!("if (count{n} & 1 && !thread) paused[1] = 1;"));
        }
    }
    frame.end(text)
}
