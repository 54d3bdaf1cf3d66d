# Every example.
for program in "$KIT"/examples/*; do
    check "example-${program##*/}" "$program"
done
