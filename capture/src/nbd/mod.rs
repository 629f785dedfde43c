//! A Network Block Device server.
//!
//! The thread in [`NbdServer::serve`] accepts clients and cuts off those that stall. So the code
//! that handles their bytes needs no timeouts, and takes any `Read` and `Write`.

mod client;
mod command;
mod connection;
mod handshake;
mod listener;
mod memory;
mod pace;
mod replies;
mod server;
mod service;
mod socket;
mod supervisor;
mod transmission;
mod turns;

pub(crate) use listener::Listener;
pub use server::{NbdHandle, NbdServer};
pub(crate) use service::Export;

use crate::sync::{lock, wait};
