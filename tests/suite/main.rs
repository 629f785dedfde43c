//! The end-to-end tests, in one program so that they are linked once.

mod support;

mod allocation;
mod analysis_lint;
mod analysis_map;
mod analysis_programs;
mod analysis_report;
mod analysis_stats;
mod command_line;
mod convert;
mod crash_commands;
mod crash_model;
mod crash_options;
mod crash_programs;
mod crash_redb;
mod damage;
mod dependencies;
mod disk_sizes;
mod disks;
mod doubts;
mod failed_flushes;
mod faulty;
mod format;
mod formats_properties;
mod formats_quiet;
mod formats_rules;
mod formats_samples;
mod full_disks;
mod fuzzing;
mod generate;
mod hostile;
mod killed;
mod logger_faults;
mod logger_modes;
mod power_cut;
mod reader;
mod record_commands;
mod record_flight;
mod record_programs;
mod record_users;
mod replay_engines;
mod replay_order;
mod replay_pace;
mod replay_refusals;
mod replay_semantics;
mod replay_targets;
mod samples;
mod shrink;
#[cfg(target_os = "linux")]
mod target_faults;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod trace_calls;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod trace_control;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod trace_programs;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod trace_rare;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod trace_stacks;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod trace_support;
mod verify;
