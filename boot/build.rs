//! Boot runs from the middle of what will be the firmware's heap.

fn main() {
    println!("cargo::rustc-link-arg-bins=--defsym=__boot_base=0x02000000");
    println!("cargo::rerun-if-changed=build.rs");
}
