//! The end-to-end tests, in one program so that they are linked once.

mod support;

mod allocation;
mod analysis_lint;
mod analysis_map;
mod analysis_programs;
mod analysis_report;
mod analysis_stats;
mod convert;
mod damage;
mod disks;
mod faulty;
mod format;
mod formats_properties;
mod formats_quiet;
mod formats_rules;
mod formats_samples;
mod fuzzing;
mod generate;
mod logger_faults;
mod logger_modes;
mod reader;
mod record_commands;
mod record_flight;
mod record_programs;
mod replay_engines;
mod replay_order;
mod replay_pace;
mod replay_refusals;
mod replay_semantics;
mod replay_targets;
mod samples;
mod shrink;
mod verify;
