"""Recipes that need nothing from a public channel."""

import json


def write_recipe(folder, name, *, says="hello", needs=(), before="true", test=None, **build):
    """Its one command runs those of `needs`, then prints `says`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "command").write_text("\n".join(["#!/bin/sh", *needs, f"echo {says}\n"]))
    script = [before, "mkdir -p $PREFIX/bin", f"cp command $PREFIX/bin/{name}"]
    recipe = {
        "package": {"name": name, "version": "1.10"},
        "source": {"path": "."},
        "build": {"script": script} | build,
        "requirements": {"host": list(needs), "run": list(needs)},
        "tests": [{"script": [test or name]}],
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe, indent=1))
    return folder
