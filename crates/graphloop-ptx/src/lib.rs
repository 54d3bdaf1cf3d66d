//! Gives each kernel of a PTX module a guardable twin.
