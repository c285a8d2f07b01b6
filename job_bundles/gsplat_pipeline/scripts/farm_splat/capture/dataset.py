"""Writes a model as a COLMAP data set to train on: undistorted, upright and of unit size."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pycolmap
from PIL import Image

from cuda_farm.core.errors import FarmError
from cuda_farm.core.files import empty
from farm_splat.capture.frames import JPEG
from farm_splat.capture.pixels import UNREADABLE, open_photo, white_of
from farm_splat.layout import FULL_SIDE, MOST_IMAGES
from farm_splat.scene import IMAGES, Floats, Scene, camera_centres, fitted

THREADS = 4
SMALLEST_SIDE = 16


def write_dataset(
    model: pycolmap.Reconstruction,
    images: Path,
    folder: Path,
    downscale: float,
    *,
    shrunk: dict[str, float],
    total: int,
    method: str,
) -> None:
    """`downscale` is from the capture's own size, of which `shrunk` has been done already."""
    placed = sorted(map(model.image, model.reg_image_ids()), key=lambda image: image.name)
    if len(placed) > MOST_IMAGES:
        raise FarmError(f"The model has {len(placed):,} images, and the most is {MOST_IMAGES:,}.")
    model.transform(_levelling(_poses(placed), _points(model)))
    empty(folder)
    (folder / IMAGES).mkdir()
    names = [f"{number:04}.jpg" for number in range(1, len(placed) + 1)]
    white = white_of([_path_of(images, image) for image in placed])

    def undistort(image: pycolmap.Image, name: str) -> pycolmap.Camera:
        photo, camera = _undistorted(images, image, white)
        side = max(photo.size) * shrunk.get(image.name, 1) / downscale if downscale else FULL_SIDE
        size = fitted(photo.size, side)
        if min(size) < SMALLEST_SIDE:
            raise FarmError(
                f"ImageDownscaleFactor = {downscale:g} leaves {size[0]} by {size[1]} pixels. "
                "Use a smaller one."
            )
        photo = photo.resize(size, Image.Resampling.LANCZOS)
        photo.save(folder / IMAGES / name, **JPEG)  # type: ignore[arg-type]
        camera.rescale(*size)
        return camera

    with ThreadPoolExecutor(THREADS) as pool:
        cameras = list(pool.map(undistort, placed, names))
    scene = Scene(
        names=names,
        sizes=np.array([(camera.width, camera.height) for camera in cameras]),
        lenses=np.array([camera.calibration_matrix() for camera in cameras]),
        poses=_poses(placed),
        points=_points(model),
        colours=np.array([point.color for point in model.points3D.values()]),
        total_images=total,
        method=method,
        is_size_chosen=bool(downscale),
    )
    scene.save(folder)
    _write_for_other_trainers(scene, placed, cameras, folder)


def _poses(images: list[pycolmap.Image]) -> Floats:
    return np.array([[*image.cam_from_world().matrix(), (0, 0, 0, 1)] for image in images])


def _points(model: pycolmap.Reconstruction) -> Floats:
    return np.array([point.xyz for point in model.points3D.values()])


def _levelling(poses: Floats, points: Floats) -> pycolmap.Sim3d:
    """People tilt a camera but keep it level, so down is square to the cameras' x axes."""
    rights, held_down = poses[:, 0, :3], poses[:, 1, :3].mean(axis=0)
    # The second term decides where those axes are all alike, as on a straight walk.
    spread = rights.T @ rights / len(rights) - 0.02 * np.outer(held_down, held_down)
    axes = np.linalg.eigh(spread).eigenvectors
    down, right = axes[:, 0] * (1 if axes[:, 0] @ held_down >= 0 else -1), axes[:, 2]
    rotation = np.array([right, down, np.cross(right, down)])
    middle = np.median(points, axis=0)
    scale = 1 / np.median(np.linalg.norm(camera_centres(poses) - middle, axis=1))
    return pycolmap.Sim3d(scale, pycolmap.Rotation3d(rotation), -scale * rotation @ middle)


def _path_of(folder: Path, image: pycolmap.Image) -> Path:
    return folder / image.name.replace("\\", "/")


def _undistorted(
    folder: Path, image: pycolmap.Image, white: float
) -> tuple[Image.Image, pycolmap.Camera]:
    """COLMAP ignores EXIF orientation, so the pixels are taken as they are stored."""
    try:
        photo = open_photo(_path_of(folder, image), white)
    except UNREADABLE:
        raise FarmError(
            f"The model names {image.name}, which is missing from {folder.name} or isn't an image. "
            "COLMAP's text files cut a name at its first space."
        ) from None
    assert image.camera
    camera = pycolmap.Camera(image.camera.todict())
    if abs(photo.width * camera.height / photo.height / camera.width - 1) > 0.02:
        raise FarmError(
            f"{image.name} is {photo.width} by {photo.height} pixels, and its camera in the model "
            f"is {camera.width} by {camera.height}. Give the images that the model was made from."
        )
    camera.rescale(*photo.size)  # data sets often come with smaller copies
    bitmap = pycolmap.Bitmap.from_array(np.asarray(photo))
    # Without the bounds, a poorly fitted lens could double the size.
    options = pycolmap.UndistortCameraOptions(max_scale=1.0)
    bitmap, camera = pycolmap.undistort_image(options, bitmap, camera)
    return Image.fromarray(bitmap.to_array()), camera


def _write_for_other_trainers(
    scene: Scene, placed: list[pycolmap.Image], cameras: list[pycolmap.Camera], folder: Path
) -> None:
    """The same cameras and points in COLMAP's files, and nerfstudio's lists of the two parts."""
    model = pycolmap.Reconstruction()
    for number, (image, camera) in enumerate(zip(placed, cameras, strict=True), 1):
        camera.camera_id = number
        model.add_camera_with_trivial_rig(camera)
        copy = pycolmap.Image(name=scene.names[number - 1], camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(copy, image.cam_from_world())
    for point, colour in zip(scene.points, scene.colours, strict=True):
        model.add_point3D(point, pycolmap.Track(), colour)
    (folder / "sparse/0").mkdir(parents=True)
    model.write(folder / "sparse/0")
    parts = {"train": scene.trained_on, "val": scene.held_out, "test": scene.held_out}
    for part, numbers in parts.items():
        (folder / f"{part}_list.txt").write_text("".join(f"{scene.names[n]}\n" for n in numbers))
