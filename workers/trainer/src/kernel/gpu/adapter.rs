//! Finds the machine's GPUs, and chooses one for a rank.

use wgpu::{Adapter, AdapterInfo, Backends, DeviceType, InstanceDescriptor, InstanceFlags};

use crate::Error;

const VARIABLE: &str = "WIRESUM_GPU";

/// The adapter for the rank that is number `gpu_rank` among those on this host that use a GPU.
pub(super) fn find(gpu_rank: usize) -> Result<Adapter, Error> {
    let instance = wgpu::Instance::new(InstanceDescriptor {
        backends: Backends::VULKAN,
        flags: InstanceFlags::empty(),
        ..InstanceDescriptor::new_without_display_handle()
    });
    let mut adapters = pollster::block_on(instance.enumerate_adapters(Backends::VULKAN));
    // Vulkan's own order may differ from one process to the next.
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        (tier(info.device_type), info.device_pci_bus_id)
    });
    let kinds: Vec<_> = adapters
        .iter()
        .map(Adapter::get_info)
        .map(|info| (info.name, info.device_type))
        .collect();
    let wish = std::env::var_os(VARIABLE).unwrap_or_default();
    Ok(adapters.swap_remove(choose(&kinds, &wish.to_string_lossy(), gpu_rank)?))
}

/// What a user should know about an adapter.
pub(super) fn caveat(info: &AdapterInfo) -> Option<String> {
    (info.device_type == DeviceType::Cpu).then(|| {
        format!(
            "the GPU {:?} is software that runs on the CPU, so --device cpu is much faster",
            info.name
        )
    })
}

/// Lower is better.
fn tier(kind: DeviceType) -> u8 {
    match kind {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    }
}

/// Seats take turns over the best adapters that suit the wish: a number, or part of a name.
fn choose(adapters: &[(String, DeviceType)], wish: &str, gpu_rank: usize) -> Result<usize, Error> {
    if adapters.is_empty() {
        return Err(Error::Gpu(
            "Vulkan finds no GPU; install libvulkan1 and the GPU's Vulkan driver \
             (mesa-vulkan-drivers, or NVIDIA's), or give --device cpu"
                .into(),
        ));
    }
    let suits = |&number: &usize| match wish.parse::<usize>() {
        Ok(wished) => number == wished,
        Err(_) => (adapters[number].0.to_lowercase()).contains(&wish.to_lowercase()),
    };
    let mut suitable: Vec<_> = (0..adapters.len()).filter(suits).collect();
    let Some(best) = suitable.iter().map(|&at| tier(adapters[at].1)).min() else {
        let known = adapters.iter().enumerate();
        let known: Vec<_> = known
            .map(|(number, (name, _))| format!("{number} is {name:?}"))
            .collect();
        return Err(Error::Invalid(format!(
            "{VARIABLE} is {wish:?}, which is no GPU here; give a number or part of a name: {}",
            known.join(", ")
        )));
    };
    suitable.retain(|&at| tier(adapters[at].1) == best);
    Ok(suitable[gpu_rank % suitable.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seats(wish: &str) -> Result<Vec<usize>, Error> {
        let adapters = [
            ("Radeon 7900", DeviceType::DiscreteGpu),
            ("GeForce 4090", DeviceType::DiscreteGpu),
            ("Radeon Vega", DeviceType::IntegratedGpu),
            ("llvmpipe", DeviceType::Cpu),
        ]
        .map(|(name, kind)| (name.to_owned(), kind));
        (0..3)
            .map(|gpu_rank| choose(&adapters, wish, gpu_rank))
            .collect()
    }

    #[test]
    fn ranks_take_turns_over_the_best_gpus() {
        assert_eq!(seats("").unwrap(), [0, 1, 0]);
    }

    #[test]
    fn a_number_or_a_name_picks_a_gpu() {
        assert_eq!(seats("2").unwrap(), [2, 2, 2]);
        assert_eq!(seats("LLVM").unwrap(), [3, 3, 3]);
        assert_eq!(seats("radeon").unwrap(), [0, 0, 0]);
        let message = seats("4").unwrap_err().to_string();
        assert!(message.contains("1 is \"GeForce 4090\""), "{message}");
    }
}
