//! The quorum rule, for one key.

#[derive(Debug, PartialEq, Eq)]
pub struct Verdict {
    /// For each version, whether it stays.
    pub keep: Vec<bool>,
    /// There is no quorum, or some quorum would read a superseded version.
    pub is_unsafe: bool,
    /// The members that lack the newest version, in order, if they are enough to form that quorum.
    pub blockers: Vec<usize>,
}

/// Decides which of a key's versions stay, among `m` read-eligible members with a read quorum of `r`.
///
/// `holders` names the eligible members that hold a version, by numbers below `m`. `pinned` gives
/// positions in `newest_first`, as [`pinned`] does. Both may repeat themselves.
pub fn decide<'v, V, H: IntoIterator<Item = usize>>(
    newest_first: &'v [V],
    holders: impl Fn(&'v V) -> H,
    pinned: impl IntoIterator<Item = usize>,
    m: usize,
    r: usize,
) -> Verdict {
    let no_quorum = m < r;
    let mut verdict =
        Verdict { keep: vec![no_quorum; newest_first.len()], is_unsafe: no_quorum, blockers: Vec::new() };
    if no_quorum {
        return verdict;
    }
    let (mut has_newer, mut behind) = (vec![false; m], m);
    for (position, version) in newest_first.iter().enumerate() {
        // Every quorum now meets a member that retains something newer.
        if behind < r {
            break;
        }
        verdict.keep[position] = true;
        // Whoever blocks an older version blocks this one too.
        if position == 1 {
            verdict.is_unsafe = true;
            verdict.blockers = (0..m).filter(|&member| !has_newer[member]).collect();
        }
        for member in holders(version) {
            behind -= usize::from(!std::mem::replace(&mut has_newer[member], true));
        }
    }
    pinned.into_iter().for_each(|position| verdict.keep[position] = true);
    verdict
}

/// For each pin that covers any version, the position of the newest that it covers.
pub fn pinned<V, P>(
    newest_first: &[V],
    pins: impl IntoIterator<Item = P>,
    covers: impl Fn(&P, &V) -> bool,
) -> impl Iterator<Item = usize> {
    pins.into_iter().filter_map(move |pin| newest_first.iter().position(|version| covers(&pin, version)))
}
