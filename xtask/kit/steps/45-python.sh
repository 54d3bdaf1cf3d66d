# The Python package: its tests and examples side by side, and then its benchmark alone. The
# frameworks are those of PYTHON (default python3), with PYTHONPATH.
python=${PYTHON:-python3}
own=$KIT/python

has() {
    "$python" -c "import importlib.util as u, sys; sys.exit(not u.find_spec('$1'))" 2>/dev/null
}

# with MODULES NAME COMMAND...: as `check`, or skipped if one of the modules is missing.
with() {
    local module
    for module in $1; do
        has "$module" || { skip "$2" "$module is not installed" && return; }
    done
    check "${@:2}"
}

has pip || { skip python "$python is missing, or has no pip" && return; }
site=$(mktemp -d) || exit
trap 'rm -r "$site"' EXIT
check python-install "$python" -m pip install --no-index --target "$site" "$own"/*.whl || return 0
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}

pytest=("$python" -B -m pytest -v -rsfE --tb=short --durations=5 -p no:cacheprovider)
gpu=$own/tests/gpu
with "pytest numpy" python-cpu "${pytest[@]}" "$own/tests" --ignore "$gpu" &
for framework in torch cupy warp triton; do
    with "pytest $framework" "python-$framework" \
        "${pytest[@]}" "$gpu" --ignore "$gpu/test_torch.py" -k "$framework" &
done
with "pytest torch" python-torch-libraries "${pytest[@]}" "$gpu/test_torch.py" &
for name in power_iteration sampling; do
    with torch "python-$name" "$python" "$own/examples/$name.py" &
done
with torch python-distributed "$python" -m torch.distributed.run \
    --nproc-per-node=1 --master-addr=127.0.0.1 "$own/examples/distributed.py" &
wait

show python-bench "$python" -m graphloop.bench --json
