//! What the tests of every layer share.

use std::fmt::Debug;

/// The tolerance is absolute for values under 1, and relative for larger ones.
#[track_caller]
pub fn assert_close(actual: &[f64], expected: &[f64], tolerance: f64, case: impl Debug) {
    assert_eq!(actual.len(), expected.len(), "{case:?}");
    for (at, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let close = (actual - expected).abs() <= tolerance * expected.abs().max(1.0);
        assert!(close, "{case:?}, entry {at}: {actual} against {expected}");
    }
}

/// The gradient by central differences.
pub fn differences(x: &[f64], function: impl Fn(&[f64]) -> f64) -> Vec<f64> {
    const STEP: f64 = 1e-6;
    let moved = |index: usize, step: f64| {
        let mut x = x.to_vec();
        x[index] += step;
        function(&x)
    };
    (0..x.len()).map(|index| (moved(index, STEP) - moved(index, -STEP)) / (2.0 * STEP)).collect()
}
