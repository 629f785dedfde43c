//! `stats`, `lint`, `blame`, `map` and `report`.

mod lint;
mod map;
mod programs;
mod report;
mod stats;
