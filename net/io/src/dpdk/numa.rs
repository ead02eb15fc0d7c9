//! Keeping a port's threads on its NIC's NUMA node.

use crate::nic::Cpus;
use crate::sysfs::value;

#[derive(Clone, Debug)]
pub struct NumaNode {
    pub number: i32,
    cpus: Cpus,
}

impl NumaNode {
    /// `None` for -1, which is a device's node where the machine has only one.
    pub fn read(number: i32) -> Option<NumaNode> {
        let cpus: Cpus = value(format!("/sys/devices/system/node/node{number}/cpulist"))?;
        (!cpus.is_empty()).then_some(NumaNode { number, cpus })
    }

    pub fn of_interface(name: &str) -> Option<NumaNode> {
        NumaNode::read(value(format!("/sys/class/net/{name}/device/numa_node"))?)
    }

    fn has(&self, cpu: usize) -> bool {
        self.cpus.contains(cpu as u32)
    }

    /// What to say if some of `cpus`, which poll a port on this node, are on another.
    pub fn warning(&self, cpus: &[usize]) -> Option<String> {
        let far = cpus.iter().filter(|&&cpu| !self.has(cpu));
        let far: Vec<_> = far.map(usize::to_string).collect();
        let (list, NumaNode { number, cpus }) = (far.join(","), self);
        (!far.is_empty()).then(|| {
            format!(
                "it is on NUMA node {number}, and is polled from another (CPU {list}); \
                 choose from {cpus}, with -l in --eal-args or with taskset"
            )
        })
    }
}

/// Puts first the CPUs that are near the most ports, as only the first may get a queue.
pub fn nearest_first(cpus: &mut [usize], nodes: &[&NumaNode]) {
    cpus.sort_by_key(|&cpu| nodes.iter().filter(|node| !node.has(cpu)).count());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_cpus_are_used_first_and_far_ones_are_named() {
        let node = NumaNode {
            number: 1,
            cpus: "4-5,12".parse().unwrap(),
        };
        let mut cpus = [0, 1, 4, 5, 6, 12];
        nearest_first(&mut cpus, &[&node]);
        assert_eq!(cpus, [4, 5, 12, 0, 1, 6]);
        assert_eq!(node.warning(&cpus[..3]), None);
        let warning = node.warning(&cpus[..5]).unwrap();
        assert!(
            warning.contains("(CPU 0,1); choose from 4-5,12"),
            "{warning}"
        );
    }
}
