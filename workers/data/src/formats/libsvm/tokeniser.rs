//! The words and line ends of LIBSVM text.

use std::io::Read;

use crate::error::{Fault, quoted};
use crate::input::BUFFER;

#[derive(Clone, Copy)]
pub(super) enum Token<'a> {
    Word(&'a [u8]),
    Comment,
    LineEnd,
    End,
}

/// Splits text into words and comments. It never holds a whole line.
pub(super) struct Tokeniser<R> {
    source: R,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl<R: Read> Tokeniser<R> {
    pub(super) fn new(source: R) -> Tokeniser<R> {
        Tokeniser {
            source,
            // The longest word, and the byte that ends it.
            buffer: vec![0; BUFFER + 1].into(),
            start: 0,
            end: 0,
        }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Token<'_>, Fault> {
        loop {
            if self.start == self.end && !self.refill()? {
                return Ok(Token::End);
            }
            match self.buffer[self.start] {
                b' ' | b'\t' => self.start += 1,
                b'#' => return self.skip_comment().map(|()| Token::Comment),
                b'\n' => {
                    self.start += 1;
                    return Ok(Token::LineEnd);
                }
                _ => return self.word().map(Token::Word),
            }
        }
    }

    /// The text that is at hand. It may end in the middle of a word.
    pub(super) fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Passes over so many bytes of the [`unread`](Self::unread) text.
    pub(super) fn skip(&mut self, bytes: usize) {
        self.start += bytes;
    }

    #[inline]
    fn word(&mut self) -> Result<&[u8], Fault> {
        let length = loop {
            let mut rest = self.buffer[self.start..self.end].iter();
            match rest.position(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'#')) {
                Some(length) => break length,
                None if self.end - self.start > BUFFER => {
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
