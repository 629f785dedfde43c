//! What a log survives: kills, power cuts, full disks and hostile input.

mod full_disks;
mod hostile;
mod killed;
mod power_cut;
