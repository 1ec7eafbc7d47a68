//! From scripts and notebooks to cells.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tenure_support::text;

use super::inputs::{Input, Inputs};
use crate::Failure;

/// Notebooks hold their pictures.
const MAX_FILE_BYTES: usize = 256 << 20;

/// A cell, and how a message names it.
pub(super) struct Source {
    pub(super) place: String,
    pub(super) code: String,
}

#[derive(Deserialize)]
struct Notebook {
    #[serde(default)]
    metadata: Value,
    cells: Vec<NotebookCell>,
}

#[derive(Deserialize)]
struct NotebookCell {
    cell_type: String,
    source: Lines,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a cell's source must be a string or a list of strings")]
enum Lines {
    Joined(String),
    Split(Vec<String>),
}

pub(super) fn read_all(inputs: Inputs) -> Result<Vec<Source>, Failure> {
    let (mut cells, mut count) = (Vec::new(), 0);
    for input in inputs.0 {
        match input {
            Input::Code(code) => {
                count += 1;
                cells.push(Source { place: format!("cell {count}"), code });
            }
            Input::File(path) => {
                let unusable =
                    |why| Failure::usage(format!("cannot run {}: {why}", path.display()));
                cells.extend(read(&path).map_err(unusable)?);
            }
        }
    }
    // As Python does when it reads a file. IPython's magics would keep the CR.
    cells
        .iter_mut()
        .for_each(|cell| cell.code = cell.code.replace("\r\n", "\n").replace('\r', "\n"));
    Ok(cells)
}

fn read(path: &Path) -> Result<Vec<Source>, String> {
    let text = text::read(path, MAX_FILE_BYTES).map_err(|error| error.to_string())?;
    // A notebook under another name would run as one expression, and do nothing.
    let is_named_so = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("ipynb"));
    let notebook = match serde_json::from_str::<Notebook>(&text) {
        Ok(notebook) => notebook,
        Err(error) if is_named_so => {
            return Err(format!(
                "it is not a notebook of format 4 ({error}); save it again in Jupyter"
            ));
        }
        Err(_) => return Ok(vec![Source { place: path.display().to_string(), code: text }]),
    };

    let metadata = &notebook.metadata;
    let language =
        metadata["kernelspec"]["language"].as_str().or(metadata["language_info"]["name"].as_str());
    if let Some(language) =
        language.filter(|it| !it.is_empty() && !it.to_lowercase().contains("python"))
    {
        return Err(format!("it is a notebook in {language}, and only Python can run here"));
    }
    let code_cells = (1..).zip(notebook.cells).filter(|(_, cell)| cell.cell_type == "code");
    let source = |(number, cell): (usize, NotebookCell)| Source {
        place: format!("cell {number} of {}", path.display()),
        code: match cell.source {
            Lines::Joined(code) => code,
            Lines::Split(lines) => lines.concat(),
        },
    };
    Ok(code_cells.map(source).collect())
}
