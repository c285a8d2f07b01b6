"""Times a rebuild of cuda-hello with warm caches, against rattler-build alone."""

import importlib
import sys
from pathlib import Path

from benchmarks.timing import median_seconds
from cuda_farm.jobs.planning.bundle import find_bundle
from cuda_farm.project.locations import shipped_project

TARGET = 1.2


def main() -> None:
    sys.path.append(str(find_bundle("conda_build") / "scripts"))
    tools = importlib.import_module("farm_build.rattler_build").install()
    recipe = str(shipped_project() / "conda_recipes/cuda-hello")
    bare = [str(tools / "rattler-build"), "build", "--recipe", recipe, "--output-dir", "out"]
    command = str(Path(sys.executable).with_name("cuda-farm"))
    bundle = find_bundle("conda_build")
    # What a worker runs. Each run starts in a new folder, which the shell gives as $PWD.
    step = [sys.executable, str(bundle / "worker.pyz"), "tool", str(bundle / "scripts/tools.txt")]
    step += [str(bundle / "scripts/build_package.py"), f"RecipeDir={recipe}"]
    step += [
        "RecipeFile=recipe.yaml",
        "CudaArchitectures=8.6 8.9",
        "DependencyChannels=conda-forge",
    ]
    peer, on_worker, ours = median_seconds(
        bare,
        ["sh", "-c", 'exec "$@" "Session=$PWD" "Channel=$PWD/channel"', "sh", *step],
        [command, "build", recipe, "--local", "--channel", "channel"],
        rounds=7,
        variables={"PATH": f"{tools}:/usr/bin:/bin"},
    )
    for name, seconds in (("the bundle's step", on_worker), ("cuda-farm build --local", ours)):
        print(
            f"cuda-hello: rattler-build {peer:.2f} s, {name} {seconds:.2f} s, "
            f"ratio {seconds / peer:.2f} (target {TARGET})"
        )


if __name__ == "__main__":
    main()
