//! Names the shared library's ABI version.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libwiresum.so.1");
}
