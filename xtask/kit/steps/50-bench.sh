# The benchmark.
show bench "$KIT/bin/graphloop" bench --backend cuda
