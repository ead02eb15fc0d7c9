//! Text that stays inside its plot.
//!
//! The viewer chooses the font, so widths are estimates for a wide one, DejaVu Sans.

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, Drawn};

/// Sizes are in plotters' units, of which this many make a pixel of SVG's `font-size`.
const UNITS: f64 = 1.24;
const MOST_ROWS: usize = 3;
/// The characters that a shortened text keeps of its end, which tells lines of one name apart.
const ENDING: usize = 28;

#[derive(Clone, Copy)]
pub(super) struct Font(i32);

pub(super) const TITLE: Font = Font(23);
pub(super) const AXIS: Font = Font(20);
pub(super) const LABEL: Font = Font(19);
pub(super) const NOTE: Font = Font(17);

pub(super) struct Paragraph {
    font: Font,
    rows: Vec<String>,
}

fn ems(character: char) -> f64 {
    match character {
        ' ' | 'i' | 'j' | 'l' | '.' | ',' | ':' | ';' | '\'' | 'I' => 0.32,
        'f' | 'r' | 't' | '(' | ')' | '[' | ']' | '-' | '/' => 0.42,
        'm' | 'M' | 'W' | '@' | '%' => 1.0,
        'a'..='v' | 'x'..='z' | '0'..='9' | 'µ' => 0.64,
        ' '..='\u{24f}' => 0.84,
        _ => 1.1,
    }
}

impl Font {
    pub(super) fn style(self) -> TextStyle<'static> {
        ("sans-serif", self.0).into()
    }

    pub(super) fn row_height(self) -> i32 {
        self.0 + 2
    }

    pub(super) fn width(self, text: &str) -> i32 {
        (text.chars().map(ems).sum::<f64>() * f64::from(self.0) / UNITS).ceil() as i32
    }

    /// The length in bytes of the start of `text` that fits in `width` pixels.
    fn fitting(self, text: &str, width: i32) -> usize {
        let mut left = f64::from(width) * UNITS / f64::from(self.0);
        let overflows = |character| {
            left -= ems(character);
            left < 0.0
        };
        text.find(overflows).unwrap_or(text.len())
    }

    /// In rows of `width` pixels. A text that needs too many loses part of its last row.
    pub(super) fn wrap(self, text: &str, width: i32) -> Paragraph {
        let (mut rows, mut rest) = (Vec::new(), text);
        while self.fitting(rest, width) < rest.len() {
            if rows.len() + 1 == MOST_ROWS {
                let ending = rest.char_indices().nth_back(ENDING - 1);
                let ending = format!("…{}", &rest[ending.map_or(0, |(start, _)| start)..]);
                let start = &rest[..self.fitting(rest, width - self.width(&ending))];
                rows.push(format!("{start}{ending}"));
                return Paragraph { font: self, rows };
            }
            let most = self.fitting(rest, width);
            let space = rest[..most].rfind(' ').filter(|&space| space > most / 2);
            let (row, after) = rest.split_at(space.unwrap_or(most));
            rows.push(row.into());
            rest = after.trim_start();
        }
        rows.push(rest.into());
        Paragraph { font: self, rows }
    }
}

impl Paragraph {
    pub(super) fn height(&self) -> i32 {
        self.rows.len() as i32 * self.font.row_height()
    }

    /// From its top left corner.
    pub(super) fn draw(&self, area: &Area, corner: (i32, i32)) -> Drawn {
        self.draw_rows(area, corner, HPos::Left, BLACK)
    }

    /// From the middle of its top.
    pub(super) fn draw_centred(&self, area: &Area, top: (i32, i32), colour: RGBColor) -> Drawn {
        self.draw_rows(area, top, HPos::Center, colour)
    }

    fn draw_rows(&self, area: &Area, (x, y): (i32, i32), side: HPos, colour: RGBColor) -> Drawn {
        let style = self.font.style().color(&colour);
        let (style, height) = (
            style.pos(Pos::new(side, VPos::Center)),
            self.font.row_height(),
        );
        let mut rows = (0..).zip(&self.rows);
        rows.try_for_each(|(row, text)| {
            area.draw_text(text, &style, (x, y + row * height + height / 2))
        })
    }
}
