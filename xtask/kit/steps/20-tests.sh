# Every test program that has no step of its own. Of the conformance suite, only the part that
# needs this machine.
for program in "$KIT"/tests/*; do
    name=${program##*/}
    [[ $name == graphloop-failures ]] && continue
    filter=()
    [[ $name == graphloop-conformance ]] && filter=(cuda::)
    check "test-$name" "$program" "${filter[@]}"
done
