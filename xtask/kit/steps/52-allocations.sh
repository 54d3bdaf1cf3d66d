# Programs that allocate in their loops: candle's tests, and two solvers beside the host's own loop.
check candle-tests "$KIT/candle/tests" --test-threads 1
show bench-candle "$KIT/candle/example"
LD_LIBRARY_PATH=$KIT/c/prefix/lib:$LD_LIBRARY_PATH show bench-pagerank "$KIT/c/pagerank"
