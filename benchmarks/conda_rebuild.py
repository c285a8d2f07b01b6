"""Times a rebuild of cuda-hello with warm caches, against rattler-build alone."""

import sys
from pathlib import Path

from benchmarks.timing import median_seconds
from cuda_farm.jobs.bundle import find_bundle
from cuda_farm.project import shipped_project

TARGET = 1.2


def main() -> None:
    sys.path.append(str(find_bundle("conda_build") / "scripts"))
    from farm_build.rattler_build import install

    tools, recipe = install(), str(shipped_project() / "conda_recipes/cuda-hello")
    bare = [str(tools / "rattler-build"), "build", "--recipe", recipe, "--output-dir", "out"]
    command = str(Path(sys.executable).with_name("cuda-farm"))
    peer, ours = median_seconds(
        bare,
        [command, "build", recipe, "--local", "--channel", "channel"],
        rounds=7,
        variables={"PATH": f"{tools}:/usr/bin:/bin"},
    )
    print(
        f"cuda-hello: rattler-build {peer:.1f} s, cuda-farm build --local {ours:.1f} s, "
        f"ratio {ours / peer:.2f} (target {TARGET})"
    )


if __name__ == "__main__":
    main()
