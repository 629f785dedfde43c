//! Sets what the shared library tells the dynamic linker.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // It is never unloaded, since a writer thread may still be on its way out.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libiolog.so.1,-z,nodelete");
    }
}
