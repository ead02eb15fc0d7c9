//! Drawing a plot as SVG: its title, its chart and its notes.

mod axis;
mod bars;
mod lines;
mod pen;
mod text;

use plotters::coord::Shift;
use plotters::prelude::*;

pub(crate) use axis::{HIGHEST_PERCENT, Scale, number};
pub(crate) use bars::Bar;
use lines::Lines;
pub(crate) use lines::{Line, Point};
pub(crate) use pen::{Mark, Pen};
use text::{NOTE, TITLE};

use crate::Error;

/// More lines or bars than this cannot be told apart.
pub(crate) const MOST_LINES: usize = 16;

const WIDTH: i32 = 760;
const MARGIN: i32 = 12;
const GRID: RGBColor = RGBColor(225, 225, 225);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
/// An axis's name and scale.
pub(crate) type Dimension = (&'static str, Scale);

#[derive(Debug)]
enum Chart {
    Lines(Lines),
    Bars(Vec<Bar>),
}

#[derive(Debug)]
pub(crate) struct Plot {
    pub title: String,
    chart: Chart,
    /// Sentences below the legend.
    pub notes: Vec<String>,
}

impl Plot {
    /// Without what the scales cannot show.
    pub(crate) fn of_lines(title: String, x: Dimension, y: Dimension, lines: Vec<Line>) -> Plot {
        let (chart, notes) = (Chart::Lines(Lines::new(x, y, lines)), Vec::new());
        Plot {
            title,
            chart,
            notes,
        }
    }

    pub(crate) fn of_bars(title: String, bars: Vec<Bar>) -> Plot {
        let (chart, notes) = (Chart::Bars(bars), Vec::new());
        Plot {
            title,
            chart,
            notes,
        }
    }

    /// No plot if nothing can be shown, and several if there is too much for one.
    pub(crate) fn split(self) -> Vec<Plot> {
        let charts: Vec<_> = match &self.chart {
            Chart::Lines(lines) => lines.split().map(Chart::Lines).collect(),
            Chart::Bars(bars) => {
                Vec::from_iter(bars.chunks(MOST_LINES).map(|it| Chart::Bars(it.into())))
            }
        };
        let part = |chart| Plot {
            title: self.title.clone(),
            chart,
            notes: self.notes.clone(),
        };
        charts.into_iter().map(part).collect()
    }

    /// For a plot that [`Plot::split`] has returned.
    pub(crate) fn to_svg(&self) -> Result<String, Error> {
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|cause| Error::Draw {
            title: self.title.clone(),
            cause: cause.to_string(),
        })?;
        Ok(svg)
    }

    fn draw(&self, svg: &mut String) -> Drawn {
        let room = WIDTH - 2 * MARGIN;
        let title = TITLE.wrap(&self.title, room);
        let notes = Vec::from_iter(self.notes.iter().map(|note| NOTE.wrap(note, room)));
        let top = MARGIN + title.height();
        let middle = match &self.chart {
            Chart::Lines(lines) => lines.height(),
            Chart::Bars(bars) => bars::height(bars),
        };
        let bottom = notes.iter().map(|note| note.height()).sum::<i32>() + MARGIN;
        let size = (WIDTH as u32, (top + middle + bottom) as u32);
        let whole = SVGBackend::with_string(svg, size).into_drawing_area();
        whole.fill(&WHITE)?;
        title.draw_centred(&whole, (WIDTH / 2, MARGIN), BLACK)?;
        let area = whole.margin(top, bottom, 0, 0);
        match &self.chart {
            Chart::Lines(lines) => lines.draw(&area)?,
            Chart::Bars(bars) => bars::draw(bars, &area)?,
        }
        let mut y = top + middle;
        for note in notes {
            note.draw(&whole, (MARGIN, y))?;
            y += note.height();
        }
        whole.present()
    }
}
