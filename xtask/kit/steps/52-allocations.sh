# Programs that allocate in their loops: candle's tests, and two solvers beside the host's own loop.
unpacked=$(mktemp -d) || exit
trap 'rm -r "$unpacked"' EXIT
cp "$KIT"/candle/*.gz "$unpacked" && gunzip "$unpacked"/*.gz && chmod +x "$unpacked"/* || exit
check candle-tests "$unpacked/tests" --test-threads 1
show bench-candle "$unpacked/example"
LD_LIBRARY_PATH=$KIT/c/prefix/lib:$LD_LIBRARY_PATH show bench-pagerank "$KIT/c/pagerank"
