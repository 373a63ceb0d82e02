//! Parameter groups: which algorithm and learning rate each parameter has.

use std::fmt;

use tealight_core::internal::ParameterExt;
use tealight_core::{ErrorKind, Parameter, Result};
use tealight_nn::Module;

use super::algorithms::Kind;
use super::{Algorithm, Optimizer};

/// Chooses the parameters that get an algorithm of their own, from [`Optimizer::group`] or
/// [`Trainer::group`](crate::Trainer::group).
///
/// ```
/// # use tealight_nn::{Dense, Sequential};
/// # use tealight_train::{AdamW, ParameterGroup, Sgd, Trainer};
/// let model = Sequential::new().add(Dense::new(4, 8)).add(Dense::new(8, 2));
/// let trainer = Trainer::new(&model, AdamW::new(1e-3))
///     .group(ParameterGroup::named("*.bias"), AdamW::new(1e-3).weight_decay(0.0))
///     .group(ParameterGroup::named("0"), Sgd::new(1e-2));
/// ```
pub struct ParameterGroup<'a> {
    /// Completes "the parameter group ..." in errors.
    label: String,
    reads_names: bool,
    holds: Box<Predicate<'a>>,
}

type Predicate<'a> = dyn Fn(&str, &Parameter) -> bool + 'a;

impl<'a> ParameterGroup<'a> {
    /// The parameter with this name, or all of the module with this path. A `*` stands for any text:
    /// `"encoder"`, `"head.weight"`, `"*.bias"`. A tied weight has only its first name.
    pub fn named(pattern: &str) -> Self {
        let patterns = ["", ".*", "[*"].map(|rest| format!("{pattern}{rest}"));
        let group = Self::matching(move |name, _| patterns.iter().any(|own| fits(own, name)));
        Self { label: format!("named {pattern:?}"), ..group }
    }

    /// The parameters for which `predicate` holds. It is given each one with its name.
    pub fn matching(predicate: impl Fn(&str, &Parameter) -> bool + 'a) -> Self {
        Self {
            label: "chosen by a predicate".into(),
            reads_names: true,
            holds: Box::new(predicate),
        }
    }

    /// All parameters of a part of the model.
    pub fn of(module: &impl Module) -> Self {
        Self { label: format!("of a {}", module.kind()), ..Self::listed(module.parameters()) }
    }

    /// Exactly these parameters.
    pub fn listed(parameters: impl IntoIterator<Item = Parameter>) -> Self {
        let listed = Vec::from_iter(parameters);
        let holds = move |_: &str, own: &Parameter| listed.iter().any(|other| other.is_same(own));
        Self { label: "given as a list".into(), reads_names: false, holds: Box::new(holds) }
    }
}

impl fmt::Debug for ParameterGroup<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "ParameterGroup({})", self.label)
    }
}

/// Whether `name` is `pattern`, in which a `*` stands for any text.
fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    let after =
        |text| middle.split('*').try_fold(text, |text: &str, part| Some(text.split_once(part)?.1));
    between.and_then(after).is_some()
}

/// An optimizer's groups. A parameter that is in none has the optimizer's own algorithm.
#[derive(Clone, Default)]
pub(super) struct Groups {
    all: Vec<Group>,
    /// For each parameter, the index of its group. Empty without groups.
    membership: Vec<Option<usize>>,
    /// Why a group could not be added.
    problem: Option<String>,
}

#[derive(Clone)]
struct Group {
    algorithm: Algorithm,
    /// The optimizer's own learning rate when the group was added.
    base_rate: f64,
}

impl Optimizer {
    /// Gives some parameters an algorithm of their own, with its learning rate and weight decay.
    /// The schedule and the clipping norm are shared by all. A parameter stays in the first group
    /// that takes it, and a group that takes none is an error at the first step.
    ///
    /// To choose by name or by a predicate, [`prepare`](Module::prepare) the model first.
    #[must_use]
    pub fn group(self, group: ParameterGroup<'_>, algorithm: impl Into<Algorithm>) -> Self {
        let name = |own: &Parameter| own.has_name().then(|| own.name());
        let names = Vec::from_iter(self.parameters.iter().map(name));
        self.group_with_names(&group, algorithm.into(), &names)
    }

