"""A ray-traced scene with known cameras, and videos as phones write them."""

from fractions import Fraction

import av
import numpy as np
import pycolmap
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates

WIDTH, HEIGHT, FOCAL = 320, 240, 300
BOX = np.array([[-0.5, -0.9, -0.4], [0.5, 0, 0.4]])  # on the floor, which is y = 0; y is down
_noise = np.random.default_rng(0).normal(size=(3, 256, 256))
TEXTURE = 0.5 + sum(
    strength * gaussian_filter(noise, (0, width, width), mode="wrap")
    for strength, width, noise in ((0.7, 1.5, _noise[[0, 0, 0]]), (5, 12, _noise))
)


def true_poses(count=12):
    """World to camera, along an arc and looking at the box."""
    poses = []
    for number, angle in enumerate(np.linspace(0, 1.7, count)):
        centre = np.array([2.5 * np.sin(angle), -2 - 0.2 * (number % 2), -2.5 * np.cos(angle)])
        forward = (BOX.mean(axis=0) - centre) / np.linalg.norm(BOX.mean(axis=0) - centre)
        right = np.cross([0, 1, 0], forward) / np.hypot(forward[0], forward[2])
        rotation = np.array([right, np.cross(forward, right), forward])
        poses.append(np.block([[rotation, -rotation @ centre[:, None]], [0, 0, 0, 1]]))
    return np.array(poses)


def trace(pose):
    """The picture, and the point that each of its pixels shows."""
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5 - WIDTH / 2, np.arange(HEIGHT) + 0.5 - HEIGHT / 2)
    rays = np.stack([x, y, np.full_like(x, FOCAL)], axis=-1) @ pose[:3, :3]
    centre = np.linalg.inv(pose)[:3, 3]
    planes = (BOX[:, None, None] - centre) / rays
    enters, leaves = planes.min(axis=0).max(axis=-1), planes.max(axis=0).min(axis=-1)
    points = centre + rays * np.where(enters < leaves, enters, -centre[1] / rays[..., 1])[..., None]
    places = np.moveaxis(points @ [[40, 0], [30, -35], [0, 40]], -1, 0)
    colours = np.stack([map_coordinates(c, places, order=1, mode="grid-wrap") for c in TEXTURE], -1)
    colours[enters < leaves] *= [1.3, 0.7, 0.5]
    return (colours.clip(0, 1) * 255).astype(np.uint8), points


def write_solved(folder):
    """The scene as a COLMAP data set, with the true cameras."""
    for name in ("images/left side", "sparse/0"):
        (folder / name).mkdir(parents=True)
    model = pycolmap.Reconstruction()
    # As in public data sets, the model is of larger images than those that come with it.
    size = {"width": 2 * WIDTH, "height": 2 * HEIGHT, "params": [2 * FOCAL, WIDTH, HEIGHT]}
    model.add_camera_with_trivial_rig(pycolmap.Camera(camera_id=1, model="SIMPLE_PINHOLE", **size))
    for number, pose in enumerate(true_poses(), 1):
        pixels, points = trace(pose)
        Image.fromarray(pixels).save(folder / "images" / (name := f"left side/{number:02}.png"))
        image = pycolmap.Image(name=name, camera_id=1, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(pose[:3]))
        for place in np.ndindex(6, 8):
            pixel = (40 * place[0] + 3 * number, 40 * place[1] + 3 * number)
            model.add_point3D(points[pixel], pycolmap.Track(), pixels[pixel])
    model.write(folder / "sparse/0")
    return folder


def write_video(
    path, pictures, *, times=None, codec="libx264", rotation=0, mirror=False, hdr=None, **options
):
    """`times` are in milliseconds. `hdr` names a transfer, and makes it 10-bit BT.2020."""
    with av.open(str(path), "w", options=options) as container:
        settings = {"crf": "12", "preset": "ultrafast", "x265-params": "log-level=none"}
        stream = container.add_stream(codec, rate=30, options=settings)
        stream.codec_context.time_base = Fraction(1, 1000)
        stream.pix_fmt = "yuv420p10le" if hdr else "yuv420p"
        stream.set_display_rotation(rotation, hflip=mirror)
        for number, pixels in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            if not number:
                stream.width, stream.height = frame.width, frame.height
            if hdr:
                context = stream.codec_context
                if not number:
                    context.color_trc = {"pq": 16, "hlg": 18}[hdr]
                    context.color_primaries = context.colorspace = 9
                frame = frame.reformat(format="yuv420p10le", dst_colorspace="BT2020")
            frame.pts, frame.time_base = times[number] if times else 100 * number, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_capture(path):
    return write_video(path, (trace(pose)[0] for pose in true_poses()))
