//! PostgreSQL's checksum of a data page: 32 interleaved sums, each a variant of FNV-1a.

const SEEDS: [u32; 32] = [
    0x5B1F_36E9,
    0xB852_5960,
    0x02AB_50AA,
    0x1DE6_6D2A,
    0x79FF_467A,
    0x9BB9_F8A3,
    0x217E_7CD2,
    0x83E1_3D2C,
    0xF8D4_474F,
    0xE39E_B970,
    0x42C6_AE16,
    0x9932_16FA,
    0x7B09_3B5D,
    0x98DA_FF3C,
    0xF718_902A,
    0x0B1C_9CDB,
    0xE58F_764B,
    0x1876_36BC,
    0x5D7B_3BB1,
    0xE73D_E7DE,
    0x92BE_C979,
    0xCCA6_C0B2,
    0x304A_0979,
    0x85AA_43D4,
    0x7831_25BB,
    0x6CA8_EAA2,
    0xE407_EAC6,
    0x4B5C_FC3E,
    0x9FBF_8C76,
    0x15CA_20BE,
    0xF2CA_9FD3,
    0x959B_D756,
];
const FNV_PRIME: u32 = 16_777_619;
/// The offset of `pd_checksum`, which counts as zero.
pub(super) const STORED_AT: usize = 8;

pub(super) fn of(page: &[u8], block: u32) -> u16 {
    let words = page.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let mut sums = SEEDS;
    for (index, word) in words.chain([0; 2 * SEEDS.len()]).enumerate() {
        let sum = &mut sums[index % SEEDS.len()];
        let mixed = *sum ^ if index == STORED_AT / 4 { word & 0xFFFF_0000 } else { word };
        *sum = mixed.wrapping_mul(FNV_PRIME) ^ (mixed >> 17);
    }
    (sums.into_iter().fold(block, |all, sum| all ^ sum) % 0xFFFF + 1) as u16
}
