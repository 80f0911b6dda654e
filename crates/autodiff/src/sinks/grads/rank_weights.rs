//! What each rank weighs in a reduction, from the means that its losses were made of.

use super::basis::{Basis, contradiction};
use super::noted::{Noted, is_same, line};
use crate::recording::means::{Copies, Kind, Mean};

impl Basis {
    /// The factor on each rank's own weight, which is its count or else 1.
    ///
    /// # Errors
    /// If no factors give the gradient of the whole batch.
    pub fn of_ranks(ranks: &[Self]) -> Result<Vec<f64>, String> {
        match ranks.iter().any(|rank| rank.is_weighed) {
            true => of_weighed(ranks),
            false => of_unweighed(ranks),
        }
    }
}

fn of_weighed(ranks: &[Basis]) -> Result<Vec<f64>, String> {
    let all = || ranks.iter().flat_map(|rank| &rank.means);
    if let Some(first) = all().next().filter(|_| ranks.iter().all(|rank| !rank.is_mixed)) {
        let is_like_first = |noted: &Noted| {
            (noted.mean.site, noted.mean.outer) == (first.mean.site, first.mean.outer)
                && noted.has_factor_of(first)
        };
        if all().all(is_like_first) {
            return Ok(relative(ranks.iter().map(|rank| rank.means.first().map(Noted::size))));
        }
        let is_elsewhere = |noted: &&Noted| noted.mean.site != first.mean.site;
        let mut firsts = ranks.iter().filter_map(|rank| rank.means.first()).filter(is_elsewhere);
        if let Some(other) = firsts.find(|noted| noted.counts_other_labels(first)) {
            return Err(contradiction(other.mean.site));
        }
    }
    let mut together = Basis::default();
    for rank in ranks {
        together.check(&rank.means).map_err(contradiction)?;
        if rank.is_reweighed {
            return Err(contradiction(rank.means.first().map_or(0, |noted| noted.mean.site)));
        }
    }
    Ok(vec![1.0; ranks.len()])
}

fn of_unweighed(ranks: &[Basis]) -> Result<Vec<f64>, String> {
    let means_of = |rank: &Basis| -> Vec<Mean> {
        rank.means.iter().map(|noted| noted.mean).filter(|mean| mean.kind != Kind::Sum).collect()
    };
    let noting: Vec<_> = ranks.iter().map(means_of).filter(|means| !means.is_empty()).collect();
    let Some(first) = noting.first() else { return Ok(vec![1.0; ranks.len()]) };
    let is_common = |m: &&Mean| noting.iter().all(|of| of.iter().any(|own| own.site == m.site));
    let Some(common) = first.iter().find(is_common) else {
        return match noting.iter().all(|means| is_same(means[0].total(), first[0].total())) {
            true => Ok(vec![1.0; ranks.len()]),
            false => Err(unclear(first[0].site)),
        };
    };
    let sizes = sizes_at(ranks, common.site);
    // A rank whose first pass was empty weighs nothing, which would drop its later ones.
    let has_data = |&(size, _): &(f64, f64)| size > 0.0;
    if sizes.iter().any(|own| own.iter().any(has_data) && !has_data(&own[0])) {
        return Err(unclear(common.site));
    }
    let weights = relative(sizes.iter().map(|sizes| Some(sizes.first()?.0)));

    let are_equal = weights.iter().all(|&weight| weight == 1.0);
    let all = ranks.iter().flat_map(|rank| &rank.means);
    let mut sites: Vec<u64> = all.map(|noted| noted.mean.site).collect();
    sites.sort_unstable();
    sites.dedup();
    for site in sites {
        // The first pass of each rank is one batch, the second passes are another, and so on.
        let mut seen: Vec<(f64, f64)> = Vec::new();
        for (sizes, &weight) in sizes_at(ranks, site).into_iter().zip(&weights) {
            for (pass, (size, factor)) in sizes.into_iter().enumerate().filter(|_| weight > 0.0) {
                let own = (size / weight, factor);
                let (size, factor) = *seen.get(pass).unwrap_or(&own);
                seen.extend((pass == seen.len()).then_some(own));
                // Between equal batches, a factor of each rank's own is a weight, as in mixup.
                if !(is_same(size, own.0) && (are_equal || is_same(factor, own.1))) {
                    return Err(unclear(site));
                }
            }
        }
    }
    Ok(weights)
}

/// For each rank and each of its passes, what the mean at `site` is over, and its factor.
fn sizes_at(ranks: &[Basis], site: u64) -> Vec<Vec<(f64, f64)>> {
    let at = |rank: &Basis| -> Vec<Mean> {
        rank.means.iter().map(|noted| noted.mean).filter(|mean| mean.site == site).collect()
    };
    let ranks: Vec<Vec<Mean>> = ranks.iter().map(at).collect();
    let all = || ranks.iter().flatten();
    let scaled = |mean: &Mean| mean.total() / mean.factor;
    let first = all().next().map_or(0.0, scaled);
    // The program has made up for unequal divisors by itself.
    let is_evened = all().all(|mean| is_same(scaled(mean), first));
    let is_ragged = all().any(|mean| mean.copies == Copies::Ragged);
    let size = |mean: &Mean| match mean.outer {
        _ if is_evened && first != 0.0 => (1.0, 1.0),
        Some(items) if is_ragged => (items, mean.factor),
        _ => (mean.total(), mean.factor),
    };
    ranks.iter().map(|means| means.iter().map(size).collect()).collect()
}

fn unclear(site: u64) -> String {
    format!(
        "the term on line {} has divisors or factors for which no one weight for each rank gives \
         the gradient of the whole batch. Open each micro-batch with `batch`, or choose the weights \
         yourself with `weigh`",
        line(site)
    )
}

/// Each size over the largest, so that equal ones are exactly 1. A rank with none counts as 1.
fn relative(sizes: impl Iterator<Item = Option<f64>> + Clone) -> Vec<f64> {
    let largest = sizes.clone().flatten().fold(0.0, f64::max);
    let over_largest = |size: f64| if size == largest { 1.0 } else { size / largest };
    sizes.map(|size| size.map_or(1.0, over_largest)).collect()
}
