//! Stacked bars of where a call's time goes. Each lies under its label, which may be long.

use plotters::prelude::*;

use super::axis::Axis;
use super::text::{AXIS, LABEL, NOTE, Paragraph};
use super::{Area, Drawn, GRID, MARGIN, WIDTH};
use crate::latency::Breakdown;

const THICKNESS: i32 = 26;
const GAP: i32 = 10;
const AXIS_HEIGHT: i32 = 52;
const LEGEND_HEIGHT: i32 = 32;
const LEFT: i32 = MARGIN + 8;
/// Room for the text after the longest bar.
const RIGHT: i32 = 170;

#[derive(Clone, Debug)]
pub(crate) struct Bar {
    pub label: String,
    pub breakdown: Breakdown,
    pub timestamps: Option<String>,
}

/// Neighbours differ in lightness, so a plot can be printed in grey.
#[derive(Clone, Copy, PartialEq)]
struct Part {
    name: &'static str,
    fill: RGBColor,
    text: RGBColor,
    is_hatched: bool,
}

const fn part(name: &'static str, fill: RGBColor, text: RGBColor) -> Part {
    Part {
        name,
        fill,
        text,
        is_hatched: false,
    }
}

const HOST: Part = part("Host", RGBColor(0, 114, 178), WHITE);
const NETWORK: Part = part("Network", RGBColor(170, 216, 244), BLACK);
const SWITCH: Part = part("Switch", RGBColor(213, 94, 0), WHITE);
const STRAGGLER: Part = part("Straggler", RGBColor(240, 228, 66), BLACK);
const NETWORK_AND_SWITCH: Part = Part {
    name: "Network and switch",
    is_hatched: true,
    ..NETWORK
};

impl Bar {
    fn parts(&self) -> Vec<(Part, f64)> {
        let Breakdown {
            host,
            network,
            switch,
            straggler,
        } = self.breakdown;
        let middle = match switch {
            Some(switch) => vec![(NETWORK, network), (SWITCH, switch)],
            None => vec![(NETWORK_AND_SWITCH, network)],
        };
        let parts = [vec![(HOST, host)], middle, vec![(STRAGGLER, straggler)]].concat();
        Vec::from_iter(parts.into_iter().map(|(part, time)| (part, time.max(0.0))))
    }

    pub(crate) fn length(&self) -> f64 {
        self.parts().iter().map(|(_, time)| time).sum()
    }

    fn heading(&self) -> Paragraph {
        LABEL.wrap(&self.label, WIDTH - LEFT - 2 * MARGIN)
    }

    fn height(&self) -> i32 {
        self.heading().height() + THICKNESS + GAP
    }

    fn draw(&self, area: &Area, top: i32, column: impl Fn(f64) -> i32) -> Drawn {
        let heading = self.heading();
        heading.draw(area, (LEFT, top))?;
        let top = top + heading.height();
        let (text_top, mut start) = (top + (THICKNESS - NOTE.row_height()) / 2, 0.0);
        let mut total = three_digits(self.length());
        for (part, time) in self.parts() {
            let (left, right) = (column(start), column(start + time));
            part.fill(area, [(left, top), (right, top + THICKNESS)])?;
            let (text, middle) = (three_digits(time), (left + right) / 2);
            let half = NOTE.width(&text) / 2 + 2;
            if 2 * half <= right - left {
                if part.is_hatched {
                    let corners = [
                        (middle - half, top + 5),
                        (middle + half, top + THICKNESS - 5),
                    ];
                    area.draw(&Rectangle::new(corners, part.fill.filled()))?;
                }
                NOTE.wrap(&text, WIDTH)
                    .draw_centred(area, (middle, text_top), part.text)?;
            } else if part == SWITCH {
                // The part that is asked about most is mostly the narrowest.
                total += &format!(" (switch {text})");
            }
            start += time;
        }
        NOTE.wrap(&total, WIDTH)
            .draw(area, (column(start) + 6, text_top))
    }
}

impl Part {
    fn fill(self, area: &Area, corners: [(i32, i32); 2]) -> Drawn {
        let [(left, top), (right, bottom)] = corners;
        area.draw(&Rectangle::new(corners, self.fill.filled()))?;
        let height = bottom - top;
        for foot in (left - height..right)
            .step_by(8)
            .filter(|_| self.is_hatched)
        {
            let ends = [foot.max(left), (foot + height).min(right)];
            let stripe = ends.map(|x| (x, bottom - (x - foot)));
            area.draw(&PathElement::new(stripe, SWITCH.fill.stroke_width(2)))?;
        }
        area.draw(&Rectangle::new(corners, BLACK))
    }
}

fn three_digits(time: f64) -> String {
    let decimals = [99.95, 9.995, 0.0995]
        .iter()
        .filter(|&&it| time < it)
        .count();
    format!("{time:.decimals$}")
}

fn chart_height(bars: &[Bar]) -> i32 {
    GAP + bars.iter().map(Bar::height).sum::<i32>() + AXIS_HEIGHT
}

pub(super) fn height(bars: &[Bar]) -> i32 {
    chart_height(bars) + LEGEND_HEIGHT + GAP
}

pub(super) fn draw(bars: &[Bar], area: &Area) -> Drawn {
    let (upper, legend) = area.split_vertically(chart_height(bars));
    let mut chart = ChartBuilder::on(&upper)
        .margin_top(GAP)
        .margin_left(LEFT)
        .margin_right(RIGHT)
        .x_label_area_size(AXIS_HEIGHT)
        .build_cartesian_2d(
            Axis::up_to(bars.iter().map(Bar::length).fold(0.0, f64::max)),
            0.0..1.0,
        )?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .bold_line_style(GRID)
        .label_style(AXIS.style())
        .x_desc("Mean time of a call, µs")
        .draw()?;
    let mut top = GAP;
    for bar in bars {
        bar.draw(area, top, |time| chart.backend_coord(&(time, 0.0)).0)?;
        top += bar.height();
    }
    let drawn = Vec::from_iter(bars.iter().flat_map(Bar::parts).map(|(part, _)| part));
    let parts = [HOST, NETWORK, SWITCH, NETWORK_AND_SWITCH, STRAGGLER].into_iter();
    let mut left = MARGIN;
    for part in parts.filter(|part| drawn.contains(part)) {
        part.fill(&legend, [(left, GAP + 2), (left + 26, GAP + 19)])?;
        LABEL
            .wrap(part.name, WIDTH)
            .draw(&legend, (left + 32, GAP))?;
        left += LABEL.width(part.name) + 48;
    }
    Ok(())
}
