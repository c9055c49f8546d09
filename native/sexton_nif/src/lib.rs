//! The boundary with the BEAM: terms in, terms out, and which scheduler does what.

mod asking;
mod atoms;
mod bondy;
mod clock;
mod database;
mod engine;
mod files;
mod linger;
mod mailbox;
mod quorum;
mod reads;
mod replies;
mod requests;
mod terms;

/// Rows are many small allocations, often freed on another thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

rustler::init!("sexton_nif", load = clock::load);
