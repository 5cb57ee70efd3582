//! Looks for the files in which rocBLAS keeps a card's kernels, since it aborts the process if they are missing.

use std::path::{Path, PathBuf};

use truenear_device::Result;

pub(crate) const VARIABLE: &str = "ROCBLAS_TENSILE_LIBPATH";

/// Where releases of rocBLAS look, from the folder of their library. Each takes the first that exists, in an order
/// of its own, so every one that exists must do.
const PLACES: [&str; 5] =
    ["../../Tensile/library", "library", "../rocblas/library", "../Tensile/library", "rocblas/library"];

/// `named` is the value of [`VARIABLE`], which replaces the search. An architecture is a name such as `gfx942`.
pub(crate) fn check(library_folder: &Path, named: Option<PathBuf>, architecture: &str) -> Result<(), String> {
    let existing = || PLACES.iter().map(|place| library_folder.join(place)).filter(|place| place.exists());
    let folders: Vec<_> = named.map_or_else(|| existing().collect(), |named| vec![named]);
    if folders.is_empty() {
        return Err(format!(
            "its Tensile files are not in {library_folder:?}; set {VARIABLE} to their folder"
        ));
    }
    for folder in folders {
        let folder = Some(folder.join(architecture)).filter(|own| own.exists()).unwrap_or(folder);
        if !serves(&folder, architecture) {
            return Err(format!("it has no Tensile files for {architecture} in {folder:?}"));
        }
    }
    Ok(())
}

/// Whether the index that rocBLAS would read is sound, and there is code for the card.
fn serves(folder: &Path, architecture: &str) -> bool {
    let is_filled = |path: &Path| {
        std::fs::File::open(path)
            .and_then(|file| file.metadata())
            .is_ok_and(|file| file.is_file() && file.len() > 0)
    };
    let is_code = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with("co")
            && name.split(['_', '-', '.']).any(|part| part == architecture)
            && is_filled(path)
    };
    let endings = [format!("_lazy_{architecture}"), format!("_{architecture}"), String::new()];
    let mut indexes = endings.iter().map(|ending| folder.join(format!("TensileLibrary{ending}.dat")));
    indexes.find(|index| index.exists()).is_some_and(|index| is_filled(&index))
        && folder.read_dir().is_ok_and(|entries| entries.flatten().any(|entry| is_code(&entry.path())))
}
