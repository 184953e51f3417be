//! Reads a size as people write it.

/// Reads `500MB`, `2GiB`, `1.5G` and the like. Units count in thousands, or with an `i` in 1024s.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if size.as_u64() < i64::MAX as u64 => Ok(size.as_u64()),
        Ok(_) => Err("no disk is that large".into()),
        Err(_) => Err("expected a size such as 500MB, 1.5GB or 2GiB".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_is_read_in_every_spelling() {
        for (power, unit) in (1..).zip(["k", "M", "g", "T"]) {
            for (suffix, base) in
                [("", 1000u64), ("B", 1000), ("b", 1000), ("i", 1024), ("iB", 1024), ("IB", 1024)]
            {
                for (number, halves) in [("2", 4), ("2. ", 4), (".5", 1), ("01.50\t", 3)] {
                    assert_eq!(
                        parse_size(&format!("{number}{unit}{suffix}")),
                        Ok(base.pow(power) * halves / 2)
                    );
                }
            }
        }
    }
}
