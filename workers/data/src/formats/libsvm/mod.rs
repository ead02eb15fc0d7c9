//! LIBSVM and SVMlight text: `label index:value index:value ... # comment`.

mod fast_path;
mod tokeniser;

use super::reader::{OpenRequest, Pass, Reader};
use crate::dialect::Dialect;
use crate::error::{Fault, quoted, refuse};
use crate::input::Bytes;
use crate::limits::MAX_FEATURES;
use crate::source::{IndexBase, Schema};
use crate::text;
use tokeniser::{Token, Tokeniser};

pub(super) fn open(_: &[u8], request: &mut OpenRequest) -> Result<Option<Box<dyn Reader>>, Fault> {
    let Some(head) = request.text_head()? else {
        return Ok(None);
    };
    if !looks_like_libsvm(&head, request) {
        return Ok(None);
    }
    request.refuse_csv_options("LIBSVM")?;
    let of_model = request.model.map(|model| model.index_base);
    Ok(Some(Box::new(Libsvm {
        // A training file's base is known only after the survey, which counts from 0.
        base: (request.source.index_base.or(of_model)).unwrap_or(IndexBase::Zero),
        base_is_the_models: request.source.index_base.is_none(),
    })))
}

fn looks_like_libsvm(head: &[u8], request: &OpenRequest) -> bool {
    let dialect = request.source.dialect;
    if (dialect.delimiter).is_some_and(|it| it.0 != b' ' && head.contains(&it.0)) {
        return false;
    }
    let (mut with_pairs, mut only_labels, mut other) = (0, 0, 0);
    for line in head.split(|&byte| byte == b'\n') {
        let line = line.split(|&byte| byte == b'#').next().unwrap_or(line);
        let mut words = line
            .split(u8::is_ascii_whitespace)
            .filter(|w| !w.is_empty());
        let Some(first) = words.next() else { continue };
        let labelled = text::number(first).is_some();
        let is_pair = |word: &[u8]| match split_pair(word) {
            Some((index, _)) if labelled => !index.contains(&b','),
            Some((_, value)) => text::number(value).is_some() && !word.contains(&b','),
            None => false,
        };
        if labelled && words.clone().next().is_none() {
            only_labels += 1;
        } else if is_pair(first) || words.any(is_pair) {
            with_pairs += 1;
        } else {
            other += 1;
        }
    }
    if with_pairs > 0 {
        return with_pairs >= other;
    }
    // Rows with no features look like a table of one column.
    let name = request.source.path.to_string_lossy().to_lowercase();
    let named_a_table = name.contains(".csv") || name.contains(".tsv");
    let takes_a_table = |model: &Schema| model.features == 1 || model.label_position.is_some();
    let is_a_table =
        named_a_table || dialect != Dialect::default() || request.model.is_some_and(takes_a_table);
    only_labels > 0 && other == 0 && !is_a_table
}

#[inline]
fn split_pair(word: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = word.iter().position(|&byte| byte == b':')?;
    Some((&word[..colon], &word[colon + 1..]))
}

struct Libsvm {
    base: IndexBase,
    base_is_the_models: bool,
}

impl Reader for Libsvm {
    fn schema(&self) -> Option<&Schema> {
        None
    }

    fn has_labels(&self) -> bool {
        true
    }

    fn read(&self, bytes: &mut Bytes, pass: &mut Pass) -> Result<(), Fault> {
        let mut words = Tokeniser::new(text::decode(bytes));
        let mut seen = SeenColumns::default();
        let mut line = 1u64;
        let (mut in_row, mut in_comment) = (false, false);
        // Among rows with no label, a blank line may be one that has only zeros.
        let (mut blank, mut has_unlabelled_rows) = (None, false);
        loop {
            let token = words.next()?;
            let place = format_args!("line {line}");
            if let Token::Word(word) = token {
                if !in_row && pass.is_positional {
                    has_unlabelled_rows |= word.contains(&b':');
                    if let Some(blank) = blank.take().filter(|_| has_unlabelled_rows) {
                        refuse!(
                            "line {blank} is blank, and may be a row of zeros with no label; \
                             remove it, or give it a label such as 0"
                        );
                    }
                }
                if !in_row && !word.contains(&b':') {
                    read_label(word, pass, place)?;
                } else if !in_row && pass.labels.is_some() {
                    let problem = format!("the row starts with {}, not a label", quoted(word));
                    return Err(Fault::at(place, problem));
                } else if let Err(problem) = self.read_pair(word, &mut seen, pass) {
                    return Err(Fault::at(place, format!("{}: {problem}", quoted(word))));
                }
                in_row = true;
                words.skip(self.read_plain_pairs(words.unread(), &mut seen, pass));
                continue;
            }
            if let Token::Comment = token {
                in_comment = true;
                continue;
            }
            if in_row {
                seen.clear();
                pass.end_row()?;
            } else if !in_comment {
                blank = blank.or(Some(line));
            }
            if let Token::End = token {
                return Ok(());
            }
            (line, in_row, in_comment) = (line + 1, false, false);
        }
    }
}

