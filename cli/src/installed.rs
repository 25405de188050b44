//! Where this program's libraries are: beside it as Cargo builds it, or where `make install` puts them.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

pub const DPDK_LIBRARY: &str = "libperfmon_dpdk.so";
pub const VPP_PLUGIN: &str = "perfmon_rs_plugin.so";
/// The name of either's copy in a process that was attached begins so.
pub const COPY: &str = "perfmon-library-";
const FROM_THE_PROGRAM: &str = "../libexec/perfmon";

fn own_folder() -> Result<PathBuf> {
    ensure!(
        cfg!(any(target_arch = "x86_64", target_arch = "aarch64")),
        "that works only on x86-64 and arm64; here, link perfmon in"
    );
    let program = env::current_exe().context("cannot find this program's own file")?;
    Ok(program.parent().unwrap_or(&program).into())
}

pub fn dpdk_library() -> Result<PathBuf> {
    let folder = own_folder()?;
    let places = [
        folder.join(DPDK_LIBRARY),
        folder.join(FROM_THE_PROGRAM).join(DPDK_LIBRARY),
    ];
    places
        .iter()
        .find_map(|place| place.canonicalize().ok())
        .with_context(|| {
            format!(
                "{DPDK_LIBRARY} is not installed. In perfmon's source, `make install` installs it; \
             or run `cargo build --release`, and copy it from target/release to {folder:?}"
            )
        })
}

/// Each is for one version of VPP.
pub fn vpp_plugins() -> Result<Vec<PathBuf>> {
    let folder = own_folder()?;
    let versions = fs::read_dir(folder.join(FROM_THE_PROGRAM).join("vpp"))
        .into_iter()
        .flatten()
        .flatten();
    let folders = versions
        .map(|version| version.path())
        .chain([folder.join("../vpp")]);
    Ok(folders
        .filter_map(|folder| folder.join(VPP_PLUGIN).canonicalize().ok())
        .collect())
}
