//! Secrets and nonces.

/// Bytes from the kernel's cryptographic generator.
pub fn random_bytes<const N: usize>() -> std::io::Result<[u8; N]> {
    const { assert!(N <= 256, "longer reads can come back short") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })?;
    Ok(bytes)
}
