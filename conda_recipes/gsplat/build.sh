set -euo pipefail

# pip runs setup.py even to download, and checks the hash first.
BUILD_NO_CUDA=1 env -u PIP_NO_INDEX "$PYTHON" -m pip download --no-deps --no-build-isolation \
  --no-binary gsplat --require-hashes -r "$RECIPE_DIR/sources.txt"
tar -xf "gsplat-$PKG_VERSION.tar.gz"
cd "gsplat-$PKG_VERSION"

# `&` binds tighter than `==`, so opacities were never reset.
sed -i 's/== 0 & step > 0/== 0 and step > 0/' gsplat/strategy/default.py
# One bad opacity marked every splat as invalid.
sed -i 's/(opacities)\.any(dim=0)/(opacities)/' gsplat/exporter.py
# Nothing is compiled on a worker, so it needs no build tool.
sed -i '/^ *"ninja",$/d' setup.py

export TORCH_CUDA_ARCH_LIST="$CUDA_ARCHITECTURES+PTX"
# One compiler can take 4 GiB.
by_memory=$(awk '/MemAvailable/ { print int($2 / 2^22) }' /proc/meminfo)
export MAX_JOBS=$((by_memory < 1 ? 1 : by_memory < CPU_COUNT ? by_memory : CPU_COUNT))
"$PYTHON" -m pip install --verbose --no-deps --no-build-isolation .
rm -rf "$SP_DIR/gsplat/cuda/csrc"
