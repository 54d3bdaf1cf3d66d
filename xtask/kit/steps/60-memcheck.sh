# Every example under compute-sanitizer. Its reports of refused driver calls are off, since the driver
# tells the number of a kernel's parameters only by refusing to describe one more.
sanitizer=${COMPUTE_SANITIZER:-$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)}
if [[ -z $sanitizer ]]; then
    skip memcheck "compute-sanitizer was not found: set COMPUTE_SANITIZER"
    return
fi
for program in "$KIT"/examples/*; do
    check "memcheck-${program##*/}" "$sanitizer" --tool memcheck --report-api-errors no \
        --error-exitcode 1 "$program"
done
