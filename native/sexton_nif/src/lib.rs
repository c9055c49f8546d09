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

rustler::init!("sexton_nif", load = clock::load);
