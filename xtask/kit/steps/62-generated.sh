# gl.jit's generated kernels under compute-sanitizer: loops in each form, lanes, products, and
# PyTorch's samples of each operator. The runs go side by side.
sanitizer=${COMPUTE_SANITIZER:-$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)}
if [[ -z $sanitizer ]]; then
    skip generated "compute-sanitizer was not found: set COMPUTE_SANITIZER"
    return
fi
# shellcheck source=/dev/null
source "$KIT/python.sh" || return 0

# sanitize TOOL NAME FILE TESTS
sanitize() {
    with "pytest torch" "generated-$1-$2" "$sanitizer" --tool "$1" --report-api-errors no \
        --kernel-name kns=fused_kernel --error-exitcode 1 \
        "$python" -m pytest -q --tb=short -p no:cacheprovider "$own/tests/torch/$3" -k "cuda and ($4)"
}

# Without PyTorch's cache, the sanitizer knows where each tensor ends.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1 GRAPHLOOP_SAMPLES=1
for tool in memcheck racecheck; do
    for form in "(chosen or products)" block cluster grid; do
        sanitize $tool "${form//[^a-z]/}" test_jit_generated_alone.py "$form" &
    done
    sanitize $tool lanes test_jit_vmap.py "for_each_lane or block_each" &
    sanitize $tool inner-lanes test_jit_vmap_inside.py "goes_around or block_each" &
    sanitize $tool operators test_jit_generated_rules.py "agree and float32-0" &
done
wait
