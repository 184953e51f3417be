//! The CRC-32C of a WAL record.

use crc_fast::{CrcAlgorithm, Digest};

/// The part of a record's header that the CRC covers.
const CHECKED_HEADER_BYTES: usize = 20;
/// Below this length the processor's own instruction has finished before the crate has paid for its start.
#[cfg(target_arch = "x86_64")]
const LONG_BYTES: usize = 320;

/// Of the bytes after a record's header, as far as they have been seen.
#[derive(Clone, Copy, Default)]
pub struct Checksum(pub u32);

impl Checksum {
    pub fn with(self, bytes: &[u8]) -> Self {
        let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, u64::from(!self.0));
        digest.update(bytes);
        Self(digest.finalize() as u32)
    }

    /// That of the whole record, given the rest of its bytes. Its header counts last.
    #[inline]
    pub fn finish(self, rest: &[u8], header: &[u8; CHECKED_HEADER_BYTES]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if rest.len() < LONG_BYTES && is_x86_feature_detected!("sse4.2") {
            #[expect(
                unsafe_code,
                reason = "only a check at run time shows that the processor has the instruction"
            )]
            // SAFETY: it has.
            return unsafe { finish_short(self.0, rest, header) };
        }
        self.with(rest).with(header).0
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "sse4.2")]
fn finish_short(before: u32, rest: &[u8], header: &[u8; CHECKED_HEADER_BYTES]) -> u32 {
    use std::arch::x86_64::{_mm_crc32_u8, _mm_crc32_u16, _mm_crc32_u32, _mm_crc32_u64};

    let append = |crc: u32, bytes: &[u8]| {
        let (words, mut rest) = bytes.as_chunks();
        let add_word = |crc, word: &[u8; 8]| _mm_crc32_u64(crc, u64::from_le_bytes(*word));
        let mut crc = words.iter().fold(u64::from(crc), add_word) as u32;
        if let Some((four, after)) = rest.split_first_chunk() {
            (crc, rest) = (_mm_crc32_u32(crc, u32::from_le_bytes(*four)), after);
        }
        if let Some((two, after)) = rest.split_first_chunk() {
            (crc, rest) = (_mm_crc32_u16(crc, u16::from_le_bytes(*two)), after);
        }
        rest.first().map_or(crc, |&byte| _mm_crc32_u8(crc, byte))
    };
    !append(append(!before, rest), header)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(xtask::seeded(256))]

        #[test]
        fn bytes_in_two_pieces_have_another_crates_checksum(
            bytes in prop::collection::vec(any::<u8>(), 0..1200),
            cut: prop::sample::Index,
            header: [u8; CHECKED_HEADER_BYTES],
        ) {
            let (front, back) = bytes.split_at(cut.index(bytes.len() + 1));
            let expected = crc32c::crc32c_append(crc32c::crc32c(&bytes), &header);
            prop_assert_eq!(Checksum::default().with(front).finish(back, &header), expected);
        }
    }
}
