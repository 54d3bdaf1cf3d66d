# Every test program that has no step of its own, side by side. Of the conformance suite, only the
# part that needs this machine, in a process for each profile and first letter.
for program in "$KIT"/tests/*; do
    name=${program##*/}
    [[ $name == graphloop-failures || $name == graphloop-conformance ]] || check "test-$name" "$program" &
done
conformance=$KIT/tests/graphloop-conformance
for group in $("$conformance" --list cuda:: | sed -nE 's/^(cuda::[^:]+::[a-z]).*/\1/p' | sort -u); do
    while (($(jobs -rp | wc -l) >= 10)); do wait -n; done
    check "conformance-${group//::/-}" "$conformance" "$group" &
done
wait

# Giving allocations their fixed memory has faulted only while other processes used the GPU.
for seed in {1..12}; do
    GRAPHLOOP_TEST_SEED=$seed GRAPHLOOP_TEST_CASES=96 check "allocations-in-a-crowd-$seed" \
        "$conformance" cuda::full::allocations::allocations_in_any_pattern &
done
wait
