//! Records GPU work with its loops and branches.
