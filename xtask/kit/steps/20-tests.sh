# Every test program. Of the conformance suite, only the part that needs this machine.
for program in "$KIT"/tests/*; do
    name=${program##*/}
    filter=()
    [[ $name == graphloop-conformance ]] && filter=(cuda::)
    check "test-$name" "$program" "${filter[@]}"
done
