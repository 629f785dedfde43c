//! Finds the power-loss bugs of redb 4.1.0, and none in the current release.

use std::sync::Arc;

use iolog::{Disk, Flags, Logged, Logger, MemDisk, OpKind, Payload, Reader};
use iolog_replay::RedbBackend;
use iolog_replay::crash::{CrashTest, Report, Settings};

use crate::support::{SharedBytes, assert_all};

struct OldBackend(Arc<dyn Disk>);

impl std::fmt::Debug for OldBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("OldBackend")
    }
}

impl redb_old::StorageBackend for OldBackend {
    fn len(&self) -> std::io::Result<u64> {
        Ok(self.0.size_bytes())
    }

    fn read(&self, offset_bytes: u64, buffer: &mut [u8]) -> std::io::Result<()> {
        self.0.read_at(offset_bytes, buffer, Flags::NONE)
    }

    fn set_len(&self, size_bytes: u64) -> std::io::Result<()> {
        self.0.resize(size_bytes, Flags::NONE)
    }

    fn sync_data(&self) -> std::io::Result<()> {
        self.0.flush(Flags::NONE)
    }

    fn write(&self, offset_bytes: u64, data: &[u8]) -> std::io::Result<()> {
        self.0.write_at(offset_bytes, data, Flags::NONE)
    }
}

fn value_of(key: u64, value_bytes: usize) -> Vec<u8> {
    // Mostly zeros, which grow the file as well as anything and are quick to cut into pieces.
    [vec![key as u8 + 1; 64], vec![0; value_bytes]].concat()
}

/// The same workload and checker for both releases: each commit adds a row, and marks its number.
macro_rules! trial {
    ($name:ident, $redb:ident, $backend:expr) => {
        fn $name(commits: u64, value_bytes: usize, settings: Settings) -> Report {
            use $redb::{
                Database, ReadableDatabase, ReadableTable, ReadableTableMetadata, TableDefinition,
            };
            const ROWS: TableDefinition<u64, &[u8]> = TableDefinition::new("rows");
            let open =
                |disk: Arc<dyn Disk>| Database::builder().create_with_backend($backend(disk));
            let log = SharedBytes::default();
            let logger =
                Logger::builder().write_payload(Payload::Data).writer(log.clone()).unwrap();
            let database = open(Arc::new(Logged::new(MemDisk::new(0), logger.clone()))).unwrap();
            for key in 0..commits {
                let (change, value) = (database.begin_write().unwrap(), value_of(key, value_bytes));
                change.open_table(ROWS).unwrap().insert(key, &value[..]).unwrap();
                change.commit().unwrap();
                logger.mark(&(key + 1).to_string()).unwrap();
            }
            drop(database);
            logger.close().unwrap();

            let (log, settings) = (log.bytes(), settings.from("mark:1".parse().ok()));
            let test =
                CrashTest::new(Reader::new(&log[..]).unwrap(), |_| Reader::new(&log[..]), settings);
            let report = test.check(|crash| {
                let database = open(crash.disk())?;
                let rows = database.begin_read()?.open_table(ROWS)?;
                if rows.len()? < crash.mark().ok_or("no mark")?.parse()? {
                    return Err("an acknowledged commit is gone".into());
                }
                for key in 0..rows.len()? {
                    if ReadableTable::get(&rows, key)?
                        .is_none_or(|row| row.value() != value_of(key, value_bytes))
                    {
                        return Err("a row is wrong".into());
                    }
                }
                Ok(())
            });
            report.inspect(|report| println!("{}: {report:#?}", stringify!($name))).unwrap()
        }
    };
}
trial!(old, redb_old, OldBackend);
trial!(current, redb, RedbBackend::new);

#[test]
fn a_header_outlives_the_growth_of_the_file() {
    let settings = Settings::new().max_states(16);
    let report = old(24, 40_000, settings.clone().fail_fast(true));
    assert!(report.states_checked < 1000);
    assert_all(&report.failures[0].lost, |loss| loss.op == OpKind::Resize);
    assert!(current(24, 40_000, settings).is_pass());
}

#[test]
fn a_header_is_torn_between_bytes() {
    let settings = Settings::new().atomic_bytes(1).max_states(40);
    let report = old(24, 40_000, settings.clone());
    let mut losses = report.failures.iter().flat_map(|cause| &cause.lost);
    assert!(losses.any(|loss| loss.extent.offset_bytes == 0 && !loss.torn.is_empty()));
    assert!(current(24, 40_000, settings).is_pass());
}

#[test]
fn a_second_crash_during_recovery_loses_a_commit() {
    let once = Settings::new().atomic_bytes(1).max_states(200);
    assert!(old(2, 0, once.clone()).is_pass());
    let twice = once.crash_recovery(1, 1);
    let report = old(2, 0, twice.clone());
    let mut later = report.failures.iter().filter(|cause| cause.recovery_depth == 1);
    assert!(later.any(|cause| cause.reason.contains("does not exist")));
    assert!(current(2, 0, twice).is_pass());
}
