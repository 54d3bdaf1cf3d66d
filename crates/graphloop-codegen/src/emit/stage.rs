//! The C++ of one stage. Line `n` of it defines `vn`, and any index variable `kn`.

use super::Text;
use super::reduction::Reduction;
use crate::ir::{Dtype, Index};
use crate::plan::tiles::{COLUMN, TERM, Tiling};
use crate::plan::*;

/// Loops are unrolled up to about this many instructions.
pub const UNROLLED: i64 = 160;
/// A serial loop up to this long is unrolled in any case, so that its arrays can be registers.
pub const IN_REGISTERS: i64 = 32;
/// How many loads a thread makes ahead, for a batch of rounds.
const MOST_FETCHED: usize = 16;

/// The type of a value in a register.
pub fn register_type(dtype: Dtype) -> &'static str {
    if dtype.is_half() { "f32" } else { dtype.name() }
}

fn constant(dtype: Dtype, bits: i64) -> String {
    if dtype.is_float() {
        format!("to_{}(from_bits({bits:#x}ull))", dtype.name())
    } else {
        format!("{}({bits:#x}ull)", dtype.name())
    }
}

/// The element that a touch names.
fn element(touch: &Touch, stage: &Stage, plan: &Plan, writes: bool) -> String {
    let (number, buffer) = (touch.buffer, &plan.buffers[touch.buffer]);
    let (mut offset, dtype) = (Index::dot(&touch.index, &buffer.strides), buffer.dtype.name());
    let half = match (buffer.is_doubled, writes) {
        (false, _) => String::new(),
        (true, false) => format!(" + half{number}"),
        (true, true) => format!(" + ({} - half{number})", buffer.half_bytes()),
    };
    let base = match (buffer.home, buffer.holder) {
        (Home::Nowhere, _) => return format!("r{number}"),
        (Home::Argument { .. }, _) => return format!("a{number}[{offset}]"),
        (Home::Shared(_), _) if plan.is_serial() => return format!("m{number}[{offset}]"),
        (Home::Shared(start), Holder::Spread(chunk)) if touch.reach == Reach::Grid => {
            let (block, own) = offset.div_mod(chunk);
            return format!("(*of_block(({dtype}*)(shared + {start}{half}) + ({own}), {block}))");
        }
        (Home::Shared(start), holder) => {
            if let Holder::Spread(chunk) = holder {
                offset = offset.plus(&block_in(stage, plan.layout.blocks), -buffer.padded(chunk));
            }
            format!("shared + {start}")
        }
        (Home::Global(start), Holder::Block) => {
            format!("global + {start} + k0 * {}ll", buffer.bytes())
        }
        (Home::Global(start), _) => format!("global + {start}"),
    };
    format!("(({dtype}*)({base}{half}))[{offset}]")
}

pub fn weight(lines: &[(Dtype, Line)]) -> i64 {
    let each = lines.iter().map(|(_, line)| match line {
        Line::Map(map, _) => map.cost.into(),
        Line::Reduce(_) => UNROLLED / 2,
        _ => 1,
    });
    each.sum::<i64>().max(1)
}

/// The loads at the lines `fetched` have been made.
fn lines(text: &mut Text, stage: &Stage, plan: &Plan, fetched: &[usize]) {
    let reduction = |number| Reduction::at(stage, number, plan.is_serial());
    for (number, (dtype, line)) in (FIRST_LINE..).zip(&stage.lines) {
        let value = match line {
            Line::Constant(bits) => constant(*dtype, *bits),
            Line::Position(index) => format!("to_{}({index})", dtype.name()),
            Line::Load(_) if fetched.contains(&number) => format!("fetched{number}[round]"),
            Line::Load(load) => element(&stage.loads[*load], stage, plan, false),
            Line::Choose(index, [a, b]) => format!("{index} < 0 ? v{a} : v{b}"),
            Line::Map(map, operands) => {
                let suffix = if stage.line(operands[0]).0 == Dtype::F32 { "f" } else { "" };
                let code = map.code.replace('$', suffix).replace('@', dtype.name());
                (0..).zip(operands).fold(code, |code, (n, each)| {
                    code.replace(&format!("#{n}"), &format!("v{each}"))
                })
            }
            Line::Subscript { value, bound, wraps } => {
                text.line(format!(
                    "const int k{number} = subscript(v{value}, {bound}, {wraps}, is_bad);"
                ));
                continue;
            }
            Line::Reduce(_) => {
                reduction(number).inspect(|reduction| reduction.open(text));
                continue;
            }
            Line::Accumulate { opened, value } => {
                reduction(*opened).inspect(|reduction| reduction.close(text, *value));
                continue;
            }
        };
        text.line(format!("const {} v{number} = {value};", register_type(*dtype)));
    }
}

