//! The errors that both backends make themselves.

use crate::{DriverError, Failure, RawNode, Result};

/// An error that no driver call gave.
pub(crate) fn refusal(
    call: &'static str,
    failure: Failure,
    name: &str,
    detail: impl Into<String>,
) -> DriverError {
    DriverError {
        call,
        code: 0,
        name: name.into(),
        failure,
        detail: Some(detail.into()),
        node: None,
    }
}

pub(crate) fn unsupported(call: &'static str, detail: impl Into<String>) -> DriverError {
    refusal(call, Failure::NotSupported, "not supported", detail)
}

pub(crate) fn missing_symbol(symbol: &'static str, library: &str) -> DriverError {
    let detail = format!("{library} has no {symbol}");
    refusal(symbol, Failure::DriverTooOld, "missing symbol", detail)
}

pub(crate) fn check_ordinal(call: &'static str, ordinal: usize, count: usize) -> Result<()> {
    if ordinal < count {
        return Ok(());
    }
    let detail = format!("device {ordinal} was asked for, and the driver has {count}");
    Err(refusal(call, Failure::NoDevice, "no such device", detail))
}

pub(crate) fn cannot_copy(node_type: i32) -> DriverError {
    unsupported("add_node", format!("a node of type {node_type} cannot be copied"))
}

/// Adds a log or a reason to an error, unless it is blank.
pub(crate) fn explained(error: DriverError, detail: &str) -> DriverError {
    let detail = detail.trim();
    DriverError { detail: (!detail.is_empty()).then(|| detail.to_owned()), ..error }
}

pub(crate) fn too_old(call: &'static str, found: &str, oldest: &str) -> DriverError {
    let detail = format!("it is for {found}, and {oldest} is needed");
    refusal(call, Failure::DriverTooOld, "driver too old", detail)
}

/// Names the node at fault, unless the handle is null.
pub(crate) fn at(node: RawNode, error: DriverError) -> DriverError {
    DriverError { node: (node.0 != 0).then_some(node), ..error }
}
