//! The text logs of fio's `write_iolog` and `read_iolog`, versions 2 and 3.

mod clock;
mod export;
mod import;
mod line;

pub use clock::FioWait;
pub(crate) use export::Exporter;
pub(crate) use import::Importer;
pub(crate) use line::{Version, version_of};

/// Whether these are lines of `write_bw_log`, `write_iops_log` or `write_lat_log`: a time in
/// milliseconds, a value, a direction, and up to four more numbers.
pub(crate) fn is_measurements(lines: &[String]) -> bool {
    let row = |line: &String| {
        let cells = line
            .split([',', ';', '\t', '|'])
            .map(|cell| cell.trim().trim_matches('"').trim_start_matches("0x"));
        let cells: Vec<u64> = cells.map(|cell| cell.parse().ok()).collect::<Option<_>>()?;
        ((4..=7).contains(&cells.len()) && cells[2] <= 2).then_some(cells)
    };
    let rows: Vec<_> = lines.iter().map_while(row).collect();
    // A Tencent trace has Unix seconds first, and third a size, which is never 0.
    let is_unlike_tencent =
        |cells: &Vec<u64>| cells[2] == 0 || cells[0].checked_ilog10() != Some(9);
    // The last line may be cut short.
    rows.len() + 1 >= lines.len() && rows.iter().any(is_unlike_tencent)
}
