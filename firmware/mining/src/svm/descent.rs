//! Dual coordinate descent (Hsieh et al., 2008).

use super::WEIGHT_FRACTION_BITS;
use crate::ensemble::sample::shuffle;
use crate::fixed::Divisor;
use crate::random::SeededRng;
use alloc::vec;
use alloc::vec::Vec;
use core::iter::zip;

const ONE: i64 = 1 << WEIGHT_FRACTION_BITS;

/// Descent has converged once every projected gradient is below this magnitude.
const TOLERANCE: i64 = ONE / 32;

const MIN_EPOCHS: usize = 10;
const MAX_EPOCHS: usize = 1000;

/// Within the epoch bounds, descent runs for about this many weight-feature multiplications.
const TARGET_MULTIPLICATIONS: usize = 1 << 24;

/// The minimum number of steps between the weight vectors that are averaged.
const AVERAGING_INTERVAL: usize = 32;

/// The dot product of `features`, which have `SHIFT` fractional bits, and a prefix of `weights`.
#[inline(always)]
pub fn dot_product<const SHIFT: u32>(weights: &[i32], features: &[impl Copy + Into<i64>]) -> i64 {
    zip(weights, features).map(|(&w, &x)| i64::from(w) * x.into()).sum::<i64>() >> SHIFT
}

/// Returns the `width` weights of a binary SVM. The last is the bias.
///
/// `get_example(row)` returns whether the row is positive, its dense features, and the indices of
/// its one-hot features. If descent does not converge, the result is the mean of the weights over
/// the second half of the epochs.
pub fn run_coordinate_descent<
    'a,
    const SHIFT: u32,
    X: Copy + Into<i64> + 'a,
    Ones: Iterator<Item = usize> + Clone,
>(
    row_count: usize,
    width: usize,
    rng: &mut SeededRng,
    get_example: impl Fn(usize) -> (bool, &'a [X], Ones),
) -> Vec<i32> {
    // The second derivative for each dual variable, in units of 2^-10: ‖x‖² + 1 (bias) + 1 / 2C.
    let curvature = |row| {
        let (_, dense, one_hot_indices) = get_example(row);
        let squares: u64 = dense.iter().map(|&x| x.into().pow(2) as u64).sum();
        Divisor::new(
            (squares >> (2 * SHIFT - 10)) as u32
                + ((one_hot_indices.count() as u32) << 10)
                + (3 << 9),
        )
    };
    let curvatures: Vec<Divisor> = (0..row_count).map(curvature).collect();
    let mut weights = vec![0i32; width];
    let mut duals = vec![0i32; row_count];
    let mut sums = vec![0i64; width];
    let mut summed_count = 0;
    let mut order: Vec<u16> = (0..row_count as u16).collect();
    let (_, dense, one_hot_indices) = get_example(0);
    let epochs = (TARGET_MULTIPLICATIONS / row_count / (dense.len() + one_hot_indices.count() + 1))
        .clamp(MIN_EPOCHS, MAX_EPOCHS);
    for epoch in 0..epochs {
        let mut max_gradient = 0;
        shuffle(&mut order, rng);
        for (step, row) in order.iter().map(|&row| usize::from(row)).enumerate() {
            if step % AVERAGING_INTERVAL.max(width / 8) == 0 && 2 * epoch >= epochs {
                zip(&mut sums, &weights).for_each(|(sum, &weight)| *sum += i64::from(weight));
                summed_count += 1;
            }
            let (is_positive, dense, one_hot_indices) = get_example(row);
            let one_hot_indices = one_hot_indices.chain([width - 1]);
            let margin = dot_product::<SHIFT>(&weights, dense)
                + one_hot_indices.clone().map(|index| i64::from(weights[index])).sum::<i64>();
            let dual = &mut duals[row];
            let gradient = ONE - if is_positive { margin } else { -margin } - i64::from(*dual / 2);
            if *dual == 0 && gradient <= 0 {
                continue;
            }
            max_gradient = max_gradient.max(gradient.abs());
            let step_size =
                curvatures[row].divide(gradient.unsigned_abs().min(1 << 28) << 10) as i32;
            let change = if gradient > 0 { step_size } else { -step_size.min(*dual) };
            *dual = dual.saturating_add(change);
            let change = if is_positive { change } else { -change };
            for (weight, &x) in zip(&mut weights, dense) {
                let product = i64::from(change) * x.into() + (1 << (SHIFT - 1));
                *weight = weight.wrapping_add((product >> SHIFT) as i32);
            }
            one_hot_indices.for_each(|index| weights[index] = weights[index].wrapping_add(change));
        }
        if max_gradient < TOLERANCE {
            return weights;
        }
    }
    zip(&mut weights, sums).for_each(|(weight, sum)| *weight = (sum / summed_count) as i32);
    weights
}
