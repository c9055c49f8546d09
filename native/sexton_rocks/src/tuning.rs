use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, ColumnFamilyDescriptor, DBCompressionType, DBRecoveryMode,
    Env, LogLevel, Options,
};

/// The manifest is written anew when it is past both of these.
pub const MANIFEST_LIMITS: [(&str, u64); 2] =
    [("max_manifest_file_size", 1 << 20), ("max_manifest_space_amp_pct", 500)];

/// Scattered keys enter a write buffer of about this size a third faster than a large one, which
/// outgrows the processor's cache. Several are flushed as one file.
const BUFFER_PART: usize = 3 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    /// Bytes for write buffers and the block cache together.
    pub memory: usize,
    pub compression: bool,
}

impl Tuning {
    /// Also returns the bytes that are left for the row cache. Only that can answer on a normal scheduler,
    /// so it gets the larger share.
    pub fn share(memory_budget: usize, compression: bool) -> (Self, usize) {
        let memory = memory_budget / 3;
        (Self { memory, compression }, memory_budget - memory)
    }

    fn write_buffers(&self) -> usize {
        self.memory * 2 / 3
    }

    pub(crate) fn database(&self) -> Options {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.create_missing_column_families(true);
        // Recovery stops at the first damage or gap, also between two logs. The journal judges the result.
        options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
        options.set_db_write_buffer_size(self.write_buffers());
        options.set_max_total_wal_size(self.write_buffers() as u64 * 2);
        options.set_max_background_jobs(2);
        // Compaction yields to callers. If it falls behind, RocksDB slows the writes until it catches up.
        if let Ok(mut env) = Env::new() {
            env.lower_thread_pool_cpu_priority();
        }
        // Large files reach the disk bit by bit, so that a commit's sync never queues behind one.
        options.set_bytes_per_sync(256 << 10);
        options.set_writable_file_max_buffer_size(256 << 10);
        options.set_wal_bytes_per_sync(1 << 20);
        options.set_max_file_opening_threads(1);
        // The applier is the only writer.
        options.set_allow_concurrent_memtable_write(false);
        // Lower levels write keys into the log, and write while the database is idle.
        options.set_log_level(LogLevel::Error);
        options.set_keep_log_file_num(2);
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        // Preallocated log space would count against a directory that has been emptied.
        let others = "allow_fallocate=false;track_and_verify_wals=true;avoid_unnecessary_blocking_io=true";
        let manifest = MANIFEST_LIMITS.map(|(name, value)| format!("{name}={value};")).concat();
        let mut options = options.get_options_from_string(manifest + others).expect("known options");
        crate::raw::keep_table_checksums(&mut options);
        options
    }

    pub(crate) fn families(&self, names: impl Iterator<Item = String>) -> Vec<ColumnFamilyDescriptor> {
        let cache = Cache::new_lru_cache(self.memory - self.write_buffers());
        names.map(|name| ColumnFamilyDescriptor::new(&name, self.family(&name, &cache))).collect()
    }

    fn family(&self, name: &str, cache: &Cache) -> Options {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(cache);
        // Indexes and filters grow with the data, so they live in the cache, in small parts.
        table.set_cache_index_and_filter_blocks(true);
        table.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        table.set_pin_top_level_index_and_filter(true);
        let mut options = Options::default();
        let is_keyed_by_user = matches!(name, "cells" | "tombstones" | "condensed");
        if is_keyed_by_user {
            // A batch is sorted, so each row's place is sought from the last one's.
            let hint = "memtable_insert_with_hint_prefix_extractor=rocksdb.CappedPrefix.1";
            options = options.get_options_from_string(hint).expect("a known option");
            table.set_bloom_filter(10.0, false);
            table.set_partition_filters(true);
        }
        if !matches!(name, "default" | "history") {
            options.add_compact_on_deletion_collector_factory(4096, 3072, 0.5);
        }
        options.set_block_based_table_factory(&table);
        let share = match name {
            "cells" => 2,
            "default" => 16,
            _ => 4,
        };
        let buffer = self.write_buffers() / share;
        let parts = if is_keyed_by_user { (buffer / BUFFER_PART).clamp(1, 8) } else { 1 };
        options.set_write_buffer_size(buffer / parts);
        if buffer >= BUFFER_PART {
            // Blocks of this size go back to the system once they are flushed.
            options.set_arena_block_size(1 << 20);
        }
        options.set_min_write_buffer_number_to_merge(parts as i32);
        options.set_max_write_buffer_number(2 * parts as i32 + 1);
        // Each compaction of scattered keys rewrites the whole level below, so it pays to gather more
        // first. But a read tries each new file's filter, which a small cache cannot keep.
        options.set_level_zero_file_num_compaction_trigger(if parts > 1 { 8 } else { 4 });
        options.set_target_file_size_base(32 << 20);
        options.set_max_bytes_for_level_base(256 << 20);
        // History is mostly trimmed within seconds of being written.
        options.set_compression_type(if self.compression && name != "history" {
            DBCompressionType::Lz4
        } else {
            DBCompressionType::None
        });
        options
    }
}
