//! Finding NVIDIA's libraries where people have them: the toolkit, conda, or pip's wheels.
#![allow(unsafe_code)]

use std::env;
use std::path::{Path, PathBuf};

/// A library that is no part of the driver.
#[derive(Clone, Copy)]
pub(super) struct Library {
    pub title: &'static str,
    /// The stem of its file's name.
    name: &'static str,
    /// The same for a library that it loads by name.
    needs: &'static str,
    /// Whether cudarc can load it by name.
    is_present: unsafe fn() -> bool,
}

pub(super) const NVRTC: Library = Library {
    title: "NVRTC",
    name: "nvrtc",
    needs: "nvrtc-builtins",
    is_present: cudarc::nvrtc::sys::is_culib_present,
};
pub(super) const CUBLAS: Library = Library {
    title: "cuBLAS",
    name: "cublas",
    needs: "cublasLt",
    is_present: cudarc::cublas::sys::is_culib_present,
};

/// The major versions of CUDA that we can use, newest first.
const MAJORS: [i32; 2] = [13, 12];
pub(super) const OLDEST_DRIVER: i32 = 12_000;

impl Library {
    /// Refuses the `major` version that was loaded, unless it suits us and the driver.
    pub fn expect_version(self, major: i32, driver: i32) -> Result<(), String> {
        if (OLDEST_DRIVER / 1000..=driver).contains(&major) {
            return Ok(());
        }
        Err(format!(
            "the {} that was found is for CUDA {major}, and the NVIDIA driver for CUDA {driver}. Use \
             libraries from CUDA 12 up to the driver's, and take any others off LD_LIBRARY_PATH",
            self.title
        ))
    }

    /// Makes sure that cudarc will find it. `driver` is the driver's major version.
    pub fn load(self, driver: i32) -> Result<(), String> {
        // SAFETY: this only tries to open the library, whose initialisers are NVIDIA's.
        let is_present = || unsafe { (self.is_present)() };
        if is_present() {
            return Ok(());
        }
        let (folders, mut failure) = (folders(), format!("lib{}", self.name));
        for major in MAJORS.into_iter().filter(|&major| major <= driver) {
            for folder in &folders {
                let file = |stem: &str| entries(folder, &format!("lib{stem}.so.{major}")).min();
                let Some(main) = file(self.name) else { continue };
                for path in file(self.needs).into_iter().chain([main]) {
                    // SAFETY: as above. Once it is loaded and kept, it is found by its name alone.
                    match unsafe { libloading::Library::new(&path) } {
                        Ok(library) => std::mem::forget(library),
                        Err(error) => {
                            failure = format!("{} does not load: {error}", path.display())
                        }
                    }
                }
                if is_present() {
                    return Ok(());
                }
            }
        }
        let wheels = if driver >= 13 {
            "nvidia-cuda-nvrtc nvidia-cublas"
        } else {
            "nvidia-cuda-nvrtc-cu12 nvidia-cublas-cu12"
        };
        Err(format!(
            "NVIDIA's {} library was not found ({failure}). Install it with `pip install {wheels}`, or set CUDA_HOME to a CUDA toolkit",
            self.title
        ))
    }
}

/// The entries of a folder whose names start with `prefix`.
fn entries(folder: &Path, prefix: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let all = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> = all
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found.into_iter()
}

/// Where the libraries may be, from the place that the user chose most plainly.
pub(super) fn folders() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os);
    let search_path = env::var_os("PATH").unwrap_or_default();
    let pythons = env::split_paths(&search_path).filter(|folder| folder.join("python3").exists());
    let prefixes = (named.map(PathBuf::from))
        .chain(pythons.filter_map(|folder| Some(folder.parent()?.to_owned())))
        .chain(env::home_dir().map(|home| home.join(".local")))
        .chain(["/usr/local/cuda", "/opt/cuda", "/usr/local"].map(PathBuf::from));
    let mut folders = Vec::new();
    // A relative one would load code from wherever the program happens to run.
    for prefix in prefixes.filter(|prefix| prefix.is_absolute()) {
        let packages = entries(&prefix.join("lib"), "python3")
            .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
        let wheels = packages
            .flat_map(|packages| entries(&packages.join("nvidia"), ""))
            .map(|wheel| wheel.join("lib"));
        folders.extend([prefix.join("lib64"), prefix.join("lib")].into_iter().chain(wheels));
    }
    folders
}
