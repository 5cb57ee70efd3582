//! Joins predicates, leaving out the parts that cannot change the answer.

use truenear_core::Predicate;

pub(crate) fn not(inner: Predicate) -> Predicate {
    match inner {
        Predicate::Const(value) => Predicate::Const(!value),
        Predicate::Not(twice) => *twice,
        other => Predicate::Not(Box::new(other)),
    }
}

pub(crate) fn all(parts: impl IntoIterator<Item = Predicate>) -> Predicate {
    join(parts, true)
}

pub(crate) fn any(parts: impl IntoIterator<Item = Predicate>) -> Predicate {
    join(parts, false)
}

fn join(parts: impl IntoIterator<Item = Predicate>, needs_all: bool) -> Predicate {
    let mut kept = Vec::new();
    for part in parts {
        match part {
            Predicate::Const(value) if value == needs_all => {}
            Predicate::Const(_) => return part,
            Predicate::All(inner) if needs_all => kept.extend(inner),
            Predicate::Any(inner) if !needs_all => kept.extend(inner),
            other => kept.push(other),
        }
    }
    match kept.len() {
        0 | 1 => kept.pop().unwrap_or(Predicate::Const(needs_all)),
        _ if needs_all => Predicate::All(kept),
        _ => Predicate::Any(kept),
    }
}

pub(crate) fn at_least(count: u32, mut of: Vec<Predicate>) -> Predicate {
    let certain = of.iter().filter(|part| matches!(part, Predicate::Const(true))).count();
    of.retain(|part| !matches!(part, Predicate::Const(_)));
    match (count as usize).saturating_sub(certain) {
        0 => Predicate::Const(true),
        1 => any(of),
        count if count > of.len() => Predicate::Const(false),
        count if count == of.len() => all(of),
        count => Predicate::AtLeast { count: count as u32, of },
    }
}

pub(crate) fn nodes(predicate: &Predicate) -> usize {
    1 + parts(predicate).iter().map(nodes).sum::<usize>()
}

pub(crate) fn parts(predicate: &Predicate) -> &[Predicate] {
    match predicate {
        Predicate::Not(inner) => std::slice::from_ref(inner),
        Predicate::All(parts) | Predicate::Any(parts) | Predicate::AtLeast { of: parts, .. } => parts,
        _ => &[],
    }
}
