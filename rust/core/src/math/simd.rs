//! Vector arithmetic for the kernels. The instruction set is chosen at run time.

use std::f64::consts::{FRAC_1_SQRT_2, LOG2_E};
use std::sync::LazyLock;

use aligned_vec::{AVec, ConstAlign};
use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd};

/// Numbers that start on a cache line.
pub(crate) type Aligned = AVec<f64, ConstAlign<64>>;

pub(crate) fn zeros(len: usize) -> Aligned {
    aligned_vec::avec![[64]| 0.0; len]
}

/// The widest vectors that the processor has, unless `GDMKIT_VECTORS` names narrower ones.
pub(crate) fn vectors() -> Arch {
    static CHOSEN: LazyLock<Arch> = LazyLock::new(|| {
        let asked = std::env::var("GDMKIT_VECTORS").unwrap_or_default();
        let narrower = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Arch::V3),
            Some(Arch::Scalar),
        ];
        let named = narrower.into_iter().flatten().find(|&arch| name(arch).eq_ignore_ascii_case(&asked));
        named.unwrap_or_else(Arch::new)
    });
    *CHOSEN
}

/// The vector instructions in use.
pub fn instructions() -> &'static str {
    name(vectors())
}

fn name(arch: Arch) -> &'static str {
    match arch {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(_) => "AVX-512",
        #[cfg(target_arch = "x86_64")]
        Arch::V3(_) => "AVX2",
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(_) => "NEON",
        _ => "portable",
    }
}

/// exp(x) for x ≤ 709, to 2 ulp. Below the normal range it is zero.
#[inline(always)]
pub(crate) fn exp<S: Simd>(simd: S, x: S::f64s) -> S::f64s {
    const LN_2: [f64; 2] = [0.693_147_180_369_123_8, 1.908_214_929_270_587_7e-10];
    const FACTORIALS: [f64; 12] =
        [39916800.0, 3628800.0, 362880.0, 40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];
    // Adding 1.5 × 2⁵² rounds to an integer, and leaves its biased exponent in the low bits.
    let rounding = simd.splat_f64s(6_755_399_441_055_744.0 + 1023.0);
    let lowest = simd.splat_f64s(-707.0);
    let underflow = simd.less_than_f64s(x, lowest);
    let x = simd.max_f64s(x, lowest);
    let mut power = simd.mul_add_e_f64s(x, simd.splat_f64s(LOG2_E), rounding);
    let n = simd.sub_f64s(power, rounding);
    let r = simd.mul_add_e_f64s(n, simd.splat_f64s(-LN_2[0]), x);
    let r = simd.mul_add_e_f64s(n, simd.splat_f64s(-LN_2[1]), r);
    let mut series = simd.splat_f64s(1.0 / 479001600.0);
    for factorial in FACTORIALS {
        series = simd.mul_add_e_f64s(series, r, simd.splat_f64s(1.0 / factorial));
    }
    for bits in cast_slice_mut::<_, u64>(std::slice::from_mut(&mut power)) {
        *bits <<= 52;
    }
    simd.select_f64s(underflow, simd.splat_f64s(0.0), simd.mul_f64s(series, power))
}

/// ln(x) for a positive normal x, to 3 ulp.
#[inline(always)]
pub(crate) fn ln<S: Simd>(simd: S, x: S::f64s) -> S::f64s {
    const TWO_52: f64 = 4_503_599_627_370_496.0;
    // x = mantissa × 2^exponent, with the mantissa between √½ and √2.
    let mut mantissa = x;
    let mut exponent = x;
    for bits in cast_slice_mut::<_, u64>(std::slice::from_mut(&mut mantissa)) {
        *bits = (bits.wrapping_sub(FRAC_1_SQRT_2.to_bits()) & ((1 << 52) - 1)) + FRAC_1_SQRT_2.to_bits();
    }
    for bits in cast_slice_mut::<_, u64>(std::slice::from_mut(&mut exponent)) {
        *bits = bits.wrapping_add(1.0_f64.to_bits() - FRAC_1_SQRT_2.to_bits()) >> 52 | TWO_52.to_bits();
    }
    let exponent = simd.sub_f64s(exponent, simd.splat_f64s(TWO_52 + 1023.0));
    let one = simd.splat_f64s(1.0);
    let ratio = simd.div_f64s(simd.sub_f64s(mantissa, one), simd.add_f64s(mantissa, one));
    let square = simd.mul_f64s(ratio, ratio);
    let mut series = simd.splat_f64s(2.0 / 21.0);
    for odd in [19.0, 17.0, 15.0, 13.0, 11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        series = simd.mul_add_e_f64s(series, square, simd.splat_f64s(2.0 / odd));
    }
    simd.mul_add_e_f64s(exponent, simd.splat_f64s(std::f64::consts::LN_2), simd.mul_f64s(series, ratio))
}

