//! How much memory the host has, and how the default budgets that draw on it are sized so that together they fit.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Host {
    /// All the memory that the operating system manages.
    pub physical_bytes: u64,
    /// The most that this process may use: that, or the tightest limit on its cgroup and the cgroups above it.
    pub limit_bytes: u64,
    /// What new allocations can get without swapping.
    pub available_bytes: u64,
    /// The part of that which holds cached files until something else needs it.
    pub cache_bytes: u64,
}

/// Where a device's memory comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    /// Memory of its own, which the operating system does not manage.
    Own,
    /// The host's memory, as on the CPU and on integrated GPUs.
    Host,
    /// Memory of its own that Linux also counts as a NUMA node of the host, and caches files in, as on GH200.
    NumaNode(u32),
}

/// A device's memory as its driver reports it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DeviceMemory {
    pub backing: Backing,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// The ceilings that [`Host::divide`] sets.
#[derive(Debug, PartialEq, Eq)]
pub struct Shares {
    /// For each device that draws on the host's memory.
    pub device_bytes: u64,
    /// For the rows that cards spill to the host.
    pub spill_bytes: u64,
}

impl Host {
    pub fn read() -> Self {
        let mut system = System::new().expect("sysinfo supports every system that has a back end");
        let pid = sysinfo::Pid::from_u32(std::process::id());
        system.refresh_memory();
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            false,
            ProcessRefreshKind::nothing(),
        );
        // The second is a container's limit, which holds even where the process's own cgroup has no memory controller.
        let cgroups =
            [system.process(pid).and_then(|process| process.cgroup_limits()), system.cgroup_limits()];
        let (physical_bytes, available_bytes) = (system.total_memory(), system.available_memory());
        Self {
            physical_bytes,
            limit_bytes: cgroups
                .iter()
                .flatten()
                .fold(physical_bytes, |least, it| least.min(it.total_memory)),
            available_bytes,
            cache_bytes: available_bytes.saturating_sub(system.free_memory()),
        }
    }

    /// The most that the devices which draw on the host's memory take by default, together.
    pub fn devices_bytes(&self) -> u64 {
        self.limit_bytes / 4 * 3
    }

    /// Corrects a driver's figures. Where the operating system manages the memory, drivers count cached files as used.
    pub fn correct(&self, reported: DeviceMemory) -> DeviceMemory {
        let with = |cache_bytes: u64| (reported.free_bytes + cache_bytes).min(reported.total_bytes);
        match reported.backing {
            Backing::Own => reported,
            // An integrated GPU with more memory than the host has had it set aside by the firmware.
            Backing::Host if reported.total_bytes > self.physical_bytes + self.physical_bytes / 64 => {
                DeviceMemory { backing: Backing::Own, ..reported }
            }
            Backing::Host => {
                DeviceMemory { free_bytes: with(self.cache_bytes).min(self.available_bytes), ..reported }
            }
            Backing::NumaNode(node) => {
                let meminfo = std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/meminfo"));
                DeviceMemory { free_bytes: with(node_cache_bytes(&meminfo.unwrap_or_default())), ..reported }
            }
        }
    }

    /// The default budget of a GPU that is the only device, from its [corrected](Self::correct) figures.
    pub fn default_budget_bytes(&self, memory: DeviceMemory) -> u64 {
        let ceiling = if memory.backing == Backing::Host { self.devices_bytes() } else { u64::MAX };
        (memory.free_bytes / 10 * 9).min(ceiling)
    }

    /// Divides the host's memory between the devices that draw on it and the rows that cards spill, leaving an eighth
    /// for everything else. Each device comes with its backing, its total memory and its budget so far. `spill_bytes`
    /// is the budget that the user set for spilled rows, and `fixes_devices` says whether they set the devices' too.
    pub fn divide(
        &self,
        devices: &[(Backing, u64, u64)],
        fixes_devices: bool,
        spill_bytes: Option<u64>,
    ) -> Shares {
        let on_nodes = devices.iter().filter(|device| matches!(device.0, Backing::NumaNode(_)));
        let own_bytes = self.physical_bytes.saturating_sub(on_nodes.map(|device| device.1).sum());
        let host = Self { limit_bytes: self.limit_bytes.min(own_bytes), ..*self };
        let eighth = host.limit_bytes / 8;

        let budgets = devices.iter().filter(|device| device.0 == Backing::Host).map(|device| device.2);
        let beside_spill = (7 * eighth).saturating_sub(spill_bytes.unwrap_or(0));
        let together = beside_spill.min(host.devices_bytes()).max(eighth);
        let device_bytes =
            if fixes_devices { u64::MAX } else { together / budgets.clone().count().max(1) as u64 };
        let left = budgets.fold(7 * eighth, |left, budget| left.saturating_sub(budget.min(device_bytes)));
        Shares { device_bytes, spill_bytes: spill_bytes.unwrap_or(left.min(4 * eighth)) }
    }
}

