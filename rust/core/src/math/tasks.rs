//! Parallel work whose result does not depend on the number of threads.

use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;

use crate::math::error::{Error, Result, require};

/// Raised from another thread to end a long computation.
#[derive(Default)]
pub struct Interrupt(AtomicBool);

impl Interrupt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        require(!self.0.load(Ordering::Relaxed), Error::Interrupted)
    }
}

/// For many short tasks. Outside a pool they run on the caller's thread.
pub(crate) fn map_in_pool<T: Sync, R: Send>(tasks: &[T], work: impl Fn(&T) -> R + Sync + Send) -> Vec<R> {
    if rayon::current_thread_index().is_none() {
        return tasks.iter().map(work).collect();
    }
    tasks.par_iter().with_min_len(4).map(work).collect()
}

/// Room for the partial results that wait to be merged.
const WAITING_BYTES: usize = 32 << 20;

/// Runs `work` on the pool's threads, and hands its results, of about `bytes` each, to `merge` in order.
/// Outside a pool it runs on the caller's thread.
pub fn in_order<T: Sync, R: Send>(
    tasks: &[T],
    bytes: usize,
    interrupt: &Interrupt,
    work: impl Fn(&T) -> Result<R> + Sync,
    mut merge: impl FnMut(&T, R),
) -> Result<()> {
    if rayon::current_thread_index().is_none() {
        return tasks.iter().try_for_each(|task| {
            interrupt.check()?;
            work(task).map(|result| merge(task, result))
        });
    }
    let wave = rayon::current_num_threads() * (WAITING_BYTES / bytes.max(1) / 8).max(1);
    for tasks in tasks.chunks(wave) {
        let run = |task| interrupt.check().and_then(|()| work(task));
        let results: Vec<R> = tasks.par_iter().with_max_len(1).map(run).collect::<Result<_>>()?;
        tasks.iter().zip(results).for_each(|(task, result)| merge(task, result));
    }
    Ok(())
}
