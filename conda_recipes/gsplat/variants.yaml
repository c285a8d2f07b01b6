# `cuda-farm build` replaces this with the compute capabilities of the farm's chips.
cuda_architectures: ["8.6 8.9"]
cuda_compiler: [cuda-nvcc]
cuda_compiler_version: ["12.9"]
c_compiler_version: ["14"]  # the newest that CUDA 12.9 takes
cxx_compiler_version: ["14"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
python: ["3.13"]
