//! A Network Block Device server.
//!
//! The thread in [`NbdServer::serve`] accepts clients and cuts off those that stall. So the code
//! that handles their bytes needs no timeouts, and takes any `Read` and `Write`.

mod client;
mod command;
mod handshake;
mod listener;
mod memory;
mod pace;
mod ranges;
mod replies;
mod server;
mod service;
mod socket;
mod supervisor;
mod transmission;
mod turns;

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

pub use server::{NbdHandle, NbdServer};

/// No lock is held around the disk or a callback, so a panic there leaves nothing half done.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
    condvar.wait(guard).unwrap_or_else(PoisonError::into_inner)
}
