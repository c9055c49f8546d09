//! Tables, keys, values and operations, as terms.

use crate::atoms;
use crate::errors::Stop;
use rustler::{Atom, Binary, Decoder, Encoder, Env, NewBinary, NifResult, Term};
use sexton_core::crdt::{Kind, Value};
use sexton_core::event::{Edit, Op, Write};
use sexton_core::{CellKey, Error, KEY_LIMIT, Stretch, TableId};

const BADARG: rustler::Error = rustler::Error::BadArg;

/// Leads a value that is a binary. Any other is in the external term format, which never starts so.
pub const RAW: u8 = 0;

/// In the order of [`Kind::ALL`].
const KIND_NAMES: [&str; 14] = [
    "lww_register",
    "mv_register",
    "max_register",
    "min_register",
    "g_counter",
    "pn_counter",
    "g_set",
    "two_p_set",
    "aw_set",
    "rw_set",
    "aw_map",
    "rw_map",
    "ew_flag",
    "dw_flag",
];

pub fn kind_of(term: Term) -> NifResult<Kind> {
    let name = term.atom_to_string()?;
    KIND_NAMES.iter().position(|&known| known == name).map(|index| Kind::ALL[index]).ok_or(BADARG)
}

pub fn own_atom(env: Env, name: &'static str) -> Atom {
    Atom::from_str(env, name).unwrap_or_else(|_| atoms::undefined())
}

pub fn kind_atom(env: Env, kind: Kind) -> Atom {
    own_atom(env, KIND_NAMES[kind as usize])
}

pub struct Table(pub TableId);

impl Decoder<'_> for Table {
    fn decode(term: Term) -> NifResult<Self> {
        let id = <[u8; 8]>::try_from(Binary::from_term(term)?.as_slice()).map_err(|_| BADARG)?;
        TableId::try_from(id).map(Table).map_err(|_| BADARG)
    }
}

impl Encoder for Table {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        (binary(env, &<[u8; 8]>::from(self.0)), kind_atom(env, self.0.kind())).encode(env)
    }
}

pub fn binary<'a>(env: Env<'a>, bytes: &[u8]) -> Term<'a> {
    let mut binary = NewBinary::new(env, bytes.len());
    binary.copy_from_slice(bytes);
    binary.into()
}

pub fn map<'a>(env: Env<'a>, pairs: &[(Atom, &dyn Encoder)]) -> Term<'a> {
    let pairs: Vec<_> = pairs.iter().map(|(key, value)| (*key, value.encode(env))).collect();
    Term::map_from_pairs(env, &pairs).expect("the keys are distinct")
}

/// `None` as `undefined`.
pub struct Maybe<T>(pub Option<T>);

impl<T: Encoder> Encoder for Maybe<T> {
    fn encode<'a>(&self, env: Env<'a>) -> Term<'a> {
        self.0.as_ref().map_or_else(|| atoms::undefined().encode(env), |value| value.encode(env))
    }
}

pub fn cell(realm: Binary, key: Binary) -> Result<Vec<u8>, Stop> {
    let cell = CellKey::fold(&realm, &key)?;
    if realm.contains(&0) { Err(Stop::Malformed) } else { Ok(cell) }
}

/// What the cells of a realm start with.
fn realm_prefix(realm: Binary) -> Result<Vec<u8>, Stop> {
    cell(realm, realm.make_subbinary(0, 0)?)
}

/// The cell before which a range within a realm ends. `high` is a key, or an atom for the realm's end.
pub fn range_end(realm: Binary, high: Term) -> Result<Vec<u8>, Stop> {
    let realm_end = || realm_prefix(realm).map(|_| CellKey::realm_end(&realm));
    if high.is_atom() { realm_end() } else { cell(realm, high.decode()?) }
}

