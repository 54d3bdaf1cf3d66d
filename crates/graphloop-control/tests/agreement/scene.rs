//! Random memory and arguments for the control kernels. Values are small, so that they often meet.

use std::cell::Cell;

use bytemuck::{Pod, bytes_of};
use graphloop_control::{
    Address, Batch, Builtin, Guard, Move, Op, Operand, ROW, Row, Span, Term, Test, format,
};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

// Where each part starts, in words.
const HEADER: usize = 0;
const TALLY: usize = 3;
const STATES: usize = 12;
const GUARD: usize = 24;
const MAILBOX: usize = 25;
const TABLE: usize = 26;
const RING: usize = 36;
const SCALARS: usize = 56;
const BYTES: usize = 64;
const TERMS: usize = 80;
const WORDS: usize = 104;

const TALLIES: u32 = 8;

pub struct Dice(TestRng);

impl Dice {
    pub fn new() -> Self {
        Self(TestRng::deterministic_rng(RngAlgorithm::default()))
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.0.next_u64() % limit
    }

    /// Bits that are often small, or extreme as an integer or as some float.
    fn scalar(&mut self) -> u64 {
        let (any, near) = (self.0.next_u64(), self.below(3));
        let edges = [0x7c00, 0x7f80, 0x7f80_0000, 0x7ff0 << 48, 1 << 63, 0x3c00, 0x3ff0 << 48];
        let edge = self.among(&edges) + near - 1;
        self.among(&[near, !near, any, edge, edge | 0x8000])
    }

    fn among<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }
}

#[repr(align(16))]
pub struct Scene([Cell<u64>; WORDS]);

impl Scene {
    pub fn draw(dice: &mut Dice) -> Box<Self> {
        let scene = Box::new(Self(std::array::from_fn(|_| Cell::new(dice.below(4)))));
        // The host reads the cancel word at every decision, and so keeps no time of its last read.
        scene.0[HEADER + 1].set(0);
        scene.0[HEADER + 2].set((dice.below(5) == 0).into());
        for entry in 0..4 {
            scene.0[TABLE + 2 + 2 * entry].set(dice.below(4) | dice.below(3) << 32);
        }
        for word in &scene.0[SCALARS..BYTES] {
            word.set(dice.scalar());
        }
        scene.0[BYTES..].iter().for_each(|word| word.set(dice.0.next_u64()));
        let (count, size) = (1 + dice.below(4) as u32, size_of::<Term>() / 8);
        for (index, words) in (0..count).zip(scene.0[TERMS..].chunks(size)) {
            let term = scene.term(index, count, dice);
            let values: &[u64] = bytemuck::cast_slice(std::slice::from_ref(&term));
            words.iter().zip(values).for_each(|(word, &value)| word.set(value));
        }
        scene
    }

    pub fn words(&self) -> Vec<u64> {
        self.0.iter().map(Cell::get).collect()
    }

    pub fn restore(&self, words: &[u64]) {
        self.0.iter().zip(words).for_each(|(word, &value)| word.set(value));
    }

    pub fn argument(&self, kernel: Builtin, dice: &mut Dice) -> Vec<u8> {
        fn bytes<T: Pod>(argument: T) -> Vec<u8> {
            bytes_of(&argument).to_vec()
        }
        match kernel {
            Builtin::Copy | Builtin::Fill | Builtin::Count => bytes(self.a_move(kernel, dice)),
            Builtin::Row => {
                let (mut row, used) = (Row::default(), dice.below(ROW as u64 + 1) as usize);
                for (index, op) in row.iter_mut().enumerate().take(used) {
                    // A row's branches are IF nodes, and switch nothing.
                    *op = Op { table: 0, ..self.op(index, dice) };
                }
                bytes(row)
            }
            Builtin::Batch => bytes::<Batch>(std::array::from_fn(|index| {
                let [to, from] = [BYTES, BYTES + 8].map(|word| self.at(word) + dice.below(2));
                Span { to: to + 32 * (index as u64 % 2), from, bytes: dice.below(32) }
            })),
            _ => bytes(self.op(0, dice)),
        }
    }

    fn at(&self, word: usize) -> Address {
        self.0.as_ptr() as Address + 8 * word as u64
    }

    fn guard(&self, dice: &mut Dice) -> Guard {
        let word = dice.among(&[0, self.at(GUARD)]);
        Guard { word, low: dice.below(3) as u32, span: dice.among(&[0, 1, u32::MAX - 2]) }
    }

    fn term(&self, index: u32, count: u32, dice: &mut Dice) -> Term {
        let mut side = || {
            let (width, format) = match dice.below(4) as u32 {
                format::BFLOAT => (2, format::BFLOAT),
                format::FLOAT => (dice.among(&[0, 2, 4, 8]), format::FLOAT),
                integer => (dice.among(&[0, 1, 2, 4, 8]), integer),
            };
            let scalar = self.at(SCALARS + dice.below(4) as usize);
            Operand { value: if width == 0 { dice.scalar() } else { scalar }, width, format }
        };
        let (sides, is_last) = ([side(), side()], index + 1 == count);
        let later = if is_last { Term::HOLDS } else { index + 1 };
        let [if_true, if_false] = [(); 2].map(|()| dice.among(&[later, Term::HOLDS, Term::FAILS]));
        Term { sides, accepts: dice.below(8) as u32, if_true, if_false, is_last: is_last.into() }
    }

    fn test(&self, dice: &mut Dice) -> Test {
        if dice.below(2) == 0 {
            return Test::joined(self.at(TERMS));
        }
        let width = dice.among(&[1, 2, 4, 8]);
        let sign = dice.among(&[0, 1 << (8 * width - 1)]);
        Test {
            address: self.at(SCALARS),
            sign,
            magnitude: dice.among(&[0, sign.saturating_sub(1)]),
            low: sign + dice.below(3),
            span: dice.among(&[0, 1, sign]),
            valid_low: dice.below(2),
            valid_span: dice.among(&[u64::MAX, u64::MAX, sign + 1]),
            width,
            invert: dice.below(2) as u32,
        }
    }

    fn op(&self, site: usize, dice: &mut Dice) -> Op {
        Op {
            test: self.test(dice),
            guard: self.guard(dice),
            state: self.at(STATES + 3 * site),
            tally: self.at(TALLY + dice.below(4) as usize),
            header: self.at(HEADER),
            ring: self.at(RING),
            mailbox: dice.among(&[0, self.at(MAILBOX)]),
            table: dice.among(&[0, self.at(TABLE)]),
            handle: dice.below(100),
            // No less than the passes of a state and its stretch.
            cap: dice.among(&[6, 6, 7, u64::MAX]),
            poll_ticks: 0,
            flags: dice.below(128) as u32,
            done: dice.below(4) as u32,
            next: dice.below(4) as u32,
            table_len: dice.below(5) as u32,
            tallies: TALLIES,
            slot_mask: 1,
        }
    }

    fn a_move(&self, kernel: Builtin, dice: &mut Dice) -> Move {
        let width = dice.among(&[1, 2, 4, 8, 16]);
        let element = dice.0.next_u64().to_le_bytes();
        let value = u64::from_le_bytes(std::array::from_fn(|at| element[at % width as usize]));
        let from = if kernel == Builtin::Copy { self.at(BYTES + 8) } else { value };
        Move { guard: self.guard(dice), to: self.at(BYTES), from, count: dice.below(5), width }
    }
}
