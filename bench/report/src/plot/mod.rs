//! Drawing lines as SVG. Lines differ in their marks too, so a plot can be printed in grey.

mod axis;

use plotters::coord::Shift;
use plotters::prelude::*;

use axis::Axis;
pub(crate) use axis::Scale;

use crate::Error;

/// More lines than this cannot be told apart.
pub(crate) const MOST_LINES: usize = 16;
const MOST_MARKS: usize = 40;
const LONGEST_LABEL: usize = 80;

const WIDTH: u32 = 760;
const HEIGHT: u32 = 420;
const LEGEND_ROW: u32 = 20;
const FONT: &str = "sans-serif";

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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub x: f64,
    pub y: f64,
    /// The ends of a vertical bar.
    pub bar: Option<[f64; 2]>,
    pub is_hollow: bool,
}

impl Point {
    pub(crate) fn at(x: f64, y: f64) -> Point {
        Point {
            x,
            y,
            bar: None,
            is_hollow: false,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub label: String,
    /// Lines with one number look alike in every plot.
    pub style: usize,
    /// Grey and dashed.
    pub published: bool,
    pub points: Vec<Point>,
}

#[derive(Clone, Debug)]
pub(crate) struct Plot {
    pub title: String,
    pub x: (&'static str, Scale),
    pub y: (&'static str, Scale),
    pub lines: Vec<Line>,
    /// Sentences below the legend.
    pub notes: Vec<&'static str>,
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

impl Line {
    fn colour(&self) -> RGBColor {
        if self.published {
            GREY
        } else {
            COLOURS[self.style % COLOURS.len()]
        }
    }

    fn mark(&self, area: &Area, (x, y): (i32, i32), is_hollow: bool) -> Drawn {
        let corners = MARKS[self.style % MARKS.len()].iter();
        let corners = Vec::from_iter(corners.map(|(dx, dy)| (x + dx, y + dy)));
        if !is_hollow {
            return area.draw(&Polygon::new(corners, self.colour().filled()));
        }
        let outline = [&corners[..], &corners[..2]].concat();
        area.draw(&Polygon::new(corners, WHITE.filled()))?;
        area.draw(&PathElement::new(outline, self.colour().stroke_width(2)))
    }

    fn bar(&self, area: &Area, [(x, a), (_, b)]: [(i32, i32); 2]) -> Drawn {
        let path = [
            (x - 6, a),
            (x + 6, a),
            (x, a),
            (x, b),
            (x - 6, b),
            (x + 6, b),
        ];
        area.draw(&PathElement::new(path, self.colour()))
    }

    fn stroke(&self, area: &Area, points: &[(i32, i32)]) -> Drawn {
        let style = self.colour().stroke_width(2);
        match self.published {
            true => area.draw(&plotters::element::DashedPathElement::new(
                points.to_vec(),
                6,
                5,
                style,
            )),
            false => area.draw(&PathElement::new(points, style)),
        }
    }
}

impl Plot {
    /// Leaves out what the scales cannot show, and returns whether anything is left.
    pub(crate) fn trim(&mut self) -> bool {
        for line in &mut self.lines {
            line.points
                .retain(|it| self.x.1.shows(it.x) && self.y.1.shows(it.y));
            line.points.sort_by(|a, b| a.x.total_cmp(&b.x));
        }
        self.lines.retain(|line| !line.points.is_empty());
        !self.lines.is_empty()
    }

    /// For a plot that [`Plot::trim`] has left something of.
    pub(crate) fn to_svg(&self) -> Result<String, Error> {
        let mut svg = String::new();
        let height = HEIGHT + LEGEND_ROW * (self.lines.len() + self.notes.len()) as u32 + 10;
        let drawn =
            self.draw(&SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area());
        drawn.map_err(|cause| Error::Draw {
            title: self.title.clone(),
            cause: cause.to_string(),
        })?;
        Ok(svg)
    }

    fn draw(&self, whole: &Area) -> Drawn {
        whole.fill(&WHITE)?;
        let (upper, legend) = whole.split_vertically(HEIGHT);
        let points = self.lines.iter().flat_map(|line| &line.points);
        let x = Axis::around(self.x.1, points.clone().map(|point| point.x));
        let heights = points.flat_map(|point| point.bar.into_iter().flatten().chain([point.y]));
        let y = Axis::around(self.y.1, heights);
        let mut chart = ChartBuilder::on(&upper)
            .caption(shortened(&self.title), (FONT, 20))
            .margin(10)
            .margin_right(30)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .bold_line_style(RGBColor(225, 225, 225))
            .label_style((FONT, 16))
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .draw()?;
        for (row, line) in (0..).zip(&self.lines) {
            let place = |point: &Point| chart.backend_coord(&(point.x, point.y));
            let mut points = line.points.clone();
            points.dedup_by_key(|point| place(point));
            line.stroke(whole, &Vec::from_iter(points.iter().map(place)))?;
            for point in points.iter().step_by(points.len().div_ceil(MOST_MARKS)) {
                if let Some(ends) = point.bar {
                    line.bar(whole, ends.map(|y| place(&Point::at(point.x, y))))?;
                }
                line.mark(whole, place(point), point.is_hollow)?;
            }
            let y = 10 + row * LEGEND_ROW as i32;
            line.stroke(&legend, &[(85, y), (125, y)])?;
            line.mark(&legend, (105, y), points.iter().all(|it| it.is_hollow))?;
            legend.draw(&Text::new(shortened(&line.label), (135, y - 5), (FONT, 16)))?;
        }
        for (row, note) in (self.lines.len() as i32..).zip(&self.notes) {
            legend.draw(&Text::new(
                *note,
                (85, 5 + row * LEGEND_ROW as i32),
                (FONT, 16),
            ))?;
        }
        whole.present()
    }
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(LONGEST_LABEL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
