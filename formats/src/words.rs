//! Words and numbers in a line of text. Numbers never pass through floating point.

use iolog::Error;

use crate::Plain;

/// What the message says of a number such as `1.28E+17`.
pub(crate) const SCIENTIFIC: &str = "is in scientific notation";
pub(crate) const SECOND_NS: u64 = 1_000_000_000;

/// Text from a trace, fit for a message.
pub(crate) fn quote(text: &[u8]) -> String {
    format!("\"{}\"", Plain(format_args!("{:.100}", String::from_utf8_lossy(text))))
}

#[inline(always)]
fn eight_digits(text: &[u8; 8]) -> Option<u64> {
    const ONES: u64 = u64::MAX / 255;
    let digits = u64::from_le_bytes(*text) ^ (ONES * u64::from(b'0'));
    if (digits | digits.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    // Neighbours join into numbers of two digits, then four, then eight.
    let twos = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours * 10_000 + (fours >> 32)) & 0xffff_ffff)
}

/// The digits at the front as a number, and how many they are. `None` for none or an overflow.
#[inline(always)]
pub(crate) fn leading_number(text: &[u8]) -> Option<(u64, usize)> {
    let (mut value, mut count) = (0u64, 0);
    // Eight at a time where there are as many, since times and offsets are long.
    while let Some(digits) = text[count..].first_chunk().and_then(eight_digits) {
        value = value.wrapping_mul(100_000_000).wrapping_add(digits);
        count += 8;
    }
    while let Some(digit @ b'0'..=b'9') = text.get(count) {
        value = value.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
        count += 1;
    }
    match count {
        0 => None,
        // Fewer than 20 digits cannot overflow.
        1..20 => Some((value, count)),
        _ => Some((str::from_utf8(&text[..count]).ok()?.parse().ok()?, count)),
    }
}

#[inline(always)]
pub(crate) fn number(text: &[u8]) -> Option<u64> {
    leading_number(text).and_then(|(value, count)| (count == text.len()).then_some(value))
}

/// A number with an optional fraction, times `unit`. What is less than 1 is dropped.
#[inline]
pub(crate) fn scaled(text: &[u8], unit: u64) -> Option<u64> {
    const TENS: [u64; 10] =
        [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000, SECOND_NS];
    let (whole, count) = leading_number(text)?;
    let whole = whole.checked_mul(unit)?;
    match &text[count..] {
        [] => Some(whole),
        [b'.' | b',', digits @ ..] => {
            let (kept, dropped) = digits.split_at(digits.len().min(9));
            let billionths = number(kept)? * TENS[9 - kept.len()];
            let fraction = billionths.checked_mul(unit)? / SECOND_NS;
            whole.checked_add(fraction).filter(|_| dropped.iter().all(u8::is_ascii_digit))
        }
        _ => None,
    }
}

/// Says why `text` is no number.
#[cold]
pub(crate) fn bad_number(what: &str, text: &[u8]) -> Error {
    let is_float = str::from_utf8(text).is_ok_and(|t| t.replace(',', ".").parse::<f64>().is_ok());
    let cause = match text {
        [] => return Error::invalid(format_args!("the {what} is missing")),
        [b'-', ..] if is_float => "is negative",
        _ if is_float && text.iter().any(|byte| matches!(byte, b'e' | b'E')) => {
            return Error::invalid(format_args!(
                "the {what} {} {SCIENTIFIC}, so a spreadsheet may have dropped digits; \
 use the original file, or save the column as text",
                quote(text)
            ));
        }
        _ => "is not a plain decimal number in range; write digits only, with no separators",
    };
    Error::invalid(format_args!("the {what} {} {cause}", quote(text)))
}

/// The rest of a line whose fields are set apart by space.
#[derive(Clone, Copy)]
pub(crate) struct Words<'a>(pub(crate) &'a [u8]);

impl<'a> Words<'a> {
    /// The next word, which is empty at the end.
    #[inline(always)]
    pub(crate) fn word(&mut self) -> &'a [u8] {
        let text = self.rest();
        let (word, rest) =
            text.split_at(text.iter().position(|&byte| byte <= b' ').unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    #[inline(always)]
    pub(crate) fn rest(&self) -> &'a [u8] {
        let mut rest = self.0;
        while let [..=b' ', tail @ ..] = rest {
            rest = tail;
        }
        rest
    }

    /// The next word as a number. Errors call it `what`.
    #[inline(always)]
    pub(crate) fn number<T: TryFrom<u64>>(&mut self, what: &str) -> iolog::Result<T> {
        let text = self.rest();
        if let Some((value, count)) = leading_number(text)
            && text.get(count).is_none_or(|&byte| byte <= b' ')
            && let Ok(value) = T::try_from(value)
        {
            self.0 = &text[count..];
            return Ok(value);
        }
        Err(bad_number(what, self.word()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_end_at_any_byte_that_is_no_digit() {
        for digits in [b"12345678909876543210", b"99999999999999999999"] {
            for (length, byte) in
                (0..=20).flat_map(|length| (0..=255u8).map(move |byte| (length, byte)))
            {
                let text = [&digits[..length], &[byte], b",1234567"].concat();
                let count = length + usize::from(byte.is_ascii_digit());
                let expected = str::from_utf8(&text[..count]).unwrap().parse().ok();
                assert_eq!(leading_number(&text), expected.map(|value| (value, count)));
            }
        }
    }
}
