//! What a history means, on which every command must agree.

mod devices;
mod disk_sizes;
mod doubts;
mod failed_flushes;
mod model;
mod views;
