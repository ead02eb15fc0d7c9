//! Writing the page and the plots, each whole or not at all.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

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
        for (section, drawings) in sections.iter().zip(drawings) {
            let path = |number| folder.join(format!("{}-{number}.svg", section.name));
            files.extend((1..).map(path).zip(drawings));
        }
    }
    for (path, _) in &files {
        check(results, path)?;
    }
    if let Some(folder) = svg {
        fs::create_dir_all(folder).map_err(|error| Error::file(folder, error))?;
    }
    for (path, text) in &files {
        replace(path, text).map_err(|source| Error::Write {
            path: path.clone(),
            source,
        })?;
    }
    Ok(files.into_iter().map(|(path, _)| path).collect())
}

fn check(results: &Results, path: &Path) -> Result<(), Error> {
    let Ok(real) = path.canonicalize() else {
        return Ok(());
    };
    let mut inputs = results.sources.iter().filter_map(|it| it.path.as_ref());
    if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == real)) {
        Err(Error::file(path, "the report would replace this input"))
    } else if !real.is_file() {
        Err(Error::file(path, "this is not a regular file"))
    } else {
        Ok(())
    }
}

fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
