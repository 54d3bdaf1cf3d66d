# The Python package: its tests and examples, side by side.
# shellcheck source=/dev/null
source "$KIT/python.sh" || return 0

pytest=("$python" -B -m pytest -v -rsfE --tb=short --durations=5 -p no:cacheprovider)
has pytest_timeout && pytest+=(--timeout=120)
tests=$own/tests

# beside MODULES NAME COMMAND...: as `with`, in the background once there is room. Many of these
# mostly wait for the GPU, so there is room for more than one to a processor.
processors=$(env -u OMP_NUM_THREADS nproc)
beside() {
    while (($(jobs -rp | wc -l) >= processors * 3 / 2)); do wait -n; done
    with "$@" &
}

# Whatever compiles takes longest, and so starts first.
beside "torch torchdiffeq" python-jit_dopri5 "$python" "$own/examples/jit_dopri5.py"
beside "torch transformers" python-jit_llama "$python" "$own/examples/jit_llama.py"
beside torch python-distributed "$python" -m torch.distributed.run \
    --nproc-per-node=1 --master-addr=127.0.0.1 "$own/examples/distributed.py"
port=29511
for name in distributed jit_ranks; do
    beside torch "python-two-ranks-$name" \
        bash "$own/examples/two_ranks.sh" $((port++)) "$python" "$own/examples/$name.py"
done
# This fills Warp's cache for the benchmark.
beside warp python-warp-cg "$python" -m graphloop.bench --case warp-cg
for name in power_iteration sampling jit_cg jit_newton jit_training jit_equilibrium; do
    beside torch "python-$name" "$python" "$own/examples/$name.py"
done
beside warp python-warp_loop "$python" "$own/examples/warp_loop.py"

# Each file is a process, and one whose tests all take the fixture `lib` is one for each framework.
# A file needs what it imports with `importorskip` at its top.
for file in "$tests"/gpu/test_*.py; do
    name=python-$(basename "$file" .py | cut -d _ -f 2- | tr _ -)
    needs=$(sed -nE 's/^(\w+ = )?pytest\.importorskip\("(\w+).*/\2/p' "$file")
    if ! grep -E '^def test_' "$file" | grep -qvw lib; then
        for framework in torch cupy warp; do
            beside "pytest $framework" "$name-$framework" "${pytest[@]}" "$file" -k "$framework"
        done
    else
        beside "pytest $needs" "$name" "${pytest[@]}" "$file"
    fi
done
beside "pytest numpy" python-cpu "${pytest[@]}" "$tests" --ignore "$tests/gpu" --ignore "$tests/torch" \
    --ignore "$tests/libraries"
beside "pytest torch" python-torch-cpu "${pytest[@]}" "$tests/torch" --ignore-glob "$tests/torch/test_jit_*"
wait
