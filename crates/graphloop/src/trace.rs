//! A `tracing` span and, with the `nvtx` feature, an NVTX range around each stage.

/// Ends the stage when dropped.
pub(crate) struct Stage {
    _span: tracing::span::EnteredSpan,
    #[cfg(feature = "nvtx")]
    range: Option<i32>,
}

impl Stage {
    pub(crate) fn enter(span: tracing::Span, _name: &'static str) -> Self {
        Self {
            _span: span.entered(),
            #[cfg(feature = "nvtx")]
            range: is_profiled().then(|| nvtx::range_start!("graphloop {_name}")),
        }
    }
}

#[cfg(feature = "nvtx")]
impl Drop for Stage {
    fn drop(&mut self) {
        if let Some(range) = self.range {
            nvtx::range_end!(range);
        }
    }
}

/// Each range allocates its name, so none is made unless a tool has asked NVTX to load it.
#[cfg(feature = "nvtx")]
fn is_profiled() -> bool {
    static ASKED: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    *ASKED.get_or_init(|| std::env::var_os("NVTX_INJECTION64_PATH").is_some())
}

macro_rules! stage {
    ($name:literal) => {
        $crate::trace::Stage::enter(tracing::debug_span!(target: "graphloop", $name), $name)
    };
}
pub(crate) use stage;
