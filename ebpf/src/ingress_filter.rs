//! The maps of `bpf/ingress_filter.h`, which say what a switch's program takes for its own.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, PoisonError};

use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, HashMap, MapData, MapError};
use wiresum_protocol::wire::vlan::{Subnet, Vlan};

use crate::maps::{FilterSettings, VlanKey};
use crate::object::Object;
use crate::{Error, MAX_ADDRESSES};

const BY_TAG: u32 = 0;
const BY_SOURCE: u32 = 1;
const BY_DESTINATION: u32 = 2;
/// Of a [`VlanKey`], before its value.
const FIXED_BITS: u32 = 64;

/// It can change them while the program runs. Clones are of the same maps.
#[derive(Clone)]
pub struct IngressFilter(Arc<Mutex<Maps>>);

struct Maps {
    port: u16,
    settings: Array<MapData, FilterSettings>,
    addresses: HashMap<MapData, [u8; 4], u8>,
    vlans: LpmTrie<MapData, VlanKey, u16>,
    known_addresses: BTreeMap<[u8; 4], u8>,
    known_vlans: BTreeMap<VlanMatch, u16>,
}

/// An interface, what is matched, its value, and how many bits of that count.
type VlanMatch = (u32, u32, [u8; 4], u8);

impl IngressFilter {
    /// For an object whose programs are loaded.
    pub(crate) fn new(
        object: &mut Object,
        addresses: &[Ipv4Addr],
        port: u16,
    ) -> Result<IngressFilter, Error> {
        let filter = IngressFilter(Arc::new(Mutex::new(Maps {
            port,
            settings: object.take_map("filter")?,
            addresses: object.take_map("addresses")?,
            vlans: object.take_map("vlans")?,
            known_addresses: BTreeMap::new(),
            known_vlans: BTreeMap::new(),
        })));
        filter.update(addresses, &[])?;
        Ok(filter)
    }

    /// `subnets` has those of each interface with VLANs, by its index. What stays the same is
    /// served throughout.
    pub fn update(
        &self,
        addresses: &[Ipv4Addr],
        subnets: &[(u32, &[Subnet])],
    ) -> Result<(), Error> {
        let tagged: usize = subnets.iter().map(|(_, subnets)| subnets.len()).sum();
        let count = addresses.len().max(tagged);
        if count > MAX_ADDRESSES {
            return Err(Error::TooManyAddresses(count));
        }
        let mut maps = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(maps.update(addresses, vlan_matches(subnets))?)
    }
}

impl Maps {
    fn update(
        &mut self,
        addresses: &[Ipv4Addr],
        vlan_matches: BTreeMap<VlanMatch, u16>,
    ) -> Result<(), MapError> {
        let settings = FilterSettings {
            first_address: addresses.first().map_or([0; 4], Ipv4Addr::octets),
            port: self.port.to_be_bytes(),
            has_vlans: u16::from(!vlan_matches.is_empty()),
        };
        let wanted = addresses.iter().map(|own| (own.octets(), 0)).collect();
        let write_address = |own, entry| match entry {
            Some(value) => self.addresses.insert(own, value, 0),
            None => self.addresses.remove(&own),
        };
        mirror(&mut self.known_addresses, wanted, write_address)?;
        let write_vlan = |(interface, kind, value, bits): VlanMatch, entry| {
            let key = VlanKey {
                interface,
                kind,
                value,
            };
            let key = Key::new(FIXED_BITS + u32::from(bits), key);
            match entry {
                Some(vlan) => self.vlans.insert(&key, vlan, 0),
                None => self.vlans.remove(&key),
            }
        };
        mirror(&mut self.known_vlans, vlan_matches, write_vlan)?;
        self.settings.set(0, settings, 0)
    }
}

/// Of two subnets that are alike the later counts, as in the Rust twin.
fn vlan_matches(interfaces: &[(u32, &[Subnet])]) -> BTreeMap<VlanMatch, u16> {
    let mut vlan_matches = BTreeMap::new();
    for &(interface, subnets) in interfaces {
        for &Subnet {
            address,
            prefix_len,
            vlan,
        } in subnets
        {
            let host_bits = u32::MAX.checked_shr(prefix_len.into()).unwrap_or(0);
            let network = (address.to_bits() & !host_bits).to_be_bytes();
            vlan_matches.insert((interface, BY_SOURCE, network, prefix_len), vlan.0);
            vlan_matches.insert((interface, BY_DESTINATION, address.octets(), 32), vlan.0);
            if vlan != Vlan::NONE {
                let tag = u32::from(vlan.0).to_ne_bytes();
                vlan_matches.insert((interface, BY_TAG, tag, 32), vlan.0);
            }
        }
    }
    vlan_matches
}

/// Makes a map that holds `known` hold `wanted`, by having `write` set or remove what differs.
fn mirror<K: Copy + Ord, V: Copy + PartialEq>(
    known: &mut BTreeMap<K, V>,
    wanted: BTreeMap<K, V>,
    mut write: impl FnMut(K, Option<V>) -> Result<(), MapError>,
) -> Result<(), MapError> {
    let gone = known.keys().filter(|key| !wanted.contains_key(key));
    for key in Vec::from_iter(gone.copied()) {
        write(key, None)?;
        known.remove(&key);
    }
    for (key, value) in wanted {
        if known.get(&key) != Some(&value) {
            write(key, Some(value))?;
            known.insert(key, value);
        }
    }
    Ok(())
}
