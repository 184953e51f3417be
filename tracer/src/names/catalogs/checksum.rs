//! PostgreSQL's checksum of a data page: 32 interleaved sums, each a variant of FNV-1a.

const SEEDS: [u32; 32] = [
    0x5B1F36E9, 0xB8525960, 0x02AB50AA, 0x1DE66D2A, 0x79FF467A, 0x9BB9F8A3, 0x217E7CD2, 0x83E13D2C,
    0xF8D4474F, 0xE39EB970, 0x42C6AE16, 0x993216FA, 0x7B093B5D, 0x98DAFF3C, 0xF718902A, 0x0B1C9CDB,
    0xE58F764B, 0x187636BC, 0x5D7B3BB1, 0xE73DE7DE, 0x92BEC979, 0xCCA6C0B2, 0x304A0979, 0x85AA43D4,
    0x783125BB, 0x6CA8EAA2, 0xE407EAC6, 0x4B5CFC3E, 0x9FBF8C76, 0x15CA20BE, 0xF2CA9FD3, 0x959BD756,
];
const FNV_PRIME: u32 = 16_777_619;
/// The offset of `pd_checksum`, which counts as zero.
pub const STORED_AT: usize = 8;

pub fn of(page: &[u8], block: u32) -> u16 {
    let words = page.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let mut sums = SEEDS;
    for (index, word) in words.chain([0; 2 * SEEDS.len()]).enumerate() {
        let sum = &mut sums[index % SEEDS.len()];
        let mixed = *sum ^ if index == STORED_AT / 4 { word & 0xFFFF_0000 } else { word };
        *sum = mixed.wrapping_mul(FNV_PRIME) ^ (mixed >> 17);
    }
    (sums.into_iter().fold(block, |all, sum| all ^ sum) % 0xFFFF + 1) as u16
}
