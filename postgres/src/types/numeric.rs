//! A numeric in binary: its count of digits, the weight of the first, its sign, its places, and then its
//! digits in base 10,000, with no zeros at either end.

use withy_model::{Decimal, Value};

use super::binary::malformed;
use super::text::parse_decimal;
use crate::failure::{Failure, OUT_OF_RANGE, Outcome};

const NEGATIVE: u16 = 0x4000;

pub(super) fn write(Decimal { units, scale }: Decimal, out: &mut Vec<u8>) {
    let fraction_digits = usize::from(scale).div_ceil(4);
    let padding = "0".repeat(4 * fraction_digits - usize::from(scale));
    let text = format!("{}{padding}", units.unsigned_abs());
    let digit = |four: &[u8]| {
        four.iter()
            .fold(0, |sum, it| sum * 10 + u16::from(it - b'0'))
    };
    let mut digits: Vec<u16> = text.as_bytes().rchunks(4).rev().map(digit).collect();
    let weight = digits.len() as i16 - fraction_digits as i16 - 1;
    while digits.pop_if(|last| *last == 0).is_some() {}
    let weight = if digits.is_empty() { 0 } else { weight };
    let sign = if units < 0 { NEGATIVE } else { 0 };
    let header = [digits.len() as u16, weight as u16, sign, scale.into()];
    out.extend(header.into_iter().chain(digits).flat_map(u16::to_be_bytes));
}

pub(super) fn read(bytes: &[u8]) -> Outcome<Value> {
    let (pairs, odd) = bytes.as_chunks();
    let words: Vec<u16> = pairs.iter().copied().map(u16::from_be_bytes).collect();
    let [count, weight, sign, scale, ref digits @ ..] = words[..] else {
        return Err(malformed());
    };
    if !odd.is_empty() || digits.len() != usize::from(count) || digits.iter().any(|&it| it > 9_999)
    {
        return Err(malformed());
    }
    let weight = i32::from(weight as i16);
    if !matches!(sign, 0 | NEGATIVE) || weight > 64 || scale > 256 {
        return Err(Failure::new(
            OUT_OF_RANGE,
            "a numeric is finite and has at most 38 digits",
        ));
    }
    let digit = |power: i32| {
        let found = usize::try_from(weight - power)
            .ok()
            .and_then(|it| digits.get(it));
        format!("{:04}", found.unwrap_or(&0))
    };
    let whole: String = (0..=weight.max(0)).rev().map(digit).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4)))
        .map(|it| digit(-it))
        .collect();
    let minus = if sign == NEGATIVE { "-" } else { "" };
    parse_decimal(format!("{minus}{whole}.{}", &fraction[..scale.into()]).trim_end_matches('.'))
}

/// The bytes are those of PostgreSQL's `numeric_send`.
#[test]
fn digits_weight_and_scale_are_as_postgres_sends_them() {
    for (text, words) in [
        ("10000", &[1, 1, 0, 0, 1][..]),
        ("0.00001", &[1, 0xfffe, 0, 5, 1_000]),
        ("0.00", &[0, 0, 0, 2]),
        ("-12345.678", &[3, 1, NEGATIVE, 3, 1, 2_345, 6_780]),
        ("100000000.00010", &[4, 2, 0, 5, 1, 0, 0, 1]),
    ] {
        let expected: Vec<u8> = words.iter().flat_map(|it| it.to_be_bytes()).collect();
        let mut written = Vec::new();
        write(Decimal::parse(text).unwrap(), &mut written);
        assert_eq!(written, expected, "{text}");
        assert_eq!(read(&expected).unwrap().to_string(), text);
    }
}
