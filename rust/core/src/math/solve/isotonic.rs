//! Weighted isotonic regression on a partial order, by recursive partitioning (Luss, Rosset and Shahar, 2012).
//!
//! A block is split into the upper set whose values lie furthest above the block's mean, and the rest. That
//! set is a minimum cut, found by pushing each node's excess up the order to nodes that fall short.

/// Pairs of a lower and a higher node.
#[derive(Debug)]
pub(crate) struct Order {
    pairs: Vec<(usize, usize)>,
    /// For each node, the pairs that it is in.
    pairs_of: Vec<Vec<usize>>,
}

impl Order {
    pub fn new(nodes: usize, pairs: Vec<(usize, usize)>) -> Self {
        let mut pairs_of = vec![Vec::new(); nodes];
        for (pair, &(low, high)) in pairs.iter().enumerate() {
            pairs_of[low].push(pair);
            pairs_of[high].push(pair);
        }
        Self { pairs, pairs_of }
    }

    pub fn is_broken_by(&self, values: &[f64]) -> bool {
        self.pairs.iter().any(|&(low, high)| values[low] > values[high])
    }

    /// Replaces the values by the nearest that keep the order, in least squares with positive weights.
    pub fn pool(&self, values: &mut [f64], weights: &[f64]) {
        if !self.is_broken_by(values) {
            return;
        }
        let mut network = Network::new(self);
        // A block's bounds are the means at which it was split off. They keep rounding from breaking the order.
        let mut blocks = vec![((0..values.len()).collect::<Vec<_>>(), f64::NEG_INFINITY, f64::INFINITY)];
        while let Some((nodes, lowest, highest)) = blocks.pop() {
            let weight: f64 = nodes.iter().map(|&node| weights[node]).sum();
            let sum: f64 = nodes.iter().map(|&node| weights[node] * values[node]).sum();
            let mean = (sum / weight).max(lowest).min(highest);
            let (upper, lower) = network.split(&nodes, |node| weights[node] * (values[node] - mean));
            if upper.is_empty() || lower.is_empty() {
                nodes.iter().for_each(|&node| values[node] = mean);
            } else {
                blocks.push((lower, lowest, mean));
                blocks.push((upper, mean, highest));
            }
        }
    }
}

/// A flow within one block. It may go up a pair without limit, and back down as far as it went up.
struct Network<'a> {
    order: &'a Order,
    flows: Vec<f64>,
    excess: Vec<f64>,
    /// The block's nodes that the present search has not reached, and that are not known to be upper.
    open: Vec<bool>,
    /// The nodes that it has reached, and for each node the pair by which it did.
    reached: Vec<usize>,
    reached_by: Vec<usize>,
}

impl<'a> Network<'a> {
    fn new(order: &'a Order) -> Self {
        let nodes = order.pairs_of.len();
        Self {
            order,
            flows: vec![0.0; order.pairs.len()],
            excess: vec![0.0; nodes],
            open: vec![false; nodes],
            reached: Vec::with_capacity(nodes),
            reached_by: vec![0; nodes],
        }
    }

    /// The upper set with the largest sum of excess, and the other nodes.
    fn split(&mut self, nodes: &[usize], excess: impl Fn(usize) -> f64) -> (Vec<usize>, Vec<usize>) {
        for &node in nodes {
            self.excess[node] = excess(node);
            self.open[node] = true;
            self.order.pairs_of[node].iter().for_each(|&pair| self.flows[pair] = 0.0);
        }
        for &source in nodes {
            while self.open[source] && self.excess[source] > 0.0 {
                // If no shortfall is in reach, all that is in reach is upper, and stays closed.
                if let Some(sink) = self.nearest_shortfall(source) {
                    self.push(source, sink);
                    self.reached.iter().for_each(|&node| self.open[node] = true);
                }
            }
        }
        let sides = nodes.iter().partition(|&&node| !self.open[node]);
        nodes.iter().for_each(|&node| self.open[node] = false);
        sides
    }

    fn nearest_shortfall(&mut self, source: usize) -> Option<usize> {
        self.reached.clear();
        self.reached.push(source);
        self.open[source] = false;
        let mut next = 0;
        while let Some(&node) = self.reached.get(next) {
            next += 1;
            for &pair in &self.order.pairs_of[node] {
                let (low, high) = self.order.pairs[pair];
                let other = low + high - node;
                if self.open[other] && (other == high || self.flows[pair] > 0.0) {
                    self.open[other] = false;
                    self.reached.push(other);
                    self.reached_by[other] = pair;
                    if self.excess[other] < 0.0 {
                        return Some(other);
                    }
                }
            }
        }
        None
    }

    /// Sends as much as the path by which the sink was reached can carry.
    fn push(&mut self, source: usize, sink: usize) {
        let mut amount = self.excess[source].min(-self.excess[sink]);
        let mut node = sink;
        while node != source {
            let pair = self.reached_by[node];
            let (low, high) = self.order.pairs[pair];
            if node == low {
                amount = amount.min(self.flows[pair]);
            }
            node = low + high - node;
        }
        node = sink;
        while node != source {
            let pair = self.reached_by[node];
            let (low, high) = self.order.pairs[pair];
            self.flows[pair] += if node == high { amount } else { -amount };
            node = low + high - node;
        }
        self.excess[source] -= amount;
        self.excess[sink] += amount;
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_pcg::Pcg64;

    use super::*;
    use crate::math::solve::{Row, Skyline, constrained_step};
    use crate::math::testing::assert_close;

    #[test]
    fn pooling_solves_the_quadratic_programme() {
        for seed in 0..200 {
            let mut random = Pcg64::seed_from_u64(seed);
            let skills = 1 + seed as usize % 5;
            let nodes = 1 << skills;
            let steps = (0..nodes).flat_map(|low| (0..skills).map(move |skill| (low, low | 1 << skill)));
            let pairs: Vec<(usize, usize)> = steps.filter(|(low, high)| low != high).collect();
            let rise = random.random::<f64>() / 3.0;
            let mut values: Vec<f64> =
                (0..nodes).map(|node| random.random::<f64>() + rise * f64::from(node.count_ones())).collect();
            let weights: Vec<f64> = (0..nodes).map(|_| 10f64.powf(4.0 * random.random::<f64>())).collect();

            let row = |&(low, high): &(usize, usize)| Row {
                terms: vec![(low, -1.0), (high, 1.0)],
                bound: 0.0,
                equality: false,
            };
            let rows: Vec<Row> = pairs.iter().map(row).collect();
            let mut metric = Skyline::identity(nodes);
            (0..nodes).for_each(|node| *metric.at(node, node) = weights[node]);
            assert!(metric.factor());
            let expected = constrained_step(&metric, values.clone(), &rows, &vec![0.0; rows.len()]).unwrap();

            let order = Order::new(nodes, pairs);
            order.pool(&mut values, &weights);
            assert!(!order.is_broken_by(&values), "seed {seed}");
            assert_close(&values, &expected, 1e-6, seed);
        }
    }
}
