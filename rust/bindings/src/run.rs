//! Runs the engine on its own threads, while the caller's watches for Ctrl-C.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gdmkit_core::{Error, Interrupt, Result};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

pyo3::import_exception!(gdmkit.base.errors, GdmkitError);
pyo3::import_exception!(gdmkit.base.errors, InputError);

thread_local! {
    static THREADS: Cell<usize> = const { Cell::new(0) };
}

/// Sets the number of threads for this thread's calls, and returns the number before. Zero takes
/// every CPU that affinity and quotas allow.
#[pyfunction]
pub fn set_threads(threads: usize) -> usize {
    THREADS.replace(threads)
}

/// The pool of the last call, unless that had another size or was made before a fork.
fn pool() -> PyResult<Arc<ThreadPool>> {
    struct Kept {
        process: u32,
        threads: usize,
        pool: Arc<ThreadPool>,
    }
    static KEPT: Mutex<Option<Kept>> = Mutex::new(None);
    let process = std::process::id();
    let threads = THREADS.get();
    let mut kept = KEPT.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    match kept.take() {
        // Its threads do not exist in this process, and cannot be told to stop.
        Some(inherited) if inherited.process != process => std::mem::forget(inherited),
        Some(same) if same.threads == threads => return Ok(kept.insert(same).pool.clone()),
        _ => {}
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "gdmkit-engine".into()).build();
    let pool = pool.map_err(|error| GdmkitError::new_err(format!("cannot start the threads: {error}")))?;
    Ok(kept.insert(Kept { process, threads, pool: Arc::new(pool) }).pool.clone())
}

fn exception(error: Error) -> PyErr {
    match error {
        Error::Interrupted => PyKeyboardInterrupt::new_err(()),
        _ => InputError::new_err(error.to_string()),
    }
}

fn outcome<T>(caught: std::thread::Result<Result<T>>) -> PyResult<T> {
    let finished = caught.map_err(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        GdmkitError::new_err(format!(
            "a fault in gdmkit's engine; please report it: {}",
            text.unwrap_or("unknown")
        ))
    })?;
    finished.map_err(exception)
}

/// For short work that needs no threads.
pub fn here<T>(work: impl FnOnce() -> Result<T>) -> PyResult<T> {
    outcome(catch_unwind(AssertUnwindSafe(work)))
}

pub fn run<T: Send>(py: Python<'_>, work: impl FnOnce(&Interrupt) -> Result<T> + Send) -> PyResult<T> {
    let pool = pool()?;
    let interrupt = &Interrupt::default();
    py.detach(|| {
        let (sender, receiver) = channel();
        pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(interrupt))))));
            loop {
                match receiver.recv_timeout(Duration::from_millis(50)) {
                    Ok(caught) => return outcome(caught),
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(|py| py.check_signals()).inspect_err(|_| interrupt.raise())?;
                    }
                    Err(RecvTimeoutError::Disconnected) => return Err(exception(Error::Interrupted)),
                }
            }
        })
    })
}
