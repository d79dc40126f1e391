//! Tail probabilities for tests and intervals.

use statrs::distribution::{ChiSquared, ContinuousCDF, Discrete, Poisson, StudentsT};

/// P(Z ≥ z) under the standard normal.
pub fn normal_sf(z: f64) -> f64 {
    statrs::function::erf::erfc(z / std::f64::consts::SQRT_2) / 2.0
}

/// P(χ² ≥ statistic). NaN unless `df` is positive.
pub fn chi_square_sf(statistic: f64, df: f64) -> f64 {
    match ChiSquared::new(df) {
        Ok(distribution) if !statistic.is_nan() => distribution.sf(statistic),
        _ => f64::NAN,
    }
}

/// P(χ² ≥ statistic) with noncentrality λ: Σ Poisson(k; λ / 2) × P(χ² with df + 2k ≥ statistic).
pub fn noncentral_chi_square_sf(statistic: f64, df: f64, noncentrality: f64) -> f64 {
    let mean = noncentrality / 2.0;
    let Ok(poisson) = Poisson::new(mean) else { return chi_square_sf(statistic, df) };
    // The terms vary smoothly, so a few in each standard deviation stand for them all.
    let reach = 10.0 * mean.sqrt() + 20.0;
    let step = (mean.sqrt() / 4.0).max(1.0) as usize;
    let mut tail = 0.0;
    let mut total = 0.0;
    for count in ((mean - reach).max(0.0) as u64..=(mean + reach) as u64).step_by(step) {
        let weight = poisson.ln_pmf(count).exp();
        tail += weight * chi_square_sf(statistic, df + 2.0 * count as f64);
        total += weight;
    }
    tail / total
}

/// P(|T| ≥ |statistic|) under Student's t. NaN unless `df` is positive.
pub fn t_tail(statistic: f64, df: f64) -> f64 {
    match StudentsT::new(0.0, 1.0, df) {
        Ok(distribution) if !statistic.is_nan() => 2.0 * distribution.sf(statistic.abs()),
        _ => f64::NAN,
    }
}

/// The t with P(|T| ≥ t) = `level`. NaN unless `df` is positive and `level` lies between 0 and 1.
pub fn t_critical(df: f64, level: f64) -> f64 {
    if !(df > 0.0 && level > 0.0 && level < 1.0) {
        return f64::NAN;
    }
    // By bisection: the quantile of statrs 0.18 is 1.83 for 1.96 at ten million degrees of freedom.
    let mut low = 0.0;
    let mut high = 1.0;
    while t_tail(high, df) > level {
        high *= 2.0;
    }
    for _ in 0..f64::MANTISSA_DIGITS {
        let middle = (low + high) / 2.0;
        if t_tail(middle, df) > level {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

/// The place at which the running sum of the amounts passes `point`, and how far into that amount it lies.
/// If rounding leaves the point beyond them all, it is the last place with an amount.
#[inline(always)]
pub(crate) fn pick(amounts: impl Iterator<Item = f64>, mut point: f64) -> (usize, f64) {
    let mut last = 0;
    for (place, amount) in amounts.enumerate() {
        if point < amount {
            return (place, point);
        }
        point -= amount;
        if amount > 0.0 {
            last = place;
        }
    }
    (last, 0.0)
}
