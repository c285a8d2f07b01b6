"""The splat trainer's steps a second, against drawing the same splats and their gradients."""

import json
import time
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from farm_splat.scene import IMAGES, Scene
from farm_splat.training.splats import first_splats, render
from farm_splat.training.views import View
from tests.job_bundles.gsplat_pipeline.test_real_gpu import train


def compare(job, prepared, *, device, zoom, splats, steps):
    scene = _enlarged(prepared / "dataset", job.shared / "dataset", zoom=zoom, points=splats)
    peer = _draws_a_second(scene, device, steps // 10)  # first, since it may compile the kernels
    settings = {"Device": device, "Strategy": "mcmc", "MaxSplats": splats}
    metrics = train(job, job.shared, MaxNumIterations=steps, **settings)
    ours = steps / json.loads(job.file("details.json").read_text())["seconds"]["learning"]
    width, height = scene.sizes[0]
    return (
        f"{ours / peer:.2f}x: {ours:,.1f} steps/s, and drawing alone {peer:,.1f}, with "
        f"{metrics['splats']:,.0f} splats at {width} by {height} pixels; {metrics['psnr']:.1f} dB"
    )


def _enlarged(source, folder, *, zoom, points):
    """The tests' scene, at the size of a real one."""
    scene, chance = Scene.load(source), np.random.default_rng(0)
    (folder / IMAGES).mkdir(parents=True)
    for name, size in zip(scene.names, (zoom * scene.sizes).tolist(), strict=True):
        Image.open(source / IMAGES / name).resize(size).save(folder / IMAGES / name, quality=95)
    chosen = chance.integers(len(scene.points), size=points)
    scene = replace(
        scene,
        sizes=zoom * scene.sizes,
        lenses=np.diag([zoom, zoom, 1]) @ scene.lenses,
        points=scene.points[chosen] + chance.normal(0, 0.02, (points, 3)),
        colours=scene.colours[chosen],
    )
    scene.save(folder)
    return scene


def _draws_a_second(scene, device, count):
    first = first_splats(scene, most=len(scene.points), degree=3, opacity=0.5)
    splats = {name: each.to(device).requires_grad_() for name, each in first.items()}
    lens, pose = (torch.tensor(each[0]).float() for each in (scene.lenses, scene.poses))
    pixels = torch.zeros(*scene.sizes[0][::-1], 3)
    view = View(name="", pixels=pixels, lens=lens, pose=pose).to(device)

    def seconds_for(draws):
        started = time.perf_counter()
        for _ in range(draws):
            render(splats, view)[0].sum().backward()
        splats["means"].grad.sum().item()  # which waits for the GPU
        return time.perf_counter() - started

    seconds_for(2)
    return count / seconds_for(count)
