//! The one way by which an array enters the engine. `clippy.toml` bars the others.

#![allow(clippy::disallowed_types)]

use std::ops::{Deref, Range};

use numpy::ndarray::Dimension;
use numpy::{Element, Ix1, PyArray, PyArray1, PyArrayMethods, PyReadonlyArray, PyUntypedArrayMethods};
use pyo3::prelude::*;

/// An array whose `as_slice` gives its values row by row. It is a copy only if the caller's is
/// strided, or misaligned, as one that came over a network can be.
pub struct Input<'py, T: Element, D: Dimension = Ix1>(PyReadonlyArray<'py, T, D>);

pub type Vector<'py> = Input<'py, f64>;

/// A vector on its way back to Python.
pub type Array<'py, T = f64> = Bound<'py, PyArray1<T>>;

/// Python gives a range of rows or items as its start and stop.
pub fn range((start, stop): (usize, usize)) -> Range<usize> {
    start..stop
}

impl<'a, 'py, T: Element + 'a, D: Dimension + 'a> FromPyObject<'a, 'py> for Input<'py, T, D> {
    type Error = PyErr;

    fn extract(object: Borrowed<'a, 'py, PyAny>) -> PyResult<Self> {
        let mut array = object.cast::<PyArray<T, D>>()?.to_owned();
        if !(array.is_aligned() && array.is_c_contiguous()) {
            array = array.call_method1("copy", ("C",))?.cast_into()?;
        }
        Ok(Self(array.try_readonly()?))
    }
}

impl<'py, T: Element, D: Dimension> Deref for Input<'py, T, D> {
    type Target = PyReadonlyArray<'py, T, D>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
