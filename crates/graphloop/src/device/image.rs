//! Checks that a compiled module is whole. Drivers take its start alone and trust its headers, so
//! one that is cut short would make them read past its end.

use crate::{Error, ErrorKind, Result};

const ELF: &[u8] = b"\x7fELF\x02\x01";
const FATBIN: &[u8] = &0xBA55_ED50_u32.to_le_bytes();
const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_BUNDLE: &[u8] = b"CCOB";
const SECTION_WITHOUT_BYTES: u64 = 8;
/// Sections of the processor's own types, such as shared memory, may have no bytes either.
const FIRST_PROCESSOR_SECTION: u64 = 0x7000_0000;

pub(super) fn check_whole(bytes: &[u8]) -> Result<()> {
    let image = Image(bytes);
    let whole = if bytes.starts_with(ELF) {
        image.elf()
    } else if bytes.starts_with(FATBIN) {
        image.number(6, 2).and_then(|header| image.holds(header, image.number(8, 8)?))
    } else if bytes.starts_with(BUNDLE) {
        image.bundle()
    } else if bytes.starts_with(COMPRESSED_BUNDLE) {
        image.compressed_bundle()
    } else {
        let cause = "the binary is not a cubin, a fatbin or a code object";
        return Err(Error::new(ErrorKind::Module, cause).remedy("Pass PTX through `Source::ptx`."));
    };
    whole.ok_or_else(|| {
        Error::new(ErrorKind::Module, format!("the binary is cut short at {} bytes", bytes.len()))
    })
}

struct Image<'a>(&'a [u8]);

impl Image<'_> {
    fn holds(&self, start: u64, len: u64) -> Option<()> {
        (start.checked_add(len)? <= self.0.len() as u64).then_some(())
    }

    fn number(&self, at: u64, width: u64) -> Option<u64> {
        self.holds(at, width)?;
        let bytes = &self.0[at as usize..(at + width) as usize];
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn elf(&self) -> Option<()> {
        self.holds(self.number(32, 8)?, self.number(54, 2)? * self.number(56, 2)?)?;
        let (first, size, count) = (self.number(40, 8)?, self.number(58, 2)?, self.number(60, 2)?);
        self.holds(first, size * count)?;
        (0..count).map(|index| first + index * size).try_for_each(|section| {
            match self.number(section + 4, 4)? {
                SECTION_WITHOUT_BYTES | FIRST_PROCESSOR_SECTION.. => Some(()),
                _ => self.holds(self.number(section + 24, 8)?, self.number(section + 32, 8)?),
            }
        })
    }

    fn bundle(&self) -> Option<()> {
        let mut entry = 32;
        (0..self.number(24, 8)?).try_for_each(|_| {
            self.holds(self.number(entry, 8)?, self.number(entry + 8, 8)?)?;
            entry = (entry + 24).checked_add(self.number(entry + 16, 8)?)?;
            self.holds(entry, 0)
        })
    }

    /// Version 1 does not state its size.
    fn compressed_bundle(&self) -> Option<()> {
        match self.number(4, 2)? {
            0 | 1 => self.holds(0, 20),
            2 => self.holds(0, self.number(8, 4)?),
            _ => self.holds(0, self.number(8, 8)?),
        }
    }
}
