//! The few calls of RocksDB's C API that the `rocksdb` crate does not wrap.

use crate::FAMILIES;
use librocksdb_sys as ffi;
use rocksdb::{AsRawPtr, DB, Options};
use sexton_core::storage::Space;
use sexton_core::{Error, Result};
use std::ffi::{CStr, CString, c_char, c_void};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

/// A table file that is in use.
pub struct Table {
    pub name: String,
    pub space: Space,
    pub level: i32,
    pub keys: RangeInclusive<Vec<u8>>,
    pub sequences: RangeInclusive<u64>,
}

pub fn tables(db: &DB) -> Vec<Table> {
    // SAFETY: `db` is open, every index is below the count, and all is copied before the list is freed.
    unsafe {
        let list = ffi::rocksdb_livefiles(db.as_raw_ptr());
        let text = |text| CStr::from_ptr(text).to_string_lossy();
        let key = |read: unsafe extern "C" fn(_, _, *mut usize) -> *const c_char, index| {
            let mut length = 0;
            let start = read(list, index, &raw mut length);
            std::slice::from_raw_parts(start.cast::<u8>(), length).to_vec()
        };
        let table = |index| {
            let family = text(ffi::rocksdb_livefiles_column_family_name(list, index));
            Some(Table {
                name: text(ffi::rocksdb_livefiles_name(list, index)).trim_start_matches('/').into(),
                space: Space::ALL[FAMILIES.iter().position(|&name| name == family)?],
                level: ffi::rocksdb_livefiles_level(list, index),
                keys: key(ffi::rocksdb_livefiles_smallestkey, index)
                    ..=key(ffi::rocksdb_livefiles_largestkey, index),
                sequences: ffi::rocksdb_livefiles_smallest_seqno(list, index)
                    ..=ffi::rocksdb_livefiles_largest_seqno(list, index),
            })
        };
        let tables = (0..ffi::rocksdb_livefiles_count(list)).filter_map(table).collect();
        ffi::rocksdb_livefiles_destroy(list);
        tables
    }
}

pub fn set_options<const N: usize>(db: &DB, options: [(&str, u64); N]) -> Result<()> {
    let text = |text: String| CString::new(text).expect("an option has no zero byte");
    let options = options.map(|(name, value)| (text(name.into()), text(value.to_string())));
    let names = options.each_ref().map(|(name, _)| name.as_ptr());
    let values = options.each_ref().map(|(_, value)| value.as_ptr());
    // SAFETY: `db` is open, and the strings outlive the call.
    let set = |error| unsafe {
        ffi::rocksdb_set_db_options(db.as_raw_ptr(), N as _, names.as_ptr(), values.as_ptr(), error)
    };
    checked(set).map_err(Error::Storage)
}

/// Has the manifest keep a checksum of each table file, for [`verify_tables`].
pub fn keep_table_checksums(options: &mut Options) {
    // SAFETY: the options take their own share of the factory.
    unsafe {
        let factory = ffi::rocksdb_file_checksum_gen_crc32c_factory_create();
        ffi::rocksdb_options_set_file_checksum_gen_factory(options.as_raw_ptr(), factory);
        ffi::rocksdb_file_checksum_gen_factory_destroy(factory);
    }
}

/// Reads every table file whole.
pub fn verify_tables(db: &DB) -> std::result::Result<(), String> {
    // SAFETY: `db` is open.
    checked(|error| unsafe { ffi::rocksdb_verify_file_checksums(db.as_raw_ptr(), error) })
}

fn checked(call: impl FnOnce(*mut *mut c_char)) -> std::result::Result<(), String> {
    let mut error = std::ptr::null_mut();
    call(&raw mut error);
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: RocksDB has left a string there, which is ours to free.
    unsafe {
        let message = CStr::from_ptr(error).to_string_lossy().into_owned();
        ffi::rocksdb_free(error.cast());
        Err(message)
    }
}

/// Also ends those that are still queued, perhaps behind another database's.
pub fn stop_manual_compactions(db: &DB) {
    // SAFETY: `db` is open.
    unsafe { ffi::rocksdb_disable_manual_compaction(db.as_raw_ptr()) }
}

/// Stops a database's background work for good once its log, its manifest or a flush has failed.
///
/// On a full disk RocksDB would try to resume by flushing one family after another. If it got only
/// part of the way past a torn log, it would take the directory for damaged from then on.
#[derive(Default, Clone)]
pub struct Brake(Arc<AtomicPtr<ffi::rocksdb_t>>);

impl Brake {
    pub fn fit(&self, options: &mut Options) {
        /// RocksDB's `BackgroundErrorReason::kCompaction`.
        const COMPACTION: u32 = 1;
        unsafe extern "C" fn on_error(brake: *mut c_void, reason: u32, _: *mut ffi::rocksdb_status_ptr_t) {
            // SAFETY: `brake` is the box made below, and a database that reports an error is still open.
            unsafe {
                let db = (*brake.cast::<Brake>()).0.load(SeqCst);
                if reason != COMPACTION && !db.is_null() {
                    ffi::rocksdb_cancel_all_background_work(db, 0);
                }
            }
        }
        unsafe extern "C" fn free(brake: *mut c_void) {
            // SAFETY: RocksDB calls this once, with the box made below.
            drop(unsafe { Box::from_raw(brake.cast::<Brake>()) });
        }
        extern "C" fn ignore<Event>(_: *mut c_void, _: *const Event) {}
        extern "C" fn ignore_job<Job>(_: *mut c_void, _: *mut ffi::rocksdb_t, _: *const Job) {}
        // SAFETY: the options take the listener, which takes the box.
        unsafe {
            let listener = ffi::rocksdb_eventlistener_create(
                Box::into_raw(Box::new(self.clone())).cast(),
                Some(free),
                Some(ignore_job),
                Some(ignore_job),
                Some(ignore_job),
                Some(ignore_job),
                Some(ignore),
                Some(ignore),
                Some(ignore_job),
                Some(on_error),
                Some(ignore),
                Some(ignore),
            );
            ffi::rocksdb_options_add_eventlistener(options.as_raw_ptr(), listener);
        }
    }

    /// `db` is the one database that was opened with those options.
    pub fn connect(self, db: &DB) {
        // SAFETY: only `db` itself calls the listener that uses the pointer.
        self.0.store(unsafe { db.as_raw_ptr() }, SeqCst);
    }
}