fn store(stage: &Stage, plan: &Plan, target: &str) -> String {
    let value = "made[round]";
    match stage.write {
        Write::Whole | Write::Scatter { combine: None, .. } => format!("{target} = {value};"),
        Write::Scatter { combine: Some(combine), is_unique } if is_unique || plan.is_serial() => {
            format!("{target} = {}({target}, {value});", combine.function())
        }
        Write::Scatter { combine: Some(combine), .. } => {
            format!("atomic_{}(&{target}, {value});", combine.function())
        }
    }
}

/// The lines that load from global memory, at places that are known before the stage's work begins.
fn early_loads(stage: &Stage, plan: &Plan) -> Vec<usize> {
    let is_early = |load: &Touch| {
        let is_far =
            matches!(plan.buffers[load.buffer].home, Home::Argument { .. } | Home::Global(_));
        let lines = FIRST_LINE..FIRST_LINE + stage.lines.len();
        let has = |variable| load.index.iter().any(|index| index.has(variable));
        is_far && has(ELEMENT) && !lines.into_iter().any(has)
    };
    let early = (FIRST_LINE..).zip(&stage.lines).filter_map(|(number, (_, line))| {
        matches!(line, Line::Load(load) if is_early(&stage.loads[*load])).then_some(number)
    });
    early.take(MOST_FETCHED).collect()
}

fn tiled(text: &mut Text, stage: &Stage, tiling: &Tiling, plan: &Plan, count: &str) {
    let Tiling { rows, columns, terms, together, shares, .. } = tiling;
    let at = |touch: &Touch, writes| {
        element(&Touch { index: tiling.index(stage, touch), ..touch.clone() }, stage, plan, writes)
    };
    let [left, right] = tiling.factors.map(|load| at(&stage.loads[load], false));
    let ([down, across], along) =
        (tiling.fragments(), [0, 1].map(|side| tiling.is_along_terms(stage, side, plan)));
    text.line(format!(
        "tiled_product<{rows}, {columns}, {terms}, {down}, {across}, {together}, {shares}, {}, {}>({count} / {columns},",
        along[0], along[1]
    ));
    text.line(format!(" [&](int k{ELEMENT}, int k{TERM}) {{ return &{left}; }},"));
    text.line(format!(" [&](int k{COLUMN}, int k{TERM}) {{ return &{right}; }},"));
    text.line(format!(
        " [&](int k{ELEMENT}, int k{COLUMN}, f32 sum) {{ {} = sum; }});",
        at(&stage.store, true)
    ));
}

/// Stages between two barriers can run side by side, in different warps. `taken` counts the threads,
/// from the last one down, that earlier ones have.
pub fn emit(text: &mut Text, stage: &Stage, plan: &Plan, taken: &mut i64) {
    let target = stage.store.buffer;
    if stage.holder == Holder::Thread {
        text.open(if stage.is_confined { "if (!k0)" } else { "" });
        lines(text, stage, plan, &[]);
        // Lanes may differ in the sign of a zero or a NaN, and all threads must take one path.
        let may_differ = stage.lanes > 1 && plan.buffers[target].dtype.is_float();
        text.line(format!(
            "r{target} = {}(v{});",
            if may_differ { "of_first_lane" } else { "" },
            stage.result
        ));
        text.close();
        return check_subscripts(text, stage);
    }
    let chunk = stage.per_block();
    let is_even =
        stage.holder == Holder::Block || chunk * i64::from(plan.layout.blocks) == stage.elements;
    let count = if is_even {
        chunk.to_string()
    } else {
        format!("clamp({} - k0 * {chunk}, 0, {chunk})", stage.elements)
    };
    match &stage.tiling {
        Some(tiling) => tiled(text, stage, tiling, plan, &count),
        None => rounds(text, stage, plan, &count, taken),
    }
    check_subscripts(text, stage);
    if plan.buffers[target].is_doubled {
        text.line(format!("half{target} = {} - half{target};", plan.buffers[target].half_bytes()));
    }
}

fn has_subscripts(stage: &Stage) -> bool {
    stage.lines.iter().any(|(_, line)| matches!(line, Line::Subscript { .. }))
}

