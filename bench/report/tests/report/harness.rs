//! Making a report, and reading its tables and plots back.

use std::fs;

use tempfile::TempDir;
use wiresum_report::{Error, Results, save};

use crate::samples::ALL;

pub struct Report {
    pub folder: TempDir,
    pub page: String,
}

pub fn report_of(files: &[(&str, &[u8])], published: bool) -> Result<Report, Error> {
    report_with(Results::default(), files, published)
}

pub fn report_with(
    mut results: Results,
    files: &[(&str, &[u8])],
    published: bool,
) -> Result<Report, Error> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
        results.read(&folder.path().join(name))?;
    }
    if published {
        results.add_published();
    }
    let (page, plots) = (folder.path().join("page.html"), folder.path().join("plots"));
    save(&results, &page, Some(&plots))?;
    let page = fs::read_to_string(page).unwrap();
    Ok(Report { folder, page })
}

pub fn report(text: &str) -> Result<Report, Error> {
    report_of(&[("run.txt", text.as_bytes())], false)
}

pub fn of_all() -> Report {
    let files = ALL.map(|(name, text)| (name, text.as_bytes()));
    report_of(&files, true).unwrap()
}

impl Report {
    /// Some columns of each row of a table.
    pub fn table(&self, id: &str, headings: &[&str]) -> Vec<String> {
        let Some((_, table)) = self.page.split_once(&format!("<h2 id=\"{id}\">")) else {
            return Vec::new();
        };
        let mut rows = table
            .split_once("\n</table>")
            .unwrap()
            .0
            .split("\n<tr>")
            .skip(1);
        let all = Vec::from_iter(rows.next().unwrap().split("<th>"));
        let column = |heading: &str| all.iter().position(|it| *it == heading).expect(heading);
        let row = |row: &str| {
            let cells = Vec::from_iter(row.split("<td>"));
            Vec::from_iter(headings.iter().map(|it| cells[column(it)])).join("|")
        };
        rows.map(row).collect()
    }

    pub fn rows(&self) -> Vec<String> {
        self.table("times", &["System", "Workers", "Size", "Mean"])
    }

    /// The names of the plots' files.
    pub fn plots(&self) -> Vec<String> {
        let files = fs::read_dir(self.folder.path().join("plots")).unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        let mut names = Vec::from_iter(names);
        names.sort();
        names
    }

    #[track_caller]
    pub fn assert_says(&self, plot: &str, words: &str) {
        let text = self.words(plot).join(" ");
        assert!(text.contains(words), "{plot}: {text}");
    }

    pub fn svg(&self, plot: &str) -> String {
        fs::read_to_string(self.folder.path().join("plots").join(plot)).unwrap()
    }

    /// The words of a plot, which must be well-formed XML.
    pub fn words(&self, plot: &str) -> Vec<String> {
        let svg = self.svg(plot);
        let svg = roxmltree::Document::parse(&svg).unwrap();
        let texts = svg.descendants().filter(|it| it.has_tag_name("text"));
        texts.map(|it| it.text().unwrap().trim().into()).collect()
    }
}

#[track_caller]
pub fn assert_refused(text: &str, line: usize, words: &str) {
    let message = report(text).err().expect("it is refused").to_string();
    let place = format!("run.txt:{line}: ");
    assert!(
        message.contains(&place) && message.contains(words),
        "{message}"
    );
}

/// The first two lines' colours.
pub const BLUE: &str = "#0072B2";
pub const RED: &str = "#D55E00";

/// The pixels of each `tag` in a colour.
pub fn shapes(svg: &str, colour: &str, tag: &str) -> Vec<Vec<(i32, i32)>> {
    let svg = roxmltree::Document::parse(svg).unwrap();
    let shapes = svg
        .descendants()
        .filter(|it| it.has_tag_name(tag) && it.attributes().any(|it| it.value() == colour));
    let pixel = |pair: &str| {
        let (x, y) = pair.split_once(',').unwrap();
        (x.parse().unwrap(), y.parse().unwrap())
    };
    let points = shapes.map(|shape| shape.attribute("points").unwrap().split_whitespace());
    points.map(|pairs| pairs.map(pixel).collect()).collect()
}

/// The pixel rows of the first such shape that has `corners` points.
pub fn heights(svg: &str, colour: &str, tag: &str, corners: usize) -> Vec<i32> {
    let mut shapes = shapes(svg, colour, tag).into_iter();
    let shape = shapes.find(|it| it.len() == corners).unwrap();
    shape.into_iter().map(|(_, y)| y).collect()
}

/// Where a text stands. A tick's name has its tick's column or row.
pub fn place_of(svg: &str, text: &str) -> (i32, i32) {
    let svg = roxmltree::Document::parse(svg).unwrap();
    let mut texts = svg.descendants().filter(|it| it.has_tag_name("text"));
    let found = texts
        .find(|it| it.text().unwrap().trim() == text)
        .expect(text);
    let [x, y] = ["x", "y"].map(|name| found.attribute(name).unwrap().parse().unwrap());
    (x, y)
}
