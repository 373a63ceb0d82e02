//! Following a batch's examples, and those of its two parts, through a dry run's ops.

use std::collections::BTreeMap;

use tealight_core::Result;
use tealight_core::internal::{Mixing, Total, Tracer};
use tealight_data::{Batch, Field};

use crate::step::{Passes, Purpose, examples_of};

/// The loss and each metric by name, or the answers.
type Totals = BTreeMap<&'static str, Total>;

impl<M> Passes<'_, M> {
    /// The reason why `whole` cannot be split. If the code fails on the whole batch, there is no
    /// finding: either the step will fail too, or the dry run's zeros caused the failure.
    pub(super) fn trace(&self, whole: &Batch, purpose: Purpose) -> Option<Mixing> {
        // Uneven, so that a size which happens to equal one part's does not equal the other's.
        let middle = ((whole.len() - 1) / 2).max(2);
        let parts = [whole.slice(0..middle), whole.slice(middle..whole.len())];
        let tracer = Tracer::default();
        let found = match self.totals(&tracer, whole, purpose).ok()? {
            Ok(totals) => self.expect_additive(&totals, &parts, purpose).err(),
            Err(mixing) => Some(mixing),
        };
        // Code that builds its own input tensors hides which example each row belongs to.
        let guess = |batch: &Batch| {
            let fields = batch.inputs().iter().chain(batch.targets());
            let rows = fields.map(Field::rows).collect::<Result<Vec<_>>>().ok()?;
            let rows = rows.into_iter().map(|rows| rows.starting_at(batch.first_example()));
            self.totals(&Tracer::assuming_rows(rows.collect()), batch, purpose).ok()?.err()
        };
        let guessed = || guess(whole).filter(|_| parts.iter().all(|part| guess(part).is_some()));
        found.or_else(|| (!tracer.has_read_input()).then(guessed)?)
    }

    fn expect_additive(
        &self,
        whole: &Totals,
        parts: &[Batch],
        purpose: Purpose,
    ) -> Result<(), Mixing> {
        let mut traced = Vec::new();
        for part in parts {
            // A real pass would leave it out, and the comparison shows whether that matters.
            if purpose != Purpose::Predicting && self.targets_in(part).is_ok_and(|count| count == 0)
            {
                return Ok(());
            }
            let failed = |_| Mixing::unnamed("the model or the task fails on a part of a batch");
            let totals = self.totals(&Tracer::default(), part, purpose).map_err(failed)??;
            traced.push((examples_of(part), totals));
        }
        whole.iter().try_for_each(|(name, total)| {
            let own = |(examples, totals): &(_, Totals)| {
                (Clone::clone(examples), totals.get(name).cloned().unwrap_or_default())
            };
            total.expect_sum_of(&Vec::from_iter(traced.iter().map(own)))
        })
    }

    fn totals(
        &self,
        tracer: &Tracer,
        batch: &Batch,
        purpose: Purpose,
    ) -> Result<Result<Totals, Mixing>> {
        let pass = self.pass_for(purpose);
        tracer.run(|| {
            if purpose == Purpose::Predicting {
                let answers = tracer.answers(&self.answer(&pass, batch)?);
                return Ok(answers.map(|total| [("answers", total)].into()));
            }
            if self.targets_in(batch)? == 0 {
                return Ok(Ok(Totals::new()));
            }
            let sums = self.score(&pass, batch)?.sums;
            let total = |&(name, _): &(&'static str, _)| {
                let alike = sums.iter().filter(|(other, _)| *other == name);
                Ok((name, tracer.total(alike.map(|(_, sum)| sum))?))
            };
            Ok(sums.iter().map(total).collect())
        })
    }
}
