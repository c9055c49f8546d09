//! Keys, values, operations and errors, as terms.

use crate::{atoms, replies};
use rustler::types::tuple::get_tuple;
use rustler::{Atom, BigInt, Binary, Decoder, Encoder, Env, NewBinary, NifResult, Term};
use sexton_core::crdt::{Kind, Value};
use sexton_core::event::{At, Edit, Life, Op, VALUE_LIMIT, Write, Writes};
use sexton_core::{CellKey, Error, Label, Stall, TableId};

const BADARG: rustler::Error = rustler::Error::BadArg;

/// Leads a value that is a binary. Any other is in the external term format, which never starts so.
const RAW: u8 = 0;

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

fn own_atom(env: Env, name: &'static str) -> Atom {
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

/// Why a call did not get as far as the replica.
pub enum Stop {
    Malformed,
    Refused(Error),
    /// Too much work for a normal scheduler.
    Heavy,
}

impl From<rustler::Error> for Stop {
    fn from(_: rustler::Error) -> Self {
        Stop::Malformed
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Refused(error)
    }
}

pub fn finish<'a>(env: Env<'a>, result: Result<Term<'a>, Stop>) -> NifResult<Term<'a>> {
    result.or_else(|stop| match stop {
        Stop::Malformed => Err(BADARG),
        Stop::Refused(refusal) => Ok(error(env, &refusal)),
        Stop::Heavy => Ok(atoms::heavy().encode(env)),
    })
}

pub fn cell(realm: Binary, key: Binary) -> Result<Vec<u8>, Stop> {
    let cell = CellKey::fold(&realm, &key)?;
    if realm.contains(&0) { Err(Stop::Malformed) } else { Ok(cell) }
}

/// The cell before which a range within a realm ends. `high` is a key, or an atom for the realm's end.
pub fn range_end(realm: Binary, high: Term) -> Result<Vec<u8>, Stop> {
    let realm_end = || cell(realm, realm.make_subbinary(0, 0)?).map(|_| [&realm[..], &[1]].concat());
    if high.is_atom() { realm_end() } else { cell(realm, high.decode()?) }
}

/// A snapshot's name or an erasure's id, packed as a value is.
pub fn label(term: Term) -> Result<Label, Stop> {
    const LABEL_LIMIT: usize = 1 << 10;
    let label = Packer { spent: 0, allowance: 2 * LABEL_LIMIT, life: Life::ForEver }.value(term);
    label
        .ok()
        .filter(|label| label.len() <= LABEL_LIMIT + 1)
        .ok_or(Error::TooLarge("name", LABEL_LIMIT).into())
}

/// A label as its caller gave it. One that is no term shows as its bytes.
pub fn unpacked<'a>(env: Env<'a>, label: &[u8]) -> Term<'a> {
    stored(env, label).unwrap_or_else(|_| binary(env, label))
}

/// Turns terms into writes, within an allowance of work counted in bytes.
pub struct Packer {
    pub spent: usize,
    pub allowance: usize,
    pub life: Life,
}

impl Packer {
    /// What taking one term apart costs, as bytes copied.
    const TERM: usize = 512;

    fn spend(&mut self, bytes: usize) -> Result<(), Stop> {
        self.spent += bytes + Self::TERM;
        if self.spent > self.allowance { Err(Stop::Heavy) } else { Ok(()) }
    }

    /// A binary, or any other term as `{ExternalFormat}`.
    fn value(&mut self, term: Term) -> Result<Vec<u8>, Stop> {
        let (lead, bytes): (&[u8], Binary) =
            if term.is_binary() { (&[RAW], term.decode()?) } else { (&[], term.decode::<(Binary,)>()?.0) };
        if bytes.len() > VALUE_LIMIT {
            return Err(Error::TooLarge("value", VALUE_LIMIT).into());
        }
        self.spend(bytes.len())?;
        Ok([lead, &bytes].concat())
    }

    fn edit(&mut self, term: Term) -> Result<(Vec<u8>, Option<Vec<u8>>), Stop> {
        let parts = get_tuple(term)?;
        let entry =
            |packer: &mut Self, term: Term| if term.is_atom() { Ok(Vec::new()) } else { packer.value(term) };
        match parts[..] {
            [tag, name, value] if atoms::put() == tag => Ok((entry(self, name)?, Some(self.value(value)?))),
            [tag, name] if atoms::add() == tag => Ok((entry(self, name)?, Some(Vec::new()))),
            [tag, name] if atoms::remove() == tag => Ok((entry(self, name)?, None)),
            _ => Err(Stop::Malformed),
        }
    }

    pub fn push(&mut self, writes: &mut Writes, term: Term) -> Result<(), Stop> {
        let (Table(table), realm, key, op): (Table, Binary, Binary, Term) = term.decode()?;
        let cell = cell(realm, key)?;
        self.spend(cell.len())?;
        let life = self.life;
        let mut push = |op| Ok(writes.push(&Write { table, cell: &cell, op, life })?);
        if atoms::clear() == op {
            return push(Op::Clear(At::Now));
        }
        let (value, edits, end);
        match get_tuple(op)?[..] {
            [tag, ref time @ .., term] if atoms::set() == tag => {
                value = self.value(term)?;
                push(Op::Set(time.first().map_or(Ok(At::Now), |hlc| hlc.decode().map(At::Time))?, &value))
            }
            [tag, hlc] if atoms::clear() == tag => push(Op::Clear(At::Time(hlc.decode()?))),
            [tag, high] if atoms::clear_range() == tag => {
                end = range_end(realm, high)?;
                push(Op::ClearRange(At::Now, &end))
            }
            [tag, amount] if atoms::add() == tag => {
                push(Op::Add(amount.decode().map_err(|_| Error::Overflow)?))
            }
            [tag, number] if atoms::offer() == tag => {
                push(Op::Offer(number.decode().map_err(|_| Error::Overflow)?))
            }
            [tag, list] if atoms::edit() == tag => {
                edits =
                    list.into_list_iterator()?.map(|edit| self.edit(edit)).collect::<Result<Vec<_>, _>>()?;
                push(Op::Edit(
                    edits
                        .iter()
                        .map(|(entry, value)| Edit { entry: entry.into(), value: value.as_deref() })
                        .collect(),
                ))
            }
            _ => Err(Stop::Malformed),
        }
    }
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
        Value::Integer(_) | Value::Raised => true,
        Value::Map(_) => false,
    }
}

