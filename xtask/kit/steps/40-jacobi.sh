# The Jacobi solve. The backend is named, since the default would fall back to the CPU.
show jacobi "$KIT/bin/graphloop" jacobi --backend cuda
