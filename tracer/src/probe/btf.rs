//! Finds a task's count of bytes read, and the type of `sys_enter`, in the running kernel's BTF.
//!
//! Rust has no CO-RE relocations, and aya does not show the members of a struct.

const MAGIC: u32 = 0xEB9F;
const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const SYS_ENTER: &str = "btf_trace_sys_enter";
/// Bounds the search through anonymous members, which a damaged file could make endless.
const MOST_DEPTH: u32 = 2;

pub(super) struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts. The first has id 1.
    starts: Vec<usize>,
}

/// A BTF in which `sys_enter` has this id. That is all that aya wants of the kernel's, which takes it 35 ms to parse.
pub(super) fn with_only_sys_enter(id: u32) -> Vec<u8> {
    let before = (1..id).flat_map(|_| [0, POINTER << 24, 0]);
    file(&before.chain([1, TYPEDEF << 24, 0]).collect::<Vec<_>>(), format!("\0{SYS_ENTER}\0").as_bytes())
}

fn file(types: &[u32], strings: &[u8]) -> Vec<u8> {
    let length = size_of_val(types) as u32;
    let header = [MAGIC | 1 << 16, 24, 0, length, length, strings.len() as u32];
    header.iter().chain(types).flat_map(|word| word.to_ne_bytes()).chain(strings.iter().copied()).collect()
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let field = |index: usize| word(bytes, 4 * index).map(|value| value as usize);
        let body =
            bytes.get(field(1)?..).filter(|_| word(bytes, 0).is_some_and(|it| it & 0xFFFF == MAGIC))?;
        let section = |index| body.get(field(index)?..)?.get(..field(index + 1)?);
        let mut btf = Self { types: section(2)?, strings: section(4)?, starts: Vec::new() };
        let mut start = 0;
        // A kind from a later kernel has no known length. The types before it can still be used.
        while let Some(length) = btf.length(start) {
            btf.starts.push(start);
            start += length;
        }
        Some(btf)
    }

    /// The offset of `ioac.read_bytes` in `task_struct`.
    pub(super) fn read_bytes_offset(&self) -> Option<u32> {
        let task = self.starts[self.position(STRUCT, "task_struct")?];
        let (accounting, outer) = self.member(task, "ioac", MOST_DEPTH)?;
        let (_, inner) = self.member(accounting, "read_bytes", MOST_DEPTH)?;
        outer.checked_add(inner)
    }

    /// The id of that tracepoint's type.
    pub(super) fn sys_enter(&self) -> Option<u32> {
        Some(self.position(TYPEDEF, SYS_ENTER)? as u32 + 1)
    }

    fn position(&self, kind: u32, name: &str) -> Option<usize> {
        self.starts.iter().position(|&start| self.kind(start) == Some(kind) && self.named(start, name))
    }

    fn kind(&self, start: usize) -> Option<u32> {
        Some(word(self.types, start + 4)? >> 24 & 0x7F)
    }

    fn count(&self, start: usize) -> Option<usize> {
        Some(word(self.types, start + 4)? as usize & 0xFF_FFFF)
    }

    fn length(&self, start: usize) -> Option<usize> {
        let extra = match self.kind(start)? {
            2 | 7..=12 | 16 | 18 => 0,
            1 | 14 | 17 => 4,
            3 => 12,
            6 | 13 => 8 * self.count(start)?,
            STRUCT | UNION | 15 | 19 => 12 * self.count(start)?,
            _ => return None,
        };
        Some(12 + extra).filter(|length| start + length <= self.types.len())
    }

    fn named(&self, at: usize, name: &str) -> bool {
        let text = word(self.types, at).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes())).is_some_and(|rest| rest.starts_with(&[0]))
    }

    /// The start of a member's type, and its offset in bytes.
    fn member(&self, parent: usize, name: &str, depth: u32) -> Option<(usize, u32)> {
        let members = self.count(parent).filter(|_| matches!(self.kind(parent), Some(STRUCT | UNION)))?;
        (0..members).map(|index| parent + 12 * (index + 1)).find_map(|at| {
            let start = *self.starts.get((word(self.types, at + 4)? as usize).checked_sub(1)?)?;
            let offset = (word(self.types, at + 8)? & 0xFF_FFFF) / 8;
            if self.named(at, name) {
                return Some((start, offset));
            }
            let (start, inner) =
                self.member(start, name, depth.checked_sub(1).filter(|_| self.named(at, ""))?)?;
            Some((start, offset + inner))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// An integer, `{ rchar; read_bytes }`, an anonymous `{ ioac }`, and a `task_struct` that holds that.
    fn kernel(anonymous_at: u32, ioac_at: u32) -> Vec<u8> {
        let strings = b"\0task_struct\0ioac\0read_bytes\0rchar\0";
        let types = [
            &[0, 1 << 24, 8, 64][..],
            &[0, STRUCT << 24 | 2, 16, 29, 1, 0, 18, 1, 64],
            &[0, STRUCT << 24 | 1, 0, 13, 2, ioac_at * 8],
            &[1, STRUCT << 24 | 1, 0, 0, 3, anonymous_at * 8],
        ]
        .concat();
        file(&types, strings)
    }

    fn read_bytes_offset(bytes: &[u8]) -> Option<u32> {
        Btf::parse(bytes)?.read_bytes_offset()
    }

    proptest! {
        #![proptest_config(xtask::seeded(512))]

        #[test]
        fn the_offsets_of_nested_members_add_up(outer in 0..9000u32, inner in 0..9000u32) {
            prop_assert_eq!(read_bytes_offset(&kernel(outer, inner)), Some(outer + inner + 8));
        }

        #[test]
        fn sys_enter_is_found_at_its_id(id in 1..300u32) {
            prop_assert_eq!(Btf::parse(&with_only_sys_enter(id)).and_then(|btf| btf.sys_enter()), Some(id));
        }

        #[test]
        fn a_cut_file_gives_nothing_and_a_damaged_one_ends(at in 0..150usize, byte: u8) {
            let mut btf = kernel(8, 8);
            prop_assert_eq!(read_bytes_offset(&btf[..at]), None);
            btf[at] = byte;
            prop_assert!(read_bytes_offset(&btf).is_none_or(|offset| offset < 1 << 24));
        }
    }
}
