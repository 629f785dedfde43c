//! Lends buffers for large requests, from a bounded stock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard};

use super::{lock, wait};

/// Lent and spare buffers together.
const MAX_BYTES: usize = 256 << 20;
/// Two of the largest requests, so that one can travel while the other is in the disk.
const MAX_BYTES_A_CLIENT: usize = 64 << 20;

#[derive(Default)]
pub(super) struct Memory {
    stock: Mutex<Stock>,
    changed: Condvar,
}

#[derive(Default)]
struct Stock {
    /// Oldest first. A new buffer would cost a page fault for every 4 KiB.
    spares: Vec<Vec<u8>>,
    spare_bytes: usize,
    lent_bytes: usize,
    /// Borrowers are served in order, or small loans could keep a large one waiting for ever.
    next_ticket: u64,
    now_serving: u64,
    sleepers: usize,
}

/// What one client has borrowed. It changes only under the stock's lock.
#[derive(Default)]
pub(super) struct Account(AtomicUsize);

impl Account {
    pub(super) fn held_bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

pub(super) struct Loan<'a> {
    memory: &'a Memory,
    account: &'a Account,
    buffer: Vec<u8>,
}

impl Memory {
    /// Waits for a buffer of at least this length. A client asks for one at a time.
    pub(super) fn borrow<'a>(&'a self, account: &'a Account, length_bytes: usize) -> Loan<'a> {
        // With few sizes, a spare usually fits.
        let size_bytes = length_bytes.next_power_of_two();
        let mut stock = lock(&self.stock);
        while account.held_bytes() + size_bytes > MAX_BYTES_A_CLIENT {
            stock = self.sleep(stock);
        }
        let ticket = stock.next_ticket;
        stock.next_ticket += 1;
        while stock.now_serving != ticket || stock.lent_bytes + size_bytes > MAX_BYTES {
            stock = self.sleep(stock);
        }
        stock.now_serving += 1;
        account.0.fetch_add(size_bytes, Relaxed);
        let buffer = stock.lend(size_bytes);
        self.announce(&stock);
        Loan { memory: self, account, buffer }
    }

    /// Whether a client is waiting for what others hold.
    pub(super) fn is_wanted(&self) -> bool {
        let stock = lock(&self.stock);
        stock.now_serving != stock.next_ticket
    }

    fn sleep<'a>(&self, mut stock: MutexGuard<'a, Stock>) -> MutexGuard<'a, Stock> {
        stock.sleepers += 1;
        stock = wait(&self.changed, stock);
        stock.sleepers -= 1;
        stock
    }

    fn announce(&self, stock: &Stock) {
        // It is a system call even when nobody listens.
        if stock.sleepers > 0 {
            self.changed.notify_all();
        }
    }
}

impl Stock {
    fn lend(&mut self, size_bytes: usize) -> Vec<u8> {
        self.lent_bytes += size_bytes;
        if let Some(index) = self.spares.iter().rposition(|spare| spare.len() == size_bytes) {
            self.spare_bytes -= size_bytes;
            return self.spares.remove(index);
        }
        while self.lent_bytes + self.spare_bytes > MAX_BYTES {
            self.spare_bytes -= self.spares.remove(0).len();
        }
        vec![0; size_bytes]
    }
}

impl Loan<'_> {
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        &mut self.buffer
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let size_bytes = self.buffer.len();
        let mut stock = lock(&self.memory.stock);
        self.account.0.fetch_sub(size_bytes, Relaxed);
        stock.lent_bytes -= size_bytes;
        stock.spare_bytes += size_bytes;
        stock.spares.push(std::mem::take(&mut self.buffer));
        self.memory.announce(&stock);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spares_are_reused_and_count_towards_the_bound() {
        let (memory, accounts) = (Memory::default(), <[Account; 4]>::default());
        memory.borrow(&accounts[0], 1 << 20).bytes()[0] = 7;
        assert_eq!(memory.borrow(&accounts[1], (1 << 20) - 1).bytes()[0], 7);
        let all = accounts.each_ref().map(|account| memory.borrow(account, MAX_BYTES_A_CLIENT));
        assert!(lock(&memory.stock).spares.is_empty());
        drop(all);
        let stock = lock(&memory.stock);
        assert_eq!((stock.lent_bytes, stock.spare_bytes), (0, MAX_BYTES));
    }
}