/// Replaces logarithms by their exponentials relative to the largest, which it returns.
#[inline(always)]
pub(crate) fn exp_relative<S: Simd>(simd: S, values: &mut [f64]) -> f64 {
    let largest = max(simd, values);
    let shift = simd.splat_f64s(largest);
    let (head, tail) = S::as_mut_simd_f64s(values);
    for value in head {
        *value = exp(simd, simd.sub_f64s(*value, shift));
    }
    for value in tail {
        *value = (*value - largest).exp();
    }
    largest
}

#[inline(always)]
pub(crate) fn max<S: Simd>(simd: S, values: &[f64]) -> f64 {
    let (head, tail) = S::as_simd_f64s(values);
    let (fours, rest) = head.as_chunks::<4>();
    let mut best = [simd.splat_f64s(f64::NEG_INFINITY); 4];
    for four in fours {
        for i in 0..4 {
            best[i] = simd.max_f64s(best[i], four[i]);
        }
    }
    let mut best = simd.max_f64s(simd.max_f64s(best[0], best[1]), simd.max_f64s(best[2], best[3]));
    for &value in rest {
        best = simd.max_f64s(best, value);
    }
    tail.iter().fold(simd.reduce_max_f64s(best), |a, &b| a.max(b))
}

#[inline(always)]
pub(crate) fn sum<S: Simd>(simd: S, values: &[f64]) -> f64 {
    let (head, tail) = S::as_simd_f64s(values);
    let (fours, rest) = head.as_chunks::<4>();
    let mut sums = [simd.splat_f64s(0.0); 4];
    for four in fours {
        for i in 0..4 {
            sums[i] = simd.add_f64s(sums[i], four[i]);
        }
    }
    let mut total = simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
    for &value in rest {
        total = simd.add_f64s(total, value);
    }
    simd.reduce_sum_f64s(total) + tail.iter().sum::<f64>()
}

#[inline(always)]
pub(crate) fn dot<S: Simd>(simd: S, a: &[f64], b: &[f64]) -> f64 {
    let (a, a_tail) = S::as_simd_f64s(a);
    let (b, b_tail) = S::as_simd_f64s(b);
    let (a_fours, a_rest) = a.as_chunks::<4>();
    let (b_fours, b_rest) = b.as_chunks::<4>();
    let mut sums = [simd.splat_f64s(0.0); 4];
    for (a, b) in a_fours.iter().zip(b_fours) {
        for i in 0..4 {
            sums[i] = simd.mul_add_e_f64s(a[i], b[i], sums[i]);
        }
    }
    let mut total = simd.add_f64s(simd.add_f64s(sums[0], sums[1]), simd.add_f64s(sums[2], sums[3]));
    for (&a, &b) in a_rest.iter().zip(b_rest) {
        total = simd.mul_add_e_f64s(a, b, total);
    }
    simd.reduce_sum_f64s(total) + a_tail.iter().zip(b_tail).map(|(a, b)| a * b).sum::<f64>()
}

/// `into += factor × values`
#[inline(always)]
pub(crate) fn add_scaled<S: Simd>(simd: S, into: &mut [f64], factor: f64, values: &[f64]) {
    let (into, into_tail) = S::as_mut_simd_f64s(into);
    let (values, tail) = S::as_simd_f64s(values);
    let wide = simd.splat_f64s(factor);
    for (into, &value) in into.iter_mut().zip(values) {
        *into = simd.mul_add_e_f64s(wide, value, *into);
    }
    for (into, value) in into_tail.iter_mut().zip(tail) {
        *into += factor * value;
    }
}

/// `into = factor × a ∘ b`
#[inline(always)]
pub(crate) fn product<S: Simd>(simd: S, into: &mut [f64], factor: f64, a: &[f64], b: &[f64]) {
    let (into, into_tail) = S::as_mut_simd_f64s(into);
    let (a, a_tail) = S::as_simd_f64s(a);
    let (b, b_tail) = S::as_simd_f64s(b);
    let wide = simd.splat_f64s(factor);
    for ((into, &a), &b) in into.iter_mut().zip(a).zip(b) {
        *into = simd.mul_f64s(simd.mul_f64s(a, wide), b);
    }
    for ((into, a), b) in into_tail.iter_mut().zip(a_tail).zip(b_tail) {
        *into = a * factor * b;
    }
}

