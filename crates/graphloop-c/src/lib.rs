//! The C interface of graphloop, from which `include/graphloop/graphloop.h` is generated.
