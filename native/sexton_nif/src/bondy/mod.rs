//! The calls behind `sexton_bondy_projection` and `sexton_bondy`.

mod cells;
mod handle;
mod stability;

mod atoms {
    rustler::atoms! {
        all_primary, bucket, counter, done, entity, flag, no_frontier, not_a_projection, register, resume, suffix,
    }
}
