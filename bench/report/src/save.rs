//! Writing the page and the plots, each whole or not at all.

use std::fs;
use std::path::{Path, PathBuf};

use wiresum_data::Destination;

use crate::figures::sections;
use crate::page::page;
use crate::plot::Plot;
use crate::{Error, Results};

/// Writes the page to `output`, and each plot into the folder `svg`. Returns the files' paths.
pub fn save(results: &Results, output: &Path, svg: Option<&Path>) -> Result<Vec<PathBuf>, Error> {
    let sections = sections(results);
    let drawings = sections
        .iter()
        .map(|it| it.plots.iter().map(Plot::to_svg).collect());
    let drawings: Vec<Vec<String>> = drawings.collect::<Result<_, _>>()?;
    let mut files = vec![(output.to_owned(), page(results, &sections, &drawings))];
    if let Some(folder) = svg {
        fs::create_dir_all(folder).map_err(|error| Error::file(folder, error))?;
        for (section, drawings) in sections.iter().zip(drawings) {
            let path = |number| folder.join(format!("{}-{number}.svg", section.name));
            files.extend((1..).map(path).zip(drawings));
        }
    }
    let places = files.iter().map(|(path, _)| destination(results, path));
    let places: Vec<_> = places.collect::<Result<_, _>>()?;
    for (place, (_, text)) in places.iter().zip(&files) {
        let written = place
            .begin()
            .and_then(|draft| draft.write(text.as_bytes())?.publish());
        written.map_err(|error| Error::Write(place.problem(&error)))?;
    }
    Ok(files.into_iter().map(|(path, _)| path).collect())
}

fn destination(results: &Results, path: &Path) -> Result<Destination, Error> {
    let place = Destination::check(path, "report").map_err(Error::Place)?;
    let mut inputs = results.sources.iter().filter_map(|it| it.path.as_ref());
    match inputs.any(|input| place.is(input)) {
        true => Err(Error::file(path, "the report would replace this input")),
        false => Ok(place),
    }
}
