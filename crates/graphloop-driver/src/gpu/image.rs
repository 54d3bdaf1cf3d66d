//! Prepares a binary module for drivers, which take no length and believe its headers.

use std::ffi::c_void;

use super::refusal;
use crate::{Failure, Result};

const ELF: &[u8] = b"\x7fELF";
const FATBIN: &[u8] = &0xba55_ed50_u32.to_le_bytes();
const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const SHT_NOBITS: u64 = 8;
const SHT_LOPROC: u64 = 0x7000_0000;

/// A copy of a module that is aligned, and ends in NUL in case the driver takes it for text.
pub(crate) struct AlignedImage(Vec<u64>);

impl AlignedImage {
    /// Refuses a module that is shorter than its headers say, which the driver would read past.
    pub(crate) fn new(call: &'static str, bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() || is_whole(bytes).is_none() {
            let detail = format!("the module is cut short at {} bytes", bytes.len());
            return Err(refusal(call, Failure::BadImage, "invalid image", detail));
        }
        // The padding also covers a driver's look at the header of something shorter than one.
        let mut words = vec![0; bytes.len() / 8 + 16];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        Ok(Self(words))
    }

    pub(crate) fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}

/// `None` if a header points outside the module. Formats that are not known here pass.
fn is_whole(bytes: &[u8]) -> Option<()> {
    let part = |start: u64, length: u64| {
        bytes.get(usize::try_from(start).ok()?..)?.get(..usize::try_from(length).ok()?)
    };
    let number = |at, width| {
        Some(part(at, width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    };
    if bytes.starts_with(ELF) {
        part(number(32, 8)?, number(54, 2)? * number(56, 2)?)?;
        let (table, stride, sections) = (number(40, 8)?, number(58, 2)?, number(60, 2)?);
        part(table, stride * sections)?;
        for header in (0..sections).map(|index| table + index * stride) {
            // Vendors have kinds of their own that, like NOBITS, take no room in the file.
            let kind = number(header + 4, 4)?;
            if kind != SHT_NOBITS && kind < SHT_LOPROC {
                part(number(header + 24, 8)?, number(header + 32, 8)?)?;
            }
        }
    } else if bytes.starts_with(FATBIN) {
        part(number(6, 2)?, number(8, 8)?)?;
    } else if bytes.starts_with(BUNDLE) {
        let mut entry = 32;
        for _ in 0..number(24, 8)? {
            part(number(entry, 8)?, number(entry + 8, 8)?)?;
            entry += 24 + part(entry + 24, number(entry + 16, 8)?)?.len() as u64;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(values: &[u64]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    #[test]
    fn a_module_is_refused_wherever_it_is_cut() {
        let elf_header = words(&[0, 0, 0, 0, 64, 0, 64 << 16 | 1 << 32]);
        let section = words(&[1 << 32, 0, 0, 128, 5, 0, 0, 0]);
        let modules = [
            (ELF, [ELF, &[0; 4], &elf_header, &section, b"12345"].concat()),
            (FATBIN, [FATBIN, &[1, 0, 16, 0], &words(&[5]), b"12345"].concat()),
            (BUNDLE, [BUNDLE, &words(&[1, 59, 5, 3]), b"gfx", b"12345"].concat()),
        ];
        for (magic, module) in modules {
            assert!(AlignedImage::new("load", &module).is_ok());
            for length in (magic.len()..module.len()).chain([0]) {
                let failure = AlignedImage::new("load", &module[..length]).err().map(|e| e.failure);
                assert_eq!(failure, Some(Failure::BadImage), "{magic:?} cut at {length}");
            }
        }
    }
}