fn read_label(word: &[u8], pass: &mut Pass, place: std::fmt::Arguments) -> Result<(), Fault> {
    if text::number(word).is_none() {
        let problem = match word.contains(&b',') {
            true => "is a list; multi-label rows are not supported, so keep one label a row",
            false => "is not a number",
        };
        let problem = format!("the label {} {problem}", quoted(word));
        return Err(Fault::at(place, problem));
    }
    match &mut pass.labels {
        Some(labels) => labels.push(word, place),
        None => Ok(()),
    }
}

impl Libsvm {
    /// Reads pairs until one is not plain, or has a problem. Gives the number of bytes read.
    fn read_plain_pairs(&self, text: &[u8], seen: &mut SeenColumns, pass: &mut Pass) -> usize {
        let mut read_pair = |window: &[u8; fast_path::WINDOW]| {
            let (index, start) = fast_path::index(window)?;
            let column = index.checked_sub(self.base as usize)?;
            if !pass.wants(column) {
                let length = window[start..].iter().position(|&byte| byte <= b'#')?;
                let plain = length > 0 && matches!(window[start + length], b' ' | b'\n');
                return (plain && seen.insert(column)).then_some(start + length);
            }
            let (value, end) = fast_path::value(window, start)?;
            let value = text::in_range(value)?;
            seen.insert(column).then(|| pass.value(column, value))?;
            Some(end)
        };
        let mut read = 0;
        while let Some(length) = text[read..].first_chunk().and_then(&mut read_pair) {
            read += length;
        }
        read
    }

    #[inline]
    fn read_pair(
        &self,
        word: &[u8],
        seen: &mut SeenColumns,
        pass: &mut Pass,
    ) -> Result<(), String> {
        let Some((index, value)) = split_pair(word).filter(|(_, value)| !value.is_empty()) else {
            return Err("expected index:value".into());
        };
        let Some(index) = parse_index(index) else {
            return match index {
                b"qid" if text::number(value).is_some() => Ok(()),
                _ => Err("the index is not a whole number from 0 up".into()),
            };
        };
        let Some(column) = index.checked_sub(self.base as usize) else {
            return Err(index_0_problem(self.base_is_the_models).into());
        };
        if index > MAX_FEATURES {
            // A model has no weight for it, so it counts for nothing, like any unseen feature.
            if pass.columns.end <= MAX_FEATURES {
                return Ok(());
            }
            return Err(format!(
                "the index is above the limit of {MAX_FEATURES}; renumber or hash the features"
            ));
        }
        if !seen.insert(column) {
            return Err(format!("index {index} is repeated in this row"));
        }
        if pass.wants(column) {
            let number = text::number(value);
            let usable = number.and_then(text::in_range);
            pass.value(column, usable.ok_or_else(|| text::unusable(value, number))?);
        }
        Ok(())
    }
}

pub(super) fn index_0_problem(base_is_the_models: bool) -> &'static str {
    if base_is_the_models {
        "index 0, but the model's features start at index 1. If the training file counts \
         from 0 too, train with --index-base 0; if only this file does, give that to predict"
    } else {
        "index 0, but --index-base is 1"
    }
}

#[inline]
fn parse_index(digits: &[u8]) -> Option<usize> {
    let mut index = 0usize;
    for digit in digits {
        let digit = digit.is_ascii_digit().then(|| usize::from(digit - b'0'))?;
        index = index.saturating_mul(10).saturating_add(digit);
    }
    (!digits.is_empty()).then_some(index)
}

/// The columns of the current row, a bit each, so that a row of any length takes at most 17 MB.
#[derive(Default)]
struct SeenColumns {
    bits: Vec<u64>,
    /// The words of `bits` to clear, unless it has overflowed.
    touched: Vec<u32>,
}

impl SeenColumns {
    const MAX_TOUCHED: usize = 1 << 16;

    /// Whether `column` is new.
    #[inline]
    fn insert(&mut self, column: usize) -> bool {
        let (word, bit) = (column / 64, 1 << (column % 64));
        if word >= self.bits.len() {
            self.bits.resize(word + 1, 0);
        }
        let before = self.bits[word];
        self.bits[word] |= bit;
        if self.touched.len() < SeenColumns::MAX_TOUCHED {
            self.touched.push(word as u32);
        }
        before & bit == 0
    }

    fn clear(&mut self) {
        if self.touched.len() == SeenColumns::MAX_TOUCHED {
            self.bits.fill(0);
        }
        for word in self.touched.drain(..) {
            self.bits[word as usize] = 0;
        }
    }
}
