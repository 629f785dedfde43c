//! The NBD server, as clients on raw sockets see it.
#![cfg(target_os = "linux")]

mod client;
mod commands;
mod concurrency;
mod fixture;
mod lifecycle;
mod misbehaviour;
mod options;
