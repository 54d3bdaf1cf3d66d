//! What is measured: the named cases, and the cells of the sweep.

/// Blocks of a small kernel, and of one over 2^22 elements.
const SMALL: u32 = 16;
const LARGE: u32 = 16384;

#[derive(Clone, Copy)]
pub struct Case {
    pub shape: Shape,
    pub guardable: bool,
    /// Whether conditional nodes, device-updatable nodes and early launch are withheld from graphloop.
    pub portable: bool,
}

#[derive(Clone, Copy)]
pub enum Shape {
    Loop { length: u32, blocks: u32, trips: u32 },
    Branches { length: u32, blocks: u32, count: usize, taken: bool },
    Rerecord { length: u32, blocks: u32 },
    Jacobi { size: usize },
    Newton { blocks: u32 },
}

pub const CASES: &[(&str, Case)] = &[
    ("chain-3", chain(3, 1001)),
    ("chain-17", chain(17, 301)),
    ("short-1", chain(3, 1)),
    ("short-5", chain(3, 5)),
    ("jacobi-12", Case::of(Shape::Jacobi { size: 1 << 12 })),
    ("jacobi-16", Case::of(Shape::Jacobi { size: 1 << 16 })),
    ("jacobi-22", Case::of(Shape::Jacobi { size: 1 << 22 })),
    ("nested", Case::of(Shape::Newton { blocks: SMALL })),
    ("if-taken-3", branches(3, SMALL, 50, true)),
    ("if-skipped-17", branches(17, SMALL, 50, false)),
    ("if-skipped-large", branches(17, LARGE, 20, false)),
    ("opaque-3", chain(3, 1001).opaque()),
    ("opaque-17", chain(17, 301).opaque()),
    ("portable-guarded-3", chain(3, 1001).portable()),
    ("portable-opaque-3", chain(3, 1001).opaque().portable()),
    ("portable-opaque-17", chain(17, 301).opaque().portable()),
    ("rerecord-17", Case::of(Shape::Rerecord { length: 17, blocks: SMALL })),
];

const fn chain(length: u32, trips: u32) -> Case {
    Case::of(Shape::Loop { length, blocks: SMALL, trips })
}

const fn branches(length: u32, blocks: u32, count: usize, taken: bool) -> Case {
    Case::of(Shape::Branches { length, blocks, count, taken })
}

/// The cases of these names, or all if there are none.
pub fn named(names: &[String]) -> Vec<(String, Case)> {
    let all = CASES.iter().map(|&(name, case)| (name.to_owned(), case));
    all.filter(|(name, _)| names.is_empty() || names.contains(name)).collect()
}

pub fn sweep() -> Vec<(String, Case)> {
    let mut cells = Vec::new();
    for (kind, guardable) in [("guardable", true), ("opaque", false)] {
        for length in [1, 3, 9, 17] {
            for blocks in [1, SMALL, 1024, LARGE] {
                cells.extend([1, 5, 26, 200].map(|trips| {
                    let case =
                        Case { guardable, ..Case::of(Shape::Loop { length, blocks, trips }) };
                    (format!("{kind} kernels={length} blocks={blocks} trips={trips}"), case)
                }));
            }
        }
    }
    cells
}

impl Case {
    const fn of(shape: Shape) -> Self {
        Self { shape, guardable: true, portable: false }
    }

    const fn opaque(self) -> Self {
        Self { guardable: false, ..self }
    }

    const fn portable(self) -> Self {
        Self { portable: true, ..self }
    }
}

impl Shape {
    /// The same shape with little enough work for the cpu backend.
    pub fn scaled_down(mut self) -> Self {
        match &mut self {
            Self::Loop { blocks, trips, .. } => (*blocks, *trips) = (1, (*trips).min(9)),
            Self::Branches { blocks, count, .. } => (*blocks, *count) = (1, 4),
            Self::Rerecord { blocks, .. } | Self::Newton { blocks } => *blocks = 2,
            Self::Jacobi { size } => *size = 300,
        }
        self
    }
}