    /// `names` has an entry for each parameter.
    pub(crate) fn group_with_names(
        mut self,
        group: &ParameterGroup<'_>,
        algorithm: Algorithm,
        names: &[Option<String>],
    ) -> Self {
        self.groups.membership.resize(self.parameters.len(), None);
        match self.members_of(group, names) {
            Ok(members) => {
                self.groups.all.push(Group { algorithm, base_rate: self.algorithm.learning_rate });
                for index in members {
                    self.groups.membership[index] = Some(self.groups.all.len() - 1);
                    self.moments[index] = self.new_moments(index);
                    self.counters.updates_by_parameter[index] = 0;
                }
            }
            Err(problem) => {
                self.groups
                    .problem
                    .get_or_insert(format!("the parameter group {} {problem}", group.label));
            }
        }
        self
    }

    fn members_of(
        &self,
        group: &ParameterGroup<'_>,
        names: &[Option<String>],
    ) -> Result<Vec<usize>, String> {
        if group.reads_names && names.contains(&None) {
            let advice = "Call the model's `prepare` first, or use `ParameterGroup::of`";
            return Err(format!("needs names, and a parameter has none yet. {advice}"));
        }
        let name = |index: usize| names[index].as_deref().unwrap_or("unnamed");
        let is_held = |&index: &usize| (group.holds)(name(index), &self.parameters[index]);
        let (free, taken): (Vec<_>, Vec<_>) = (0..names.len())
            .filter(is_held)
            .partition(|&index| self.groups.membership[index].is_none());
        match (free.is_empty(), taken.is_empty()) {
            (false, _) => Ok(free),
            (true, false) => {
                Err("matches only what earlier groups have taken. Put it before them".into())
            }
            (true, true) => {
                let some = Vec::from_iter((0..names.len().min(4)).map(name)).join("`, `");
                Err(format!(
                    "matches none of the {} parameters, whose names begin `{some}`",
                    names.len()
                ))
            }
        }
    }

    pub(super) fn check_groups(&self) -> Result<()> {
        if let Some(problem) = &self.groups.problem {
            return Err(ErrorKind::Setting.error(problem.clone()));
        }
        self.groups.all.iter().try_for_each(|group| group.algorithm.check())
    }

    fn group_of(&self, index: usize) -> Option<&Group> {
        Some(&self.groups.all[(*self.groups.membership.get(index)?)?])
    }

    pub(super) fn algorithm_of(&self, index: usize) -> &Algorithm {
        self.group_of(index).map_or(&self.algorithm, |group| &group.algorithm)
    }

    /// A parameter's learning rate before the schedule.
    pub(super) fn base_rate_of(&self, index: usize) -> f64 {
        self.group_of(index).map_or(self.algorithm.learning_rate, |group| self.rate_of(group))
    }

    /// Each group's learning rate before the schedule.
    pub(super) fn group_rates(&self) -> impl Iterator<Item = f64> {
        self.groups.all.iter().map(|group| self.rate_of(group))
    }

    fn rate_of(&self, Group { algorithm, base_rate }: &Group) -> f64 {
        let change = if *base_rate > 0.0 { self.algorithm.learning_rate / base_rate } else { 1.0 };
        algorithm.learning_rate * change
    }

    /// Whether a user's rule updates this parameter.
    pub(crate) fn has_custom_rule(&self, index: usize) -> bool {
        matches!(self.algorithm_of(index).kind, Kind::Custom(_))
    }

    /// The names of the algorithms, each once. Optimizer files store this text.
    pub(crate) fn name(&self) -> String {
        let mut names = vec![self.algorithm.name()];
        for name in self.groups.all.iter().map(|group| group.algorithm.name()) {
            names.extend((!names.contains(&name)).then_some(name));
        }
        names.join(" and ")
    }

    /// Every algorithm's constants, and who has which, for workers to compare.
    pub(crate) fn constants(&self) -> String {
        let mut text = format!("{:?}", self.algorithm);
        for (number, Group { algorithm, .. }) in self.groups.all.iter().enumerate() {
            let members =
                (0..self.parameters.len()).filter(|&at| self.groups.membership[at] == Some(number));
            text += &format!(", {algorithm:?} for {:?}", Vec::from_iter(members));
        }
        text
    }

    /// What a parameter's stored state means, unless that follows from the optimizer's own built-in
    /// algorithm. Files store this text and compare it.
    pub(crate) fn describe_state(&self, index: usize) -> Option<String> {
        let name = self.algorithm_of(index).name();
        if !self.has_custom_rule(index) {
            return (name != self.algorithm.name()).then_some(name);
        }
        let shapes = Vec::from_iter(self.moments[index].iter().map(Parameter::shape));
        Some(format!("{name} with state {shapes:?}"))
    }
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(fits("*.bias", "a.0.bias") && fits("a.*.q*t", "a.0.q.weight") && fits("*", ""));
        assert!(!fits("*.bias", "bias") && !fits("a*a", "a") && !fits("*b*a*", "ab"));
    }
}
