//! A chart of lines, with its legend.

use plotters::prelude::*;

use super::axis::Axis;
use super::text::{AXIS, LABEL, Paragraph};
use super::{Area, Dimension, Drawn, GRID, MARGIN, MOST_LINES, Mark, Pen, WIDTH};

/// Of a line without error bars. More would hide it.
const MOST_MARKS: usize = 40;
const CHART_HEIGHT: i32 = 440;
/// Of a line's crosses, above the chart.
const CROSS_ROW: i32 = 18;
/// Where the legend's text starts, after a stretch of the line.
const LEGEND_TEXT: i32 = MARGIN + 50;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub x: f64,
    pub y: f64,
    /// The ends of an error bar.
    pub bar: Option<[f64; 2]>,
    pub mark: Mark,
}

impl Point {
    pub(crate) fn at(x: f64, y: f64) -> Point {
        Point {
            x,
            y,
            bar: None,
            mark: Mark::Filled,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub label: String,
    pub pen: Pen,
    pub points: Vec<Point>,
    /// A second line in its colour.
    pub dotted: Vec<Point>,
    /// Where it has no height to show. They go in a row above the chart.
    pub crosses: Vec<Point>,
    pub is_joined: bool,
}

#[derive(Debug)]
pub(super) struct Lines {
    x: Dimension,
    y: Dimension,
    lines: Vec<Line>,
}

impl Lines {
    pub(super) fn new(x: Dimension, y: Dimension, mut lines: Vec<Line>) -> Lines {
        let lists = lines
            .iter_mut()
            .flat_map(|it| [&mut it.points, &mut it.dotted, &mut it.crosses]);
        for points in lists {
            points.retain(|it| x.1.shows(it.x) && y.1.shows(it.y));
            points.sort_by(|a, b| a.x.total_cmp(&b.x).then(a.y.total_cmp(&b.y)));
        }
        lines.retain(|line| !line.points.is_empty() || !line.crosses.is_empty());
        Lines { x, y, lines }
    }

    pub(super) fn split(&self) -> impl Iterator<Item = Lines> {
        let part = |lines: &[Line]| Lines {
            lines: lines.into(),
            ..*self
        };
        self.lines.chunks(MOST_LINES).map(part)
    }

    fn crossed(&self) -> impl Iterator<Item = &Line> + Clone {
        self.lines.iter().filter(|line| !line.crosses.is_empty())
    }

    fn crosses_height(&self) -> i32 {
        self.crossed().count() as i32 * CROSS_ROW
    }

    pub(super) fn height(&self) -> i32 {
        let legend = self.lines.iter().map(|line| line.legend().height());
        self.crosses_height() + CHART_HEIGHT + legend.sum::<i32>() + MARGIN / 2
    }

    fn axes(&self) -> (Axis, Axis) {
        let points = self
            .lines
            .iter()
            .flat_map(|it| it.points.iter().chain(&it.dotted));
        let all = points
            .clone()
            .chain(self.crossed().flat_map(|it| &it.crosses));
        let ends = |point: &Point| point.bar.into_iter().flatten().chain([point.y]);
        let y = match points.clone().next() {
            Some(_) => Axis::around(self.y.1, points.flat_map(ends)),
            None => Axis::around(self.y.1, all.clone().map(|point| point.y)),
        };
        (Axis::around(self.x.1, all.map(|point| point.x)), y)
    }

    pub(super) fn draw(&self, area: &Area) -> Drawn {
        let (upper, legend) = area.split_vertically(self.crosses_height() + CHART_HEIGHT);
        let (x, y) = self.axes();
        let height = y.range().start;
        let widest = y.names().map(|name| AXIS.width(&name)).max();
        let mut chart = ChartBuilder::on(&upper)
            .margin(MARGIN)
            .margin_top(MARGIN + self.crosses_height())
            .margin_right(40)
            .x_label_area_size(52)
            .y_label_area_size(widest.unwrap_or(0) + 40)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .label_style(AXIS.style())
            .x_desc(self.x.0)
            .y_desc(self.y.0)
            .draw()?;
        let (left, top) = area.get_base_pixel();
        let place = |point: &Point| {
            let (x, y) = chart.backend_coord(&(point.x, point.y));
            (x - left, y - top)
        };
        for (row, line) in (0..).zip(self.crossed()) {
            for point in &line.crosses {
                let centre = (
                    place(&Point::at(point.x, height)).0,
                    MARGIN + row * CROSS_ROW,
                );
                line.pen.cross(area, centre)?;
            }
        }
        let mut y = 0;
        for line in &self.lines {
            line.draw(area, place)?;
            y += line.draw_legend(&legend, y)?;
        }
        Ok(())
    }
}

impl Line {
    fn draw(&self, area: &Area, place: impl Fn(&Point) -> (i32, i32)) -> Drawn {
        let path = |points: &[Point]| {
            let mut path = Vec::from_iter(points.iter().map(&place));
            path.dedup();
            path
        };
        if self.is_joined {
            self.pen.stroke(area, path(&self.points))?;
        }
        if !self.dotted.is_empty() {
            self.pen.dots(area, path(&self.dotted))?;
        }
        let mut marked = Vec::from_iter(self.points.iter().filter(|it| it.mark != Mark::None));
        marked.dedup_by_key(|point| (place(point), point.mark));
        let stride = marked.len().div_ceil(MOST_MARKS);
        for (index, point) in marked.into_iter().enumerate() {
            if let Some(ends) = point.bar {
                self.pen
                    .error_bar(area, ends.map(|y| place(&Point::at(point.x, y))))?;
            }
            if index % stride == 0 || point.bar.is_some() {
                self.pen.mark(area, place(point), point.mark)?;
            }
        }
        Ok(())
    }

    fn legend(&self) -> Paragraph {
        LABEL.wrap(&self.label, WIDTH - LEGEND_TEXT - MARGIN)
    }

    /// Returns the height that it took.
    fn draw_legend(&self, area: &Area, top: i32) -> Drawn<i32> {
        let (text, y) = (self.legend(), top + LABEL.row_height() / 2);
        if self.is_joined {
            self.pen.stroke(area, vec![(MARGIN, y), (MARGIN + 40, y)])?;
        }
        let is_hollow = self
            .points
            .iter()
            .chain(&self.crosses)
            .all(|it| it.mark == Mark::Hollow);
        let mark = if is_hollow {
            Mark::Hollow
        } else {
            Mark::Filled
        };
        self.pen.mark(area, (MARGIN + 20, y), mark)?;
        text.draw(area, (LEGEND_TEXT, top))?;
        Ok(text.height())
    }
}
