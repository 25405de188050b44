//! Which of Intel's I/O stacks each Ethernet device hangs from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{number, read};

const ETHERNET_CLASS: u64 = 0x0200;

/// A line for each Ethernet PCI device: its stack's row, such as `IIO0/2`, its address, its
/// vendor and device ids and its driver. The stack is `-` where the kernel does not name it.
pub fn nic_stacks() -> Vec<String> {
    nic_stacks_under(Path::new("/sys"))
}

fn nic_stacks_under(sysfs: &Path) -> Vec<String> {
    let stacks = stacks_by_root_bus(sysfs);
    let line = |(address, device): (String, PathBuf)| {
        let id = |file: &str| number(&read(device.join(file))?);
        if id("class")? >> 8 != ETHERNET_CLASS {
            return None;
        }
        // The link leads through the root bus, as in `../../../devices/pci0000:16/0000:16:02.0`.
        let place = std::fs::read_link(&device).ok()?;
        let root = (place.iter()).find_map(|part| part.to_str()?.strip_prefix("pci"));
        let stack = root.and_then(|root| stacks.get(root));
        let driver = std::fs::read_link(device.join("driver")).unwrap_or_default();
        Some(format!(
            "{:<8} {address} {:04x}:{:04x} {}",
            stack.map_or("-", String::as_str),
            id("vendor")?,
            id("device")?,
            driver.file_name().unwrap_or("-".as_ref()).display()
        ))
    };
    let devices = entries(&sysfs.join("bus/pci/devices"));
    devices.into_iter().filter_map(line).collect()
}

/// The file `uncore_iio_2/die1` holds the root bus of stack 2 on socket 1, such as `0000:97`.
fn stacks_by_root_bus(sysfs: &Path) -> BTreeMap<String, String> {
    let numbered = |folder: &Path, prefix: &'static str| {
        entries(folder).into_iter().filter_map(move |(name, path)| {
            Some((name.strip_prefix(prefix)?.parse::<u32>().ok()?, path))
        })
    };
    let mut stacks = BTreeMap::new();
    for (stack, pmu) in numbered(&sysfs.join("bus/event_source/devices"), "uncore_iio_") {
        for (die, file) in numbered(&pmu, "die") {
            stacks.extend(read(file).map(|bus| (bus, format!("IIO{die}/{stack}"))));
        }
    }
    stacks
}

fn entries(folder: &Path) -> BTreeMap<String, PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    (entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn names_the_stack_of_each_ethernet_device() {
        let sysfs = tempfile::tempdir().unwrap();
        let at = |path: &str| sysfs.path().join(path);
        let write = |path: &str, text: &str| {
            fs::create_dir_all(at(path).parent().unwrap()).unwrap();
            fs::write(at(path), format!("{text}\n")).unwrap();
        };
        assert!(nic_stacks_under(sysfs.path()).is_empty());

        write("bus/event_source/devices/uncore_iio_2/die0", "0000:16");
        write("bus/event_source/devices/uncore_iio_2/die1", "0000:97");
        fs::create_dir_all(at("bus/pci/devices")).unwrap();
        for (root, address, class) in [
            ("0000:97", "0000:98:00.1", "0x020000"),
            ("0000:16", "0000:17:00.0", "0x010802"),
            ("0000:00", "0000:01:00.0", "0x020000"),
        ] {
            let folder = format!("devices/pci{root}/{root}:02.0/{address}");
            write(&format!("{folder}/class"), class);
            write(&format!("{folder}/vendor"), "0x8086");
            write(&format!("{folder}/device"), "0x1592");
            let link = at(&format!("bus/pci/devices/{address}"));
            symlink(format!("../../../{folder}"), link).unwrap();
        }
        let driver = at("bus/pci/devices/0000:98:00.1/driver");
        symlink("../../../../bus/pci/drivers/vfio-pci", driver).unwrap();
        assert_eq!(
            nic_stacks_under(sysfs.path()),
            [
                "-        0000:01:00.0 8086:1592 -",
                "IIO1/2   0000:98:00.1 8086:1592 vfio-pci"
            ]
        );
    }
}
