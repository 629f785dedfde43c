//! How `iolog record` grows with ten times the writes, under fio's nbd engine, all on tmpfs.

use iolog_tests::figures::is_benchmark;
use iolog_tests::growth::{Cost, report_growth};
use iolog_tests::outside::has;
use iolog_tests::workloads::{
    DISK_BYTES, LARGE_WRITES, RECORD, SMALL_WRITES, with_disk, write_over_nbd,
};

fn main() {
    if !is_benchmark() || !has(&["fio", "timeout"]) {
        return;
    }
    let scratch = with_disk("/dev/shm", env!("CARGO_BIN_EXE_iolog-under-test"));
    for (name, work) in
        [("4 KiB random writes", SMALL_WRITES), ("1 MiB sequential writes", LARGE_WRITES)]
    {
        let costs = [1, 10].map(|loops| {
            let (writes, peak_mib) =
                write_over_nbd(&scratch, RECORD, &format!("{work} --loops={loops}"));
            assert_eq!(writes["io_bytes"], loops * DISK_BYTES);
            Cost { seconds: writes["runtime"].as_f64().unwrap() / 1e3, peak_mib }
        });
        report_growth(name, costs, 1.5);
    }
}
