//! Records some redb commits, and checks that no power cut loses one that was acknowledged.

use std::error::Error;

use iolog::{Logged, Logger, MemDisk, Payload};
use iolog_replay::RedbBackend;
use iolog_replay::crash::{CrashTest, Settings};
use redb::{Database, ReadableDatabase, ReadableTableMetadata, TableDefinition};

const ROWS: TableDefinition<u64, u64> = TableDefinition::new("rows");

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("trace.log");
    let logger = Logger::builder().write_payload(Payload::Data).create(&path)?;
    let disk = Logged::new(MemDisk::new(0), logger.clone());
    let database = Database::builder().create_with_backend(RedbBackend::new(disk))?;
    for key in 1..=10 {
        let change = database.begin_write()?;
        change.open_table(ROWS)?.insert(key, key)?;
        change.commit()?;
        logger.mark(&key.to_string())?;
    }
    drop(database);
    logger.close()?;

    let settings = Settings::new().from(Some("mark:1".parse()?)).max_states(100);
    let test = CrashTest::open(&path, settings)?;
    let report = test.check(|crash| {
        let database = Database::builder().create_with_backend(RedbBackend::new(crash.disk()))?;
        let acknowledged: u64 = crash.mark().ok_or("no mark")?.parse()?;
        assert!(database.begin_read()?.open_table(ROWS)?.len()? >= acknowledged);
        Ok(())
    })?;
    assert!(report.is_pass(), "{report:#?}");
    println!("{} states at {} points passed", report.states_checked, report.points);
    Ok(())
}