/// Afterwards, since a branch at each subscript would keep the loads from overlapping.
fn check_subscripts(text: &mut Text, stage: &Stage) {
    if has_subscripts(stage) {
        text.line("if (is_bad) bad_subscript();");
    }
}

/// The block's threads take `count` elements in rounds.
fn rounds(text: &mut Text, stage: &Stage, plan: &Plan, count: &str, taken: &mut i64) {
    let (threads, lanes, chunk) = (i64::from(plan.layout.threads), stage.lanes, stage.per_block());
    let (target, rounds) = (stage.store.buffer, ceil_div(chunk * lanes, threads));
    // The compiler moves no load above a store or a branch. So a batch of rounds begins with its loads
    // from global memory, which are then under way together, and ends with its stores.
    let is_whole = stage.write == Write::Whole;
    let fetches = lanes == 1 && rounds > 1 && !plan.is_serial();
    let fetched = if fetches { early_loads(stage, plan) } else { Vec::new() };
    let batch = match fetched.len() {
        0 if is_whole || fetches => (UNROLLED / weight(&stage.lines)).clamp(1, 4),
        0 => 1,
        loads => {
            (4 * UNROLLED / weight(&stage.lines)).clamp(1, (MOST_FETCHED / loads).min(8) as i64)
        }
    };
    let batch = ceil_div(rounds, ceil_div(rounds, batch));
    let fetched = if batch > 1 { fetched } else { Vec::new() };
    let (dtype, each) = (register_type(plan.buffers[target].dtype), threads / lanes);
    // No element of a stage with lanes has to fall to any one thread.
    *taken += if lanes > 1 && rounds == 1 { ceil_div(chunk * lanes, WARP) * WARP } else { 0 };
    let shift = if lanes > 1 && rounds == 1 { *taken % threads } else { 0 };
    let thread = format!("((thread + {shift}) & {})", threads - 1);
    let open_batch = |text: &mut Text| {
        text.line(format!("UNROLL({batch})"));
        text.open(format!("for (int round = 0; round < {batch}; round++)"));
        text.line(format!(
            "const int own = (first + round) * {each} + ({thread} >> {});",
            lanes.ilog2()
        ));
    };
    text.line(format!(
        "UNROLL({})",
        if plan.is_serial() && rounds <= IN_REGISTERS { rounds } else { 1 }
    ));
    text.open(format!("for (int first = 0; first < {rounds}; first += {batch})"));
    text.line(format!("const int count = {count};"));
    text.line(format!("{dtype} made[{batch}];"));
    if !is_whole {
        text.line(format!("{}* places[{batch}];", plan.buffers[target].dtype.name()));
    }
    // Loads overlap best without a test for each, so spare rounds repeat the thread's first element.
    let repeats = lanes == 1 && batch > 1 && (has_subscripts(stage) || !fetched.is_empty());
    let repeated = "const int k1 = own < count ? own : least;";
    if repeats {
        text.line(format!("const int least = first * {each} + {thread};"));
        text.line("if (least >= count) break;");
    }
    for number in &fetched {
        let (dtype, Line::Load(load)) = stage.line(*number) else { continue };
        text.line(format!("{} fetched{number}[{batch}];", dtype.name()));
        open_batch(text);
        let load = element(&stage.loads[*load], stage, plan, false);
        text.line(format!("{repeated} fetched{number}[round] = {load};"));
        text.close();
    }
    open_batch(text);
    if lanes > 1 {
        // A warp exchanges values as a whole, so its spare lanes repeat the last element.
        text.open(format!("if ((own & -{}) < count)", WARP / lanes));
        text.line("const int k1 = minimum(own, count - 1);");
    } else if repeats && has_subscripts(stage) {
        text.open("");
        text.line(repeated);
    } else {
        text.open("if (own < count)");
        text.line("const int k1 = own;");
    }
    lines(text, stage, plan, &fetched);
    text.line(format!("made[round] = v{};", stage.result));
    let mut place = element(&stage.store, stage, plan, true);
    if !is_whole {
        text.line(format!(
            "places[round] = &{};",
            std::mem::replace(&mut place, "*places[round]".into())
        ));
    }
    if batch > 1 {
        text.close();
        text.close();
        open_batch(text);
        text.open("");
        text.line("const int k1 = own;");
    }
    text.line(format!(
        "if (own < count && !(thread & {})) {}",
        lanes - 1,
        store(stage, plan, &place)
    ));
    (0..3).for_each(|_| text.close());
}
