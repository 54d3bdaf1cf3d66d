# Every example under compute-sanitizer. COMPUTE_SANITIZER names it, if it is not in a usual place.
sanitizer=${COMPUTE_SANITIZER:-$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)}
if [[ -z $sanitizer ]]; then
    skip memcheck "compute-sanitizer was not found: set COMPUTE_SANITIZER"
    return
fi
for program in "$KIT"/examples/*; do
    check "memcheck-${program##*/}" "$sanitizer" --tool memcheck --error-exitcode 1 "$program"
done
