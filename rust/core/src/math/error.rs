//! What can go wrong in the engine.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the model is inconsistent: {0}")]
    Model(&'static str),
    #[error("the responses are inconsistent: {0}")]
    Responses(&'static str),
    #[error("no value satisfies all the constraints on parameter {parameter}")]
    Infeasible { parameter: usize },
    #[error("the parameters describe no distribution of profiles")]
    Distribution,
    #[error("interrupted")]
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;

pub(crate) fn require(condition: bool, otherwise: Error) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}
