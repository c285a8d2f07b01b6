# `cuda-farm build` replaces this with the compute capabilities of the farm's chips.
cuda_architectures: ["8.6 8.9"]
cuda_compiler: [cuda-nvcc]
cuda_compiler_version: ["12.9"]
cxx_compiler_version: ["14"]  # the newest that CUDA 12.9 takes
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]  # workers have glibc 2.34, and can't run what a newer one built
