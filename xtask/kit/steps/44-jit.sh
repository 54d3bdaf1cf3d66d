# gl.jit's tests, on all processors if pytest-xdist is installed.
# shellcheck source=/dev/null
source "$KIT/python.sh" || return 0

pytest=("$python" -m pytest -v -rsfE --tb=short --durations=10 -p no:cacheprovider)
has xdist && pytest+=(-n "$(env -u OMP_NUM_THREADS nproc)" --dist worksteal)
export TORCHINDUCTOR_COMPILE_THREADS=1 OMP_NUM_THREADS=1
# The IR's tests, and those with "cpu" in their names, need no GPU.
with "pytest torch" python-jit "${pytest[@]}" "$own"/tests/torch/test_jit_*.py \
    "$own"/tests/libraries/test_{training,torchscript}.py \
    -k "not cpu and not test_jit_ir"
