//! How a line looks. Lines differ in their marks too, so a plot can be printed in grey.

use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::{Area, Drawn};

/// The palette of Okabe and Ito, which holds up with any colour vision, without its yellow.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];
const GREY: RGBColor = RGBColor(110, 110, 110);
const MARKS: [&[(i32, i32)]; 5] = [
    &[
        (-2, -4),
        (2, -4),
        (4, -2),
        (4, 2),
        (2, 4),
        (-2, 4),
        (-4, 2),
        (-4, -2),
    ],
    &[(-4, -4), (4, -4), (4, 4), (-4, 4)],
    &[(0, -5), (5, 4), (-5, 4)],
    &[(0, -5), (5, 0), (0, 5), (-5, 0)],
    &[(0, 5), (5, -4), (-5, -4)],
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Filled,
    Hollow,
    None,
}

/// Lines with one pen look alike in every plot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pen {
    /// Grey and dashed.
    pub published: bool,
    pub number: usize,
}

type Pixel = (i32, i32);

impl Pen {
    fn colour(self) -> RGBColor {
        match self.published {
            true => GREY,
            false => COLOURS[self.number % COLOURS.len()],
        }
    }

    pub(super) fn mark(self, area: &Area, (x, y): Pixel, mark: Mark) -> Drawn {
        let corners = MARKS[self.number % MARKS.len()].iter();
        let corners = Vec::from_iter(corners.map(|(dx, dy)| (x + dx, y + dy)));
        match mark {
            Mark::Filled => area.draw(&Polygon::new(corners, self.colour().filled())),
            Mark::Hollow => {
                area.draw(&Polygon::new(&corners[..], WHITE.filled()))?;
                let outline = [&corners[..], &corners[..2]].concat();
                area.draw(&PathElement::new(outline, self.colour().stroke_width(2)))
            }
            Mark::None => Ok(()),
        }
    }

    pub(super) fn cross(self, area: &Area, (x, y): Pixel) -> Drawn {
        let path = [
            (x - 6, y - 6),
            (x + 6, y + 6),
            (x, y),
            (x - 6, y + 6),
            (x + 6, y - 6),
        ];
        area.draw(&PathElement::new(path, self.colour().stroke_width(2)))
    }

    pub(super) fn error_bar(self, area: &Area, [(x, a), (_, b)]: [Pixel; 2]) -> Drawn {
        let path = [
            (x - 7, a),
            (x + 7, a),
            (x, a),
            (x, b),
            (x - 7, b),
            (x + 7, b),
        ];
        area.draw(&PathElement::new(path, self.colour()))
    }

    pub(super) fn stroke(self, area: &Area, path: Vec<Pixel>) -> Drawn {
        let style = self.colour().stroke_width(2);
        match self.published {
            true => area.draw(&DashedPathElement::new(path, 6, 5, style)),
            false => area.draw(&PathElement::new(path, style)),
        }
    }

    pub(super) fn dots(self, area: &Area, path: Vec<Pixel>) -> Drawn {
        for &point in &path {
            area.draw(&Circle::new(point, 2, self.colour().filled()))?;
        }
        area.draw(&DashedPathElement::new(
            path,
            2,
            4,
            self.colour().stroke_width(2),
        ))
    }
}
