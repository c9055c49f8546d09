//! The rows of a page, as a list of `{Key, Value, Hlc}`.

use crate::terms::{self, RAW, binary};
use rustler::{Binary, Encoder, Env, Term};
use sexton_core::Result;
use sexton_core::crdt::Value;
use sexton_core::hlc::Hlc;
use std::ops::RangeInclusive;

/// The VM would allocate each binary of such a size by itself, which is a third of a scan's time.
const SHARED_SIZES: RangeInclusive<usize> = 65..=512;
/// So neighbours share one. A value that its caller keeps holds at most this much.
const SLAB_BYTES: usize = 2 << 10;

pub struct Listing<'a> {
    env: Env<'a>,
    rows: Vec<Term<'a>>,
    slab: Vec<u8>,
    /// The place, the value's size and the time of each row in the slab. Its key keeps its place.
    waiting: Vec<(usize, usize, Hlc)>,
}

impl<'a> Listing<'a> {
    pub fn new(env: Env<'a>) -> Self {
        Self { env, rows: Vec::new(), slab: Vec::new(), waiting: Vec::new() }
    }

    pub fn push(&mut self, key: &[u8], value: &Value, hlc: Hlc) -> Result<()> {
        let key = binary(self.env, key);
        if let Value::Bytes(bytes) = value
            && let [RAW, raw @ ..] = &bytes[..]
            && SHARED_SIZES.contains(&raw.len())
        {
            if self.slab.len() + raw.len() > SLAB_BYTES {
                self.share_slab();
            }
            self.slab.extend_from_slice(raw);
            self.waiting.push((self.rows.len(), raw.len(), hlc));
            self.rows.push(key);
        } else {
            self.rows.push((key, terms::value(self.env, value)?, hlc).encode(self.env));
        }
        Ok(())
    }

    fn share_slab(&mut self) {
        let (slab, mut at) = (Binary::from_term(binary(self.env, &self.slab)).expect("it is a binary"), 0);
        self.slab.clear();
        for (place, size, hlc) in self.waiting.drain(..) {
            let value = slab.make_subbinary(at, size).expect("the value is in the slab");
            self.rows[place] = (self.rows[place], value, hlc).encode(self.env);
            at += size;
        }
    }

    pub fn finish(mut self) -> Vec<Term<'a>> {
        self.share_slab();
        self.rows
    }
}
