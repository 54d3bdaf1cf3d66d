//! The names and meanings of CUDA's result codes.

use crate::{DriverError, Failure};

/// The error of a call that answered `code`.
pub(crate) fn cuda_error(call: &'static str, code: i32) -> DriverError {
    let (name, failure) = match describe(code) {
        Some((name, failure)) => (format!("CUDA_ERROR_{name}"), failure),
        None => (format!("CUDA error {code}"), Failure::Other),
    };
    DriverError { call, code, name, failure, detail: None, node: None }
}

macro_rules! codes {
    ($($failure:ident { $($name:ident = $code:literal),* $(,)? })*) => {
        $($(pub(crate) const $name: i32 = $code;)*)*

        fn describe(code: i32) -> Option<(&'static str, Failure)> {
            match code {
                $($($name => Some((stringify!($name), Failure::$failure)),)*)*
                _ => None,
            }
        }
    };
}

codes! {
    NoDriver {
        STUB_LIBRARY = 34,
        SYSTEM_DRIVER_MISMATCH = 803,
        COMPAT_NOT_SUPPORTED_ON_DEVICE = 804,
    }
    DriverTooOld { CALL_REQUIRES_NEWER_DRIVER = 36 }
    NoDevice { DEVICE_UNAVAILABLE = 46, NO_DEVICE = 100, INVALID_DEVICE = 101 }
    OutOfMemory { OUT_OF_MEMORY = 2 }
    BadImage {
        INVALID_IMAGE = 200,
        NO_BINARY_FOR_GPU = 209,
        INVALID_PTX = 218,
        UNSUPPORTED_PTX_VERSION = 222,
        INVALID_SOURCE = 300,
        SHARED_OBJECT_SYMBOL_NOT_FOUND = 302,
        SHARED_OBJECT_INIT_FAILED = 303,
    }
    NotFound { NOT_FOUND = 500 }
    CaptureUnsupported {
        STREAM_CAPTURE_UNSUPPORTED = 900,
        STREAM_CAPTURE_MERGE = 902,
        STREAM_CAPTURE_ISOLATION = 905,
        STREAM_CAPTURE_IMPLICIT = 906,
        CAPTURED_EVENT = 907,
    }
    CaptureInvalidated { STREAM_CAPTURE_INVALIDATED = 901 }
    CaptureUnjoined { STREAM_CAPTURE_UNJOINED = 904 }
    ContextLost {
        ECC_UNCORRECTABLE = 214,
        NVLINK_UNCORRECTABLE = 220,
        CONTAINED = 226,
        ILLEGAL_ADDRESS = 700,
        LAUNCH_TIMEOUT = 702,
        CONTEXT_IS_DESTROYED = 709,
        ASSERT = 710,
        HARDWARE_STACK_ERROR = 714,
        ILLEGAL_INSTRUCTION = 715,
        MISALIGNED_ADDRESS = 716,
        INVALID_ADDRESS_SPACE = 717,
        INVALID_PC = 718,
        LAUNCH_FAILED = 719,
        TENSOR_MEMORY_LEAK = 721,
        MPS_CLIENT_TERMINATED = 810,
        EXTERNAL_DEVICE = 911,
    }
    NotSupported { NOT_SUPPORTED = 801 }
    Other {
        INVALID_VALUE = 1,
        NOT_INITIALIZED = 3,
        DEINITIALIZED = 4,
        INVALID_CONTEXT = 201,
        UNSUPPORTED_LIMIT = 215,
        JIT_COMPILER_NOT_FOUND = 221,
        JIT_COMPILATION_DISABLED = 223,
        FILE_NOT_FOUND = 301,
        OPERATING_SYSTEM = 304,
        INVALID_HANDLE = 400,
        ILLEGAL_STATE = 401,
        LOSSY_QUERY = 402,
        NOT_READY = 600,
        LAUNCH_OUT_OF_RESOURCES = 701,
        COOPERATIVE_LAUNCH_TOO_LARGE = 720,
        NOT_PERMITTED = 800,
        SYSTEM_NOT_READY = 802,
        STREAM_CAPTURE_UNMATCHED = 903,
        STREAM_CAPTURE_WRONG_THREAD = 908,
        TIMEOUT = 909,
        GRAPH_EXEC_UPDATE_FAILURE = 910,
        INVALID_CLUSTER_SIZE = 912,
        FUNCTION_NOT_LOADED = 913,
        UNKNOWN = 999,
    }
}