/// The cached files in a NUMA node's `meminfo`, whose lines read `Node 1 Active(file):  1024 kB`.
fn node_cache_bytes(meminfo: &str) -> u64 {
    let kibibytes = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, "Active(file):" | "Inactive(file):", count, "kB"] => count.parse::<u64>().ok(),
        _ => None,
    };
    meminfo.lines().filter_map(kibibytes).sum::<u64>() << 10
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sizes here are in arbitrary units.
    const HOST: Host =
        Host { physical_bytes: 1280, limit_bytes: 1280, available_bytes: 1200, cache_bytes: 1100 };

    fn budget(host: Host, backing: Backing, total_bytes: u64, free_bytes: u64) -> u64 {
        host.default_budget_bytes(host.correct(DeviceMemory { backing, total_bytes, free_bytes }))
    }

    #[test]
    fn cached_files_count_as_free_only_where_the_gpu_uses_the_hosts_memory() {
        assert_eq!(budget(HOST, Backing::Own, 800, 100), 90);
        assert_eq!(budget(HOST, Backing::Host, 1280, 100), 960);
        assert_eq!(budget(HOST, Backing::Host, 400, 100), 360);
        assert_eq!(
            budget(Host { available_bytes: 200, cache_bytes: 0, ..HOST }, Backing::Host, 1280, 1280),
            180
        );
        assert_eq!(budget(Host { limit_bytes: 160, ..HOST }, Backing::Host, 1280, 100), 120);
        assert_eq!(budget(HOST, Backing::Host, 3000, 3000), 2700, "the firmware set this memory aside");
        let node = "Node 1 MemFree: 7 kB\nNode 1 Active(anon): 5 kB\nNode 1 Active(file): 1 kB\nNode 1 Inactive(file):  2 kB";
        assert_eq!(node_cache_bytes(node), 3072);
    }

    #[test]
    fn the_budgets_that_draw_on_the_host_fit_it_together() {
        let shares = |device_bytes, spill_bytes| Shares { device_bytes, spill_bytes };
        let (card, shared) = ((Backing::Own, 800, 720), (Backing::Host, 1280, 960));
        assert_eq!(HOST.divide(&[card], false, None).spill_bytes, 640);
        assert_eq!(HOST.divide(&[shared], false, None), shares(960, 160));
        assert_eq!(HOST.divide(&[card, shared, shared], false, None), shares(480, 160));
        assert_eq!(HOST.divide(&[(Backing::Host, 320, 288); 4], false, None), shares(240, 160));
        assert_eq!(HOST.divide(&[shared], false, Some(640)), shares(480, 640));
        assert_eq!(HOST.divide(&[(Backing::Host, 1280, 1100)], true, None), shares(u64::MAX, 20));
        assert_eq!(HOST.divide(&[(Backing::NumaNode(1), 480, 432), shared], false, None), shares(600, 100));
    }
}
