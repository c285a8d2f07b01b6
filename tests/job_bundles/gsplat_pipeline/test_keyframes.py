"""Cameras that are found through keyframes, held to the true ones."""

import copy
from contextlib import closing

import numpy as np
import pycolmap
import pytest
from PIL import Image

from farm_splat.capture import keyframes, mapping, matches
from farm_splat.capture.frames import Chosen, FrameWriter
from farm_splat.scene import camera_centres
from tests.job_bundles.gsplat_pipeline.captures import trace, true_poses

# A slow walk, and then a quick one.
POSES = true_poses(60)[[*range(13), *range(22, 60, 9)]]


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """Its folder, its frames, their model and how that was found."""
    writer = FrameWriter(folder := tmp_path_factory.mktemp("frames"), downscale=0)
    for pose in POSES:
        writer.add(Chosen(image=Image.fromarray(trace(pose)[0]), origin=""))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keyframes, "LEAST_FRAMES", 10)
        found = mapping.solve(folder, writer.frames, is_video=True, scratch=folder)
    return folder, writer.frames, *found


def assert_all_in_their_true_places(model):
    images = sorted(map(model.image, model.reg_image_ids()), key=lambda image: image.name)
    found, true = np.array([image.projection_center() for image in images]), camera_centres(POSES)
    assert len(found) == len(true)
    assert np.abs(pycolmap.estimate_sim3d(found, true) * found - true).max() < 0.02


@pytest.mark.long
def test_a_slow_stretch_has_few_keyframes_and_every_frame_is_placed(walk):
    *_, model, method = walk
    mapped = sorted(int(each.name[:4]) - 1 for each in model.images.values() if each.num_points3D)
    assert method == f"by global mapping of {len(mapped)} keyframes"
    assert mapped[:4] == [0, 4, 8, 12]
    assert len(mapped) > 6
    assert_all_in_their_true_places(model)


@pytest.mark.long
def test_keyframes_that_share_no_points_with_the_others_are_placed_again(walk):
    folder, frames, model, _ = walk
    model = copy.deepcopy(model)
    island = [model.find_image_with_name(frames[number].name) for number in (4, 8)]
    for image in island:
        for index in image.get_observation_point2D_idxs():
            if image.point2D(index).has_point3D():
                model.delete_observation(image.image_id, index)
        image.frame.rig_from_world = pycolmap.Rigid3d()
    for index in range(100):
        track = pycolmap.Track([pycolmap.TrackElement(each.image_id, index) for each in island])
        model.add_point3D([0, 0, 1], track)

    with closing(matches.Matches(folder / "database.db", frames, 1)) as matched:
        keyframes.place_the_rest(model, matched)
    assert_all_in_their_true_places(model)


@pytest.mark.long
def test_all_frames_are_mapped_if_keyframes_leave_some_unplaced(walk, tmp_path, monkeypatch):
    folder, frames, *_ = walk
    monkeypatch.setattr(keyframes, "LEAST_FRAMES", 5)
    monkeypatch.setattr(mapping, "place_the_rest", lambda *_: None)
    model, method = mapping.solve(folder, frames[:9], is_video=True, scratch=tmp_path)
    assert (model.num_reg_images(), method) == (9, "by global mapping")
