# The Python package's benchmark, alone.
# shellcheck source=/dev/null
source "$KIT/python.sh" || return 0

# All its rows are one program.
TIMEOUT=$((3 * TIMEOUT)) check python-bench bash -c '"${@:2}" >"$1"' - "$LOGS/python-bench.json" \
    "$python" -m graphloop.bench --json
sed 's/^/    /' "$LOGS/python-bench.json"

# figures MODULES PROGRAM
figures() {
    with "$1" "bench-$2" "$python" -m "graphloop.bench.$2"
    [[ ! -f $LOGS/bench-$2.log ]] || sed 's/^/    /' "$LOGS/bench-$2.log"
}
figures torch jit_call
figures "torch transformers" jit_decoder
figures torch long_gradient