/// The cells that a scan covers. With an atom for the realm, the bounds are folded and may be in any realm.
pub fn stretch(
    Table(table): Table,
    realm: Term,
    low: Binary,
    high: Term,
    cells: usize,
) -> Result<Stretch, Stop> {
    let realm = realm.decode::<Binary>().ok();
    let prefix = realm.map(realm_prefix).transpose()?.unwrap_or_default();
    // No cell is near this length, so a longer bound selects the same ones when it is cut.
    let bound = |key: Binary| [&prefix, &key[..key.len().min(4 * KEY_LIMIT)]].concat();
    let to = high.decode().ok().map(bound).or_else(|| realm.map(|realm| CellKey::realm_end(&realm)));
    Ok(Stretch { table, from: bound(low), to, cells })
}

/// A label as its caller gave it. One that is no term shows as its bytes.
pub fn unpacked<'a>(env: Env<'a>, label: &[u8]) -> Term<'a> {
    stored(env, label).unwrap_or_else(|_| binary(env, label))
}

pub fn stored<'a>(env: Env<'a>, bytes: &[u8]) -> sexton_core::Result<Term<'a>> {
    match bytes {
        [] => Ok(atoms::undefined().encode(env)),
        [RAW, raw @ ..] => Ok(binary(env, raw)),
        // SAFETY: this only lets the term hold atoms that the VM has not seen, as a stored value may.
        _ => unsafe { env.binary_to_term_trusted(bytes) }
            .map(|(term, _)| term)
            .ok_or_else(|| Error::Corrupt("a value is not a term".into())),
    }
}

/// Whether making a term of the value is quick enough for a normal scheduler.
pub fn is_light(value: &Value) -> bool {
    const LIGHT_BYTES: usize = 8 << 10;
    match value {
        Value::Bytes(bytes) => bytes.len() <= LIGHT_BYTES || bytes[0] == RAW,
        Value::List(items) => items.iter().map(Vec::len).sum::<usize>() <= LIGHT_BYTES,
        // The row cache gives only small maps.
        Value::Integer(_) | Value::Raised | Value::Map(_) => true,
    }
}

pub fn value<'a>(env: Env<'a>, value: &Value) -> sexton_core::Result<Term<'a>> {
    let list = |items: &[Vec<u8>]| {
        items.iter().map(|item| stored(env, item)).collect::<sexton_core::Result<Vec<_>>>()
    };
    Ok(match value {
        Value::Bytes(bytes) => stored(env, bytes)?,
        Value::Integer(integer) => integer.encode(env),
        Value::Raised => true.encode(env),
        Value::List(items) => list(items)?.encode(env),
        Value::Map(fields) => {
            let fields = fields.iter().map(|(field, siblings)| Ok((stored(env, field)?, list(siblings)?)));
            fields.collect::<sexton_core::Result<Vec<_>>>()?.encode(env)
        }
    })
}

/// `{{TableId, Crdt}, Realm, Key, Op}`, with the operation as the packer takes it but its values decoded.
pub fn write<'a>(env: Env<'a>, bytes: &[u8]) -> sexton_core::Result<Term<'a>> {
    let Write { table, cell, op, .. } = Write::decode(bytes)?;
    let (realm, key) = CellKey::unfold(cell);
    let edit = |Edit { entry, value }: &Edit| {
        Ok(match value {
            None => (atoms::remove(), stored(env, entry)?).encode(env),
            Some([]) => (atoms::add(), stored(env, entry)?).encode(env),
            Some(value) => (atoms::put(), stored(env, entry)?, stored(env, value)?).encode(env),
        })
    };
    let op = match op {
        Op::Set(_, value) => (atoms::set(), stored(env, value)?).encode(env),
        Op::Clear(_) => atoms::clear().encode(env),
        Op::Add(amount) => (atoms::add(), amount).encode(env),
        Op::Offer(number) => (atoms::offer(), number).encode(env),
        Op::Edit(edits) => {
            (atoms::edit(), edits.iter().map(edit).collect::<sexton_core::Result<Vec<_>>>()?).encode(env)
        }
        Op::ClearRange(_, to) => {
            let high = to.strip_prefix(&cell[..cell.len() - key.len()]);
            let high = high.map_or_else(|| atoms::infinity().encode(env), |high| binary(env, high));
            (atoms::clear_range(), binary(env, key), high).encode(env)
        }
    };
    Ok((Table(table), binary(env, realm), binary(env, key), op).encode(env))
}
