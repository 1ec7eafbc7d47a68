//! An extension's folder, read once. Its process gets these copies, and no access to any file.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use tenure_support::text;

use super::Manifest;
use crate::error::size;
use crate::job::cut;
use crate::source;
use crate::wire::Sources;

const MANIFEST: &str = "extension.json";
const MAX_MANIFEST_BYTES: usize = 1 << 20;
const MAX_SOURCE_BYTES: usize = 16 << 20;
const MAX_ENTRIES: usize = 10_000;

pub(super) struct Package {
    pub(super) manifest: Arc<Manifest>,
    pub(super) sources: Sources,
}

/// A package, or what is wrong with its manifest or its folder.
pub(super) type Loaded = Result<Arc<Package>, String>;

impl Package {
    /// The package in `folder`, and its id if that much can be had. This blocks.
    pub(super) fn read(folder: &Path) -> (Option<String>, Loaded) {
        let opened = Dir::open_ambient_dir(folder, ambient_authority())
            .and_then(|folder| Ok((read(&folder, MANIFEST, MAX_MANIFEST_BYTES)?, folder)));
        let (text, folder) = match opened {
            Ok(opened) => opened,
            Err(error) => {
                let advice = match error.kind() {
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
                        "; name the folder that holds it, by its full path or from the current folder"
                    }
                    _ => "",
                };
                return (None, Err(format!("cannot read {MANIFEST}: {error}{advice}")));
            }
        };
        let (id, manifest) = Manifest::parse(&text);
        let manifest = manifest.map_err(|problem| format!("{MANIFEST}: {}", cut(&problem)));
        (id, manifest.and_then(|manifest| Self::gather(&folder, manifest)))
    }

    fn gather(folder: &Dir, manifest: Manifest) -> Loaded {
        let sources = sources(folder).map_err(|error| format!("cannot read it: {error}"))?;
        let problem = match sources.get(&manifest.entry) {
            Some(Ok(_)) => return Ok(Arc::new(Self { manifest: Arc::new(manifest), sources })),
            Some(Err(problem)) => problem,
            None => "the folder has no such .js or .mjs file",
        };
        Err(format!("{MANIFEST}: `entry`: {:?}: {problem}", cut(&manifest.entry)))
    }
}

/// Every module beneath `root`, but for hidden ones and those in `node_modules`.
fn sources(root: &Dir) -> io::Result<Sources> {
    let (mut sources, mut folders) = (Sources::new(), vec![String::new()]);
    let (mut entries, mut bytes) = (0, 0);
    while let Some(folder) = folders.pop() {
        for entry in root.read_dir(format!("./{folder}"))? {
            let entry = entry?;
            entries += 1;
            if entries > MAX_ENTRIES {
                return Err(io::Error::other(format!("it holds over {MAX_ENTRIES} files")));
            }
            let Ok(name) = entry.file_name().into_string() else { continue };
            if name.starts_with('.') || name == "node_modules" {
                continue;
            }
            let path = format!("{folder}{name}");
            if entry.file_type()?.is_dir() {
                folders.push(format!("{path}/"));
            } else if name.ends_with(".js") || name.ends_with(".mjs") {
                let text = read(root, &path, MAX_SOURCE_BYTES).map_err(|error| error.to_string());
                let text = text.and_then(|text| source::check(&text).map(|()| text));
                bytes += text.as_ref().map_or(0, String::len);
                if bytes > MAX_SOURCE_BYTES {
                    let limit = size(MAX_SOURCE_BYTES);
                    return Err(io::Error::other(format!("its modules are over {limit} in all")));
                }
                sources.insert(path, text);
            }
        }
    }
    Ok(sources)
}

/// A [`Dir`] follows a link only as far as it stays inside.
fn read(folder: &Dir, path: &str, max_bytes: usize) -> io::Result<String> {
    let metadata = folder.metadata(path)?;
    // Opening a pipe would wait for ever.
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > max_bytes as u64 {
        return Err(io::Error::other(format!("it is over {}", size(max_bytes))));
    }
    let mut bytes = Vec::new();
    folder.open(path)?.take(max_bytes as u64).read_to_end(&mut bytes)?;
    Ok(text::decode(&bytes)?.into_owned())
}
