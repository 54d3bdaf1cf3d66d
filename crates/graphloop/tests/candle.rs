//! candle's tensors in graphs. The program links to the CUDA driver, and so needs a GPU.

use anyhow::Result;
use candle_core::{D, DType, Device, Tensor, Var};
use graphloop::candle::{buffer, capture, capture_with, stream};
use graphloop::{ErrorKind, Loop, Lowering, Options, Stream};

fn ramp(rows: usize, columns: usize, device: &Device) -> Result<Tensor> {
    let values = (0..rows * columns).map(|at| (at * at % 23) as f32 / 23.0);
    Ok(Tensor::from_iter(values, device)?.reshape((rows, columns))?)
}

/// Strides, products, reductions, indexing and constants, with temporaries as state and conditions.
fn program(s: &Stream, weights: &Tensor, passes: &Tensor, out: &Var) -> graphloop::Result<()> {
    let (x, left) = (Var::from_tensor(&weights.sin()?)?, Var::from_tensor(passes)?);
    s.while_loop("outer", buffer::<f32>(&left)?.greater(0.0), Loop::capped(20), |s| {
        let scores = x.t()?.matmul(weights)?.tanh()?;
        let best = scores.argmax(D::Minus1)?;
        // Nothing but this buffer holds the tensor.
        let is_late = buffer::<u8>(&left.lt(3.0)?)?;
        let offset = Tensor::new(0.25f32, x.device())?;
        s.if_else(
            "late",
            &is_late,
            |_| Ok(x.set(&x.index_select(&best, 1)?.broadcast_add(&offset)?)?),
            |_| Ok(x.set(&x.matmul(&scores)?.broadcast_div(&scores.sum_keepdim(0)?)?)?),
        )?;
        Ok(left.set(&(left.as_tensor() - 1.0)?)?)
    })?;
    Ok(out.set(&x)?)
}

#[test]
fn a_graph_gives_the_bits_of_the_direct_run_under_every_lowering() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let (weights, passes) = (ramp(24, 16, &device)?, Var::new(0f32, &device)?);
    let out = Var::zeros((24, 16), DType::F32, &device)?;
    let body = |s: &Stream| program(s, &weights, &passes.detach(), &out);
    for lowering in [Lowering::Auto, Lowering::Native, Lowering::Host] {
        let graph = capture_with(&device, &Options::new().lowering(lowering), body)?;
        for count in [5u8, 0, 2] {
            passes.set(&Tensor::new(f32::from(count), &device)?)?;
            body(&stream(&device)?)?;
            let expected = out.to_vec2::<f32>()?;
            out.set(&out.zeros_like()?)?;
            assert_eq!(graph.launch()?.wait()?.loops[0].iterations, u64::from(count));
            assert_eq!(out.to_vec2::<f32>()?, expected);
        }
        let plan = graph.explain();
        let is_hosted = plan.entries.iter().any(|entry| entry.lowering == Lowering::Host);
        assert_eq!(is_hosted, lowering == Lowering::Host, "{plan}");
    }
    Ok(())
}

#[test]
fn candles_kernels_are_adopted() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let x = Var::new(1f32, &device)?;
    let graph = capture_with(&device, &Options::new().lowering(Lowering::Guarded), |s| {
        x.set(&x.ones_like()?)?;
        let double = |_: &Stream| Ok(x.set(&(x.as_tensor() * 2.0)?)?);
        s.while_loop("", buffer::<f32>(&x)?.less(1000.0), Loop::capped(64), double).map(drop)
    })?;
    graph.launch()?.wait()?;
    assert_eq!(x.to_scalar::<f32>()?, 1024.0);
    assert!(graph.schedule().contains("affine_f32, as its twin"));
    Ok(())
}

#[test]
fn a_tensor_that_is_replaced_is_refused_and_the_device_stays_usable() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let going = Tensor::new(1u8, &device)?;
    for (is_made_before, in_loop) in [(true, true), (true, false), (false, true)] {
        let mut earlier = Tensor::new(&[1f32], &device)?;
        let graph = capture(&device, |s| {
            let mut own = (!is_made_before).then(|| earlier.copy()).transpose()?;
            let x = own.as_mut().unwrap_or(&mut earlier);
            let mut double = |_: &Stream| Ok((&*x * 2.0).map(|new| *x = new)?);
            match in_loop {
                true => s.while_loop("", &buffer::<u8>(&going)?, Loop::capped(3), double).map(drop),
                false => double(s),
            }
        });
        let error = graph.expect_err("it must be refused");
        assert!(error.to_string().contains("in place"), "{error}");
        earlier.slice_set(&earlier.ones_like()?, 0, 0)?;
        assert_eq!(earlier.to_vec1::<f32>()?, [1.0]);
        drop(earlier);
        assert_eq!((&going * 2.0)?.to_scalar::<u8>()?, 2);
    }
    Ok(())
}

#[test]
fn what_cannot_be_recorded_or_be_a_condition_is_named() -> Result<()> {
    let says = |error: graphloop::Error, kind, words| {
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    };
    let (device, invalid) = (Device::new_cuda(0)?, ErrorKind::InvalidArgument);
    let x = ramp(2, 3, &device)?;
    says(capture(&Device::Cpu, |_| Ok(())).unwrap_err(), invalid, "no CUDA device");
    says(buffer::<f32>(&x.t()?).unwrap_err(), invalid, "not contiguous");
    says(buffer::<f64>(&x).unwrap_err(), invalid, "F32");
    let reads = |_: &Stream| Ok(x.to_vec2::<f32>().map(drop)?);
    says(capture(&device, reads).unwrap_err(), ErrorKind::Other, "during CUDA graph capture");
    let draws = |_: &Stream| Ok(x.randn_like(0.0, 1.0).map(drop)?);
    says(capture(&device, draws).unwrap_err(), ErrorKind::Capture, "random numbers");
    let tracking = Device::new_cuda_with_stream(0)?;
    says(capture(&tracking, |_| Ok(())).unwrap_err(), ErrorKind::Capture, "event_tracking");
    Ok(())
}
