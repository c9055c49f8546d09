//! The boundary with the BEAM: terms in, terms out, and which scheduler does what.

mod asking;
mod atoms;
mod bondy;
mod clock;
mod database;
mod engine;
mod errors;
mod files;
mod linger;
mod listing;
mod mailbox;
mod packer;
mod quorum;
mod reads;
mod replies;
mod requests;
mod terms;

fn load(env: rustler::Env, _: rustler::Term) -> bool {
    // The VM's own `mallopt` call stops glibc from raising this threshold as it otherwise does. Every
    // buffer over 128 KiB would then be mapped afresh, and page faults would take a quarter of a bulk write.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
    clock::register(env)
}

rustler::init!("sexton_nif", load = load);