/// `into ∘= values`
#[inline(always)]
pub(crate) fn multiply<S: Simd>(simd: S, into: &mut [f64], values: &[f64]) {
    let (into, into_tail) = S::as_mut_simd_f64s(into);
    let (values, tail) = S::as_simd_f64s(values);
    for (into, &value) in into.iter_mut().zip(values) {
        *into = simd.mul_f64s(*into, value);
    }
    for (into, value) in into_tail.iter_mut().zip(tail) {
        *into *= value;
    }
}

#[inline(always)]
pub(crate) fn scale<S: Simd>(simd: S, values: &mut [f64], factor: f64) {
    let (head, tail) = S::as_mut_simd_f64s(values);
    for value in head {
        *value = simd.mul_f64s(*value, simd.splat_f64s(factor));
    }
    for value in tail {
        *value *= factor;
    }
}

/// The left factor of a matrix product: element (i, k) is `values[i × strides[0] + k × strides[1]]`.
#[derive(Clone, Copy)]
pub(crate) struct Strided<'a> {
    pub values: &'a [f64],
    pub strides: [usize; 2],
}

/// `out = a b`, or `out += a b` if `ADD`. Both `out` and `b` are row-major and `width` wide.
/// The rows of `out` come in fours and the width in pairs of vectors: eight sums fill the FMA pipes.
#[inline(always)]
pub(crate) fn matmul<S: Simd, const ADD: bool>(
    simd: S,
    out: &mut [f64],
    a: Strided,
    b: &[f64],
    width: usize,
) {
    const PANEL_DEPTH: usize = 64;
    const PANEL_BYTES: usize = 16 << 10;
    let rows = out.len() / width;
    let depth = b.len() / width;
    let pairs = width / (2 * S::F64_LANES);
    let [down, across] = a.strides;
    assert!(rows.is_multiple_of(4) && width == pairs * 2 * S::F64_LANES && rows > 0 && depth > 0);
    assert!((rows - 1) * down + (depth - 1) * across < a.values.len());
    let out: &mut [[S::f64s; 2]] = cast_slice_mut(out);
    let b: &[[S::f64s; 2]] = cast_slice(b);
    // A panel of `b` stays in the first cache while all the rows pass over it.
    let panel_depth = depth.min(PANEL_DEPTH);
    let panel_pairs = (PANEL_BYTES / size_of::<[S::f64s; 2]>() / panel_depth).max(1);
    for first_k in (0..depth).step_by(panel_depth) {
        for first_pair in (0..pairs).step_by(panel_pairs) {
            for (block, out) in out.chunks_exact_mut(4 * pairs).enumerate() {
                for pair in first_pair..pairs.min(first_pair + panel_pairs) {
                    let mut sums = [[simd.splat_f64s(0.0); 2]; 4];
                    if ADD || first_k > 0 {
                        for i in 0..4 {
                            sums[i] = out[i * pairs + pair];
                        }
                    }
                    for k in first_k..depth.min(first_k + panel_depth) {
                        // SAFETY: `b` has `depth × pairs` elements.
                        let right = unsafe { b.get_unchecked(k * pairs + pair) };
                        for (i, sums) in sums.iter_mut().enumerate() {
                            // SAFETY: the last element of `a` was asserted to be in bounds.
                            let left =
                                unsafe { *a.values.get_unchecked((4 * block + i) * down + k * across) };
                            let left = simd.splat_f64s(left);
                            sums[0] = simd.mul_add_e_f64s(left, right[0], sums[0]);
                            sums[1] = simd.mul_add_e_f64s(left, right[1], sums[1]);
                        }
                    }
                    for i in 0..4 {
                        out[i * pairs + pair] = sums[i];
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[pulp::with_simd(exponentials = vectors())]
    #[inline(always)]
    fn exponentials_with<S: Simd>(simd: S, values: Vec<f64>) -> Vec<f64> {
        let mut values = values;
        exp_relative(simd, &mut values);
        values
    }

    #[test]
    fn exp_matches_the_standard_library() {
        let points: Vec<f64> = (0..70_000).map(|i| -0.0101 * i as f64).collect();
        for (x, y) in points.iter().zip(exponentials(points.clone())) {
            assert!((y / x.exp() - 1.0).abs() < 1e-15, "{x}");
        }
    }

    #[test]
    fn ln_matches_the_standard_library() {
        for x in (-70_000..70_000).map(|i| (0.0101 * f64::from(i)).exp()) {
            assert!((ln(pulp::Scalar, x) - x.ln()).abs() <= 1e-15 * x.ln().abs(), "{x}");
        }
    }

    #[test]
    fn exp_of_minus_infinity_is_zero() {
        let values = [0.0, f64::NEG_INFINITY, -800.0, -1e300].repeat(4);
        assert_eq!(exponentials(values), [1.0, 0.0, 0.0, 0.0].repeat(4));
    }
}
