# Programs that allocate in their loops: candle's tests, and two solvers beside the host's own loop.
unpacked=$(mktemp -d) || exit
trap 'rm -r "$unpacked"' EXIT
tar -xf "$KIT/candle.tar.xz" -C "$unpacked" --strip-components 1 || exit
check candle-tests "$unpacked/tests" --test-threads 1
show bench-candle "$unpacked/example"
LD_LIBRARY_PATH=$KIT/c/prefix/lib:$LD_LIBRARY_PATH show bench-pagerank "$KIT/c/pagerank"
