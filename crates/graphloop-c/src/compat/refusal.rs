//! A failure, as the code that the runtime would give and the cause that it would not.

use graphloop_driver::{DriverError, Failure, RawNode};

pub const INVALID_VALUE: i32 = 1;
pub const NOT_READY: i32 = 600;
pub const NOT_SUPPORTED: i32 = 801;
pub const UPDATE_FAILURE: i32 = 910;
pub const UNKNOWN: i32 = 999;

/// Values of `cudaGraphInstantiateResult` and `cudaGraphExecUpdateResult`.
pub mod result {
    pub const ERROR: i32 = 1;

    pub const INVALID_STRUCTURE: i32 = 2;
    pub const NODE_NOT_SUPPORTED: i32 = 3;
    pub const HANDLE_UNUSED: i32 = 5;

    pub const TOPOLOGY_CHANGED: i32 = 2;
    pub const NODE_TYPE_CHANGED: i32 = 3;
    pub const CHANGE_NOT_SUPPORTED: i32 = 6;
}

pub type Result<T = ()> = std::result::Result<T, Refusal>;

pub struct Refusal {
    pub code: i32,
    pub cause: String,
    /// What an instantiation or an update reports besides: a [`result`], and the node at fault.
    pub result: i32,
    pub node: RawNode,
    /// Whether CUDA's own conditional nodes would not have failed here.
    pub is_limit: bool,
}

impl Refusal {
    pub fn new(code: i32, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into(), result: result::ERROR, node: RawNode(0), is_limit: false }
    }

    pub fn invalid(cause: impl Into<String>) -> Self {
        Self::new(INVALID_VALUE, cause)
    }

    pub fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(NOT_SUPPORTED, cause)
    }

    pub fn limit(cause: impl Into<String>) -> Self {
        Self { is_limit: true, ..Self::unsupported(cause) }
    }

    pub fn at(self, result: i32, node: Option<RawNode>) -> Self {
        Self { result, node: node.unwrap_or(RawNode(0)), ..self }
    }
}

impl From<DriverError> for Refusal {
    fn from(error: DriverError) -> Self {
        Self::new(error.code, error.to_string())
    }
}

impl From<graphloop::Error> for Refusal {
    fn from(error: graphloop::Error) -> Self {
        match error.call().zip(error.code()) {
            Some((call, (code, name))) => Self::new(code, format!("{call}: {name}")),
            None => Self { is_limit: true, ..Self::new(UNKNOWN, error.to_string()) },
        }
    }
}

/// The error of a call to the runtime.
pub fn failed(call: &'static str, code: i32, name: String) -> DriverError {
    DriverError { call, code, name, failure: Failure::Other, detail: None, node: None }
}