pub fn value<'a>(env: Env<'a>, value: &Value) -> sexton_core::Result<Term<'a>> {
    let list = |items: &[Vec<u8>]| {
        items.iter().map(|item| stored(env, item)).collect::<sexton_core::Result<Vec<_>>>()
    };
    Ok(match value {
        Value::Bytes(bytes) => stored(env, bytes)?,
        Value::Integer(integer) => i64::try_from(*integer)
            .map_or_else(|_| BigInt::from(*integer).encode(env), |small| small.encode(env)),
        Value::Raised => true.encode(env),
        Value::List(items) => list(items)?.encode(env),
        Value::Map(fields) => {
            let fields = fields.iter().map(|(field, siblings)| Ok((stored(env, field)?, list(siblings)?)));
            fields.collect::<sexton_core::Result<Vec<_>>>()?.encode(env)
        }
    })
}

/// `{{TableId, Crdt}, Realm, Key, Op}`, with the operation as [`Packer`] takes it but its values decoded.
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

/// Names stay binaries here. The Erlang side makes atoms of them, within a budget.
pub fn stall<'a>(env: Env<'a>, stall: &Stall) -> Term<'a> {
    match stall {
        Stall::Idle => atoms::idle().encode(env),
        Stall::NoMembers => atoms::no_members().encode(env),
        Stall::Unconfirmed(names) => (atoms::unconfirmed(), names).encode(env),
        Stall::Diverged(name) => (atoms::diverged(), name).encode(env),
        Stall::Unservable => atoms::unservable().encode(env),
        Stall::MembershipUnavailable => atoms::membership_unavailable().encode(env),
    }
}

pub fn reason<'a>(env: Env<'a>, error: &Error) -> Term<'a> {
    let atom = match error {
        Error::Storage(text) => return (atoms::storage(), text).encode(env),
        Error::Corrupt(text) => return (atoms::corrupt(), text).encode(env),
        Error::NewerFormat { found, supported } => {
            return (atoms::newer_format(), found, supported).encode(env);
        }
        Error::HasMembers(names) => return (atoms::has_members(), names).encode(env),
        Error::NoQuorum(names) => return (atoms::no_quorum(), names).encode(env),
        Error::Unreachable(names) => return (atoms::unreachable(), names).encode(env),
        Error::TooLarge(what, limit) => return (atoms::too_large(), own_atom(env, what), limit).encode(env),
        Error::CrdtMismatch(kind) => return (atoms::crdt_mismatch(), kind_atom(env, *kind)).encode(env),
        Error::NoRemovalOp(kind) => return (atoms::no_removal_op(), kind_atom(env, *kind)).encode(env),
        Error::BadOp(kind) => return (atoms::bad_op(), kind_atom(env, *kind)).encode(env),
        Error::RegistersOnly(what, kind) => {
            return (atoms::registers_only(), own_atom(env, what), kind_atom(env, *kind)).encode(env);
        }
        Error::OverBudget(plan) => return (atoms::over_budget(), replies::plan(env, plan)).encode(env),
        Error::SnapshotExists(name) => return (atoms::snapshot_exists(), unpacked(env, name)).encode(env),
        Error::NoSuchSnapshot(name) => return (atoms::no_such_snapshot(), unpacked(env, name)).encode(env),
        Error::WaitingFor(id, obstacles) => {
            return (atoms::waiting_for(), unpacked(env, id), replies::obstacles(env, obstacles)).encode(env);
        }
        Error::NotVersioned => atoms::not_versioned(),
        Error::SnapshotUnavailable => atoms::snapshot_unavailable(),
        Error::Stalled(why) => return stall(env, why),
        Error::NotADatabase => atoms::not_a_database(),
        Error::DirInUse => atoms::dir_in_use(),
        Error::DirNotEmpty => atoms::dir_not_empty(),
        Error::Closed => atoms::closed(),
        Error::ReadOnly => atoms::read_only(),
        Error::Bootstrapping => atoms::bootstrapping(),
        Error::Removed => atoms::removed(),
        Error::Leaving => atoms::leaving(),
        Error::TooOld => atoms::too_old(),
        Error::TooFarAhead => atoms::too_far_ahead(),
        Error::Overflow => atoms::overflow(),
        Error::NoSuchTable => atoms::no_such_table(),
        Error::NotAMember => atoms::not_a_member(),
        Error::LastMember => atoms::last_member(),
        Error::HasData => atoms::has_data(),
        Error::Timeout => atoms::timeout(),
        Error::ClusterOff => atoms::cluster_off(),
    };
    atom.encode(env)
}

pub fn error<'a>(env: Env<'a>, error: &Error) -> Term<'a> {
    env.error_tuple(reason(env, error))
}

pub fn done<'a>(env: Env<'a>, result: sexton_core::Result<()>) -> Term<'a> {
    result.map_or_else(|refusal| error(env, &refusal), |()| atoms::ok().encode(env))
}
