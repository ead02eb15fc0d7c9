//! Files such as `/proc/meminfo`, with a name and a value on each line.

/// The first value of that name.
pub fn value(file: &str, name: &str, separator: char) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let (_, value) = pairs.find(|(key, _)| key.trim() == name)?;
    Some(value.trim().trim_matches('"').into())
}

/// Of a line such as `VmHWM:  1234 kB`.
pub fn bytes(file: &str, name: &str) -> Option<u64> {
    let kib: u64 = value(file, name, ':')?.strip_suffix(" kB")?.parse().ok()?;
    Some(1024 * kib)
}
