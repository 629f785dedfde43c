//! What the manual's examples take from a reader's own crate, and from libFuzzer, which needs C++.

pub(crate) mod my_backend {
    use std::io::Result;

    use iolog::{Disk, Extent, Flags, MemDisk};

    /// A backend with a bug for the fuzzer to find: a write's offset is cut to 32 bits.
    pub(crate) struct MyDisk(MemDisk);

    impl MyDisk {
        pub(crate) fn new(size_bytes: u64) -> Self {
            Self(MemDisk::new(size_bytes))
        }
    }

    impl Disk for MyDisk {
        fn size_bytes(&self) -> u64 {
            self.0.size_bytes()
        }

        fn read_at(&self, offset_bytes: u64, buffer: &mut [u8], flags: Flags) -> Result<()> {
            self.0.read_at(offset_bytes, buffer, flags)
        }

        fn write_at(&self, offset_bytes: u64, data: &[u8], flags: Flags) -> Result<()> {
            self.0.write_at((offset_bytes as u32).into(), data, flags)
        }

        fn flush(&self, flags: Flags) -> Result<()> {
            self.0.flush(flags)
        }

        fn discard(&self, ranges: &[Extent], flags: Flags) -> Result<()> {
            self.0.discard(ranges, flags)
        }

        fn write_zeroes(&self, extent: Extent, may_unmap: bool, flags: Flags) -> Result<()> {
            self.0.write_zeroes(extent, may_unmap, flags)
        }

        fn resize(&self, size_bytes: u64, flags: Flags) -> Result<()> {
            self.0.resize(size_bytes, flags)
        }
    }
}

pub(crate) mod libfuzzer_sys {
    use iolog_replay::fuzz::Workload;
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{Rng, SeedableRng};

    macro_rules! fuzz_target {
        ($target:expr) => {
            fn main() -> std::io::Result<()> {
                libfuzzer_sys::fuzz($target)
            }
        };
    }
    pub(crate) use fuzz_target;

    /// Tries random bytes. Like the real one, it saves the first that panic and exits with 1.
    pub(crate) fn fuzz(target: fn(Workload)) -> std::io::Result<()> {
        let (mut rng, mut bytes) = (Xoshiro256PlusPlus::seed_from_u64(0), [0; 24]);
        for _ in 0..10_000 {
            rng.fill_bytes(&mut bytes);
            if std::panic::catch_unwind(|| target(Workload::from_bytes(&bytes))).is_err() {
                std::fs::create_dir_all("fuzz/artifacts/disk")?;
                std::fs::write("fuzz/artifacts/disk/crash-0", bytes)?;
                std::process::exit(1);
            }
        }
        Ok(())
    }
}
