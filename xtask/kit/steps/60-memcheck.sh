# Every example under compute-sanitizer: COMPUTE_SANITIZER, or the machine's, or else the kit's.
sanitizer=${COMPUTE_SANITIZER:-$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)}
if [[ -z $sanitizer && -f $KIT/compute-sanitizer.tar.gz ]]; then
    unpacked=$(mktemp -d) || exit
    trap 'rm -r "$unpacked"' EXIT
    tar -xzf "$KIT/compute-sanitizer.tar.gz" -C "$unpacked" || exit
    sanitizer=$unpacked/compute-sanitizer
elif [[ -z $sanitizer ]]; then
    skip memcheck "compute-sanitizer was not found: set COMPUTE_SANITIZER"
    return
fi
for program in "$KIT"/examples/*; do
    check "memcheck-${program##*/}" "$sanitizer" --tool memcheck --error-exitcode 1 "$program"
done
