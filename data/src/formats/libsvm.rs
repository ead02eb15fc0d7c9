//! LIBSVM and SVMlight text: `label index:value index:value ... # comment`.

use std::io::Read;

use super::{Pass, Reader, Request};
use crate::MAX_FEATURES;
use crate::error::{Fault, quoted};
use crate::input::{BUFFER, Bytes};
use crate::source::{IndexBase, Schema};
use crate::text;

pub(super) fn open(_: &[u8], request: &mut Request) -> Result<Option<Box<dyn Reader>>, Fault> {
    let Some(head) = request.text_head()? else {
        return Ok(None);
    };
    if !looks_like_libsvm(&head, request) {
        return Ok(None);
    }
    request.refuse_label_column("LIBSVM")?;
    let of_model = request.model.map(|model| model.index_base);
    Ok(Some(Box::new(Libsvm {
        // A training file's base is known only after the survey, which counts from 0.
        base: (request.source.index_base.or(of_model)).unwrap_or(IndexBase::Zero),
        base_is_the_models: request.source.index_base.is_none(),
    })))
}

fn looks_like_libsvm(head: &[u8], request: &Request) -> bool {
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
    let one_feature = request.model.is_some_and(|model| model.features == 1);
    only_labels > 0 && other == 0 && !named_a_table && !one_feature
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
        let mut words = Words::new(text::decode(bytes));
        let mut seen = Seen::default();
        let mut line = 1u64;
        let mut in_row = false;
        loop {
            let token = words.next()?;
            let place = format_args!("line {line}");
            if let Token::Word(word) = token {
                if !in_row && !word.contains(&b':') {
                    read_label(word, pass, place)?;
                } else if !in_row && pass.labels.is_some() {
                    let problem = format!("the row starts with {}, not a label", quoted(word));
                    return Err(Fault::at(place, problem));
                } else if let Err(problem) = self.read_pair(word, &mut seen, pass) {
                    return Err(Fault::at(place, format!("{}: {problem}", quoted(word))));
                }
                in_row = true;
                continue;
            }
            if std::mem::take(&mut in_row) {
                seen.clear();
                pass.end_row()?;
            }
            match token {
                Token::End => return Ok(()),
                _ => line += 1,
            }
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
    #[inline]
    fn read_pair(&self, word: &[u8], seen: &mut Seen, pass: &mut Pass) -> Result<(), String> {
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
            return Err(self.index_0_problem().into());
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
            let single = number.and_then(text::single);
            pass.value(column, single.ok_or_else(|| text::unusable(value, number))?);
        }
        Ok(())
    }

    fn index_0_problem(&self) -> &'static str {
        if self.base_is_the_models {
            "index 0, but the model's features start at index 1. If the training file counts \
             from 0 too, train with --index-base 0; if only this file does, give that to predict"
        } else {
            "index 0, but --index-base is 1"
        }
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
struct Seen {
    bits: Vec<u64>,
    /// The words of `bits` to clear, unless it has overflowed.
    touched: Vec<u32>,
}

impl Seen {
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
        if self.touched.len() < Seen::MAX_TOUCHED {
            self.touched.push(word as u32);
        }
        before & bit == 0
    }

    fn clear(&mut self) {
        if self.touched.len() == Seen::MAX_TOUCHED {
            self.bits.fill(0);
        }
        for word in self.touched.drain(..) {
            self.bits[word as usize] = 0;
        }
    }
}

#[derive(Clone, Copy)]
enum Token<'a> {
    Word(&'a [u8]),
    LineEnd,
    End,
}

/// Splits text into words, dropping comments. It never holds a whole line.
struct Words<R> {
    source: R,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl<R: Read> Words<R> {
    fn new(source: R) -> Words<R> {
        Words {
            source,
            buffer: vec![0; BUFFER].into(),
            start: 0,
            end: 0,
        }
    }

    #[inline]
    fn next(&mut self) -> Result<Token<'_>, Fault> {
        loop {
            if self.start == self.end && !self.refill()? {
                return Ok(Token::End);
            }
            match self.buffer[self.start] {
                b' ' | b'\t' => self.start += 1,
                b'#' => self.skip_comment()?,
                b'\n' => {
                    self.start += 1;
                    return Ok(Token::LineEnd);
                }
                _ => return self.word().map(Token::Word),
            }
        }
    }

    #[inline]
    fn word(&mut self) -> Result<&[u8], Fault> {
        let length = loop {
            let mut rest = self.buffer[self.start..self.end].iter();
            match rest.position(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'#')) {
                Some(length) => break length,
                None if self.end - self.start == BUFFER => {
                    let problem = format!("a word is longer than the limit of {BUFFER} bytes");
                    return Err(Fault::at(quoted(&self.buffer), problem));
                }
                None if !self.refill()? => break self.end - self.start,
                None => {}
            }
        };
        self.start += length;
        Ok(&self.buffer[self.start - length..self.start])
    }

    fn skip_comment(&mut self) -> Result<(), Fault> {
        loop {
            let rest = &self.buffer[self.start..self.end];
            let line_end = rest.iter().position(|&byte| byte == b'\n');
            self.start += line_end.unwrap_or(rest.len());
            if line_end.is_some() || !self.refill()? {
                return Ok(());
            }
        }
    }

    /// Moves what is unread to the front and reads more. False at the end of the text.
    #[cold]
    fn refill(&mut self) -> Result<bool, Fault> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= std::mem::take(&mut self.start);
        let count = self.source.read(&mut self.buffer[self.end..])?;
        self.end += count;
        Ok(count > 0)
    }
}
