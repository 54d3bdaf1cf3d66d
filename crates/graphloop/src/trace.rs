//! A `tracing` span and, with the `nvtx` feature, an NVTX range around each stage.

/// Ends the stage when dropped.
pub(crate) struct Stage {
    _span: tracing::span::EnteredSpan,
    #[cfg(feature = "nvtx")]
    range: i32,
}

impl Stage {
    pub(crate) fn enter(span: tracing::Span, _name: &'static str) -> Self {
        Self {
            _span: span.entered(),
            #[cfg(feature = "nvtx")]
            range: nvtx::range_start!("graphloop {_name}"),
        }
    }
}

#[cfg(feature = "nvtx")]
impl Drop for Stage {
    fn drop(&mut self) {
        let range = self.range;
        nvtx::range_end!(range);
    }
}

macro_rules! stage {
    ($name:literal) => {
        $crate::trace::Stage::enter(tracing::debug_span!(target: "graphloop", $name), $name)
    };
}
pub(crate) use stage;
