//! The end-to-end tests, in one program so that they are linked once.

mod support;

mod allocation;
mod convert;
mod crash_commands;
mod crash_model;
mod crash_programs;
mod crash_redb;
mod damage;
mod disks;
mod faulty;
mod format;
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
