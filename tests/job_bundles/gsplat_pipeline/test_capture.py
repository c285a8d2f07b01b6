"""Frames and Cameras, on captures as people bring them."""

import io
import json
import shutil
import wave

import cv2
import numpy as np
import pycolmap
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter

import extract_frames
from benchmarks.splat_gpu import with_the_same_held_out
from cuda_farm.core.layout import RUN_KEY, STATE
from farm_splat.capture import mapping, matches
from farm_splat.capture.not_photos import only_photos
from farm_splat.capture.pairs import choose_pairs
from farm_splat.capture.video import choose_frames
from farm_splat.scene import Scene
from farm_splat.timing import step_seconds
from tests.job_bundles.gsplat_pipeline.captures import (
    trace,
    true_poses,
    write_capture,
    write_solved,
    write_video,
)
from tests.job_bundles.gsplat_pipeline.steps import parameters, prepare

PICTURE = trace(true_poses()[0])[0]


def difference(image, pixels):
    return np.abs(np.asarray(image, float) - pixels).mean()


def test_the_sharpest_frame_of_each_stretch_of_time_is_taken(tmp_path):
    # Ten frames in the first second, and then two a second.
    times = [*range(0, 1000, 100), *range(1000, 6000, 500)]
    sharp = [300, 1500, 2000, 3500, 4000, 5000]
    pictures = [gaussian_filter(PICTURE, (2 * (t not in sharp),) * 2 + (0,)) for t in times]
    video = write_video(tmp_path / "v.mp4", pictures, times=times)
    assert [each.origin for each in choose_frames(video, 6)] == [f"{t / 1e3:.2f} s" for t in sharp]


@pytest.mark.parametrize("rotation", [-90, 90, 180])
def test_a_portrait_hevc_video_comes_out_upright(tmp_path, rotation):
    stored = np.ascontiguousarray(np.rot90(PICTURE, -rotation // 90))
    video = write_video(tmp_path / "é 100%d.MOV", [stored] * 6, codec="libx265", rotation=rotation)
    assert difference(next(choose_frames(video, 0)).image, PICTURE) < 5


def test_a_mirrored_video_is_shown_as_a_player_would(tmp_path):
    video = write_video(tmp_path / "selfie.mp4", [PICTURE] * 6, mirror=True)
    assert difference(next(choose_frames(video, 0)).image, PICTURE[:, ::-1]) < 5


def test_joined_clips_whose_clocks_disagree_are_still_spread_evenly(tmp_path):
    clip = write_video(tmp_path / "a.ts", [PICTURE] * 12).read_bytes()
    (joined := tmp_path / "joined.ts").write_bytes(clip * 3)
    assert len(list(choose_frames(joined, 9))) == 9


def test_the_users_own_frames_and_data_set_are_never_replaced(tmp_path):
    for name in ("frames", "dataset"):
        (own := tmp_path / name / name / "photo.jpg").parent.mkdir(parents=True)
        own.touch()
        assert f"already has {name}/" in prepare(tmp_path / name, InputImageDir=own.parent)
        assert own.exists()


@pytest.mark.long
@pytest.mark.parametrize("transfer", ["hlg", "pq"])
def test_hdr_is_tone_mapped(tmp_path, transfer):
    pale = np.full((64, 64, 3), (150, 120, 110), np.uint8)
    video = write_video(tmp_path / "v.mov", [pale] * 6, codec="libx265", hdr=transfer)
    red, green, blue = np.asarray(next(choose_frames(video, 0)).image)[32, 32].astype(int)
    # Taken as it is stored, the colour would stay washed out, with a difference of 30.
    assert red - green > 36
    assert red > green > blue > 40


@pytest.mark.long
def test_photos_of_every_kind_with_stray_files(tmp_path):
    (folder := tmp_path / "Fotos é").mkdir()
    image, exif = Image.fromarray(PICTURE), Image.Exif()
    exif[274] = 6
    image.rotate(90, expand=True).save(folder / "IMG_1.JPG", exif=exif, quality=95)
    image.convert("RGBA").save(folder / "IMG_2.Png")
    image.resize((640, 480)).save(folder / "IMG_9.jpeg", quality=95)
    image.save(folder / "IMG_10.HEIC", quality=90)
    image.convert("CMYK").save(folder / "IMG_11.tif")
    Image.fromarray(PICTURE[..., 1].astype(np.uint16) << 8).save(folder / "IMG_12.png")
    for name in ("._IMG_1.JPG", "Thumbs.db", "notes.txt", "IMG_3.AAE", "broken.jpg"):
        (folder / name).write_bytes(b"x")
    extract_frames.main(parameters(tmp_path / "out", InputImageDir=folder))
    frames = json.loads((tmp_path / "out/frames/frames.json").read_text())["frames"]
    assert [int(frame["origin"][4:].partition(".")[0]) for frame in frames] == [1, 2, 9, 10, 11, 12]
    assert len({frame["camera"] for frame in frames}) == 2
    for frame in frames:
        with Image.open(tmp_path / "out/frames" / frame["name"]) as saved:
            assert difference(np.asarray(saved.resize(image.size))[..., 1], PICTURE[..., 1]) < 4


def frames_of(folder, output, **given):
    extract_frames.main(parameters(output, InputImageDir=folder, **given))
    frames = json.loads((output / "frames/frames.json").read_text())["frames"]
    return {
        each["origin"]: np.array(Image.open(output / "frames" / each["name"])) for each in frames
    }


@pytest.mark.parametrize(
    ("photo", "stray", "kind"),
    [
        ("N.jpg", "N.jpg.mask.png", "mask"),
        ("images/N.jpg", "Masks/N.png", "mask"),
        ("african mask N.jpg", "sam/x_N.png", "mask"),
        ("rgb/N.jpg", "z/N.png", "depth"),
        ("images/N.jpg", "images_2/N.jpg", "smaller"),
        ("IMG_N.jpg", "IMG_N_small.png", "smaller"),
        ("N.jpg", "N_all.png", "depth"),
    ],
)
def test_what_lies_among_the_photos_and_is_none_is_left_out(tmp_path, capsys, photo, stray, kind):
    for n in range(6):
        image = Image.fromarray(np.roll(PICTURE, 20 * n, axis=1))
        other = {
            "mask": image.convert("L").point(lambda v: 255 * (v > 99)),
            "depth": image.convert("L"),
        }
        for name, content in ((photo, image), (stray, other.get(kind) or image.reduce(2))):
            (path := tmp_path / "in" / name.replace("N", str(n))).parent.mkdir(0o777, True, True)
            content.save(path)
    if "/" in stray and "/" not in photo:  # subfolders wouldn't be looked at
        for path in (tmp_path / "in").glob("*/*"):
            path.rename(tmp_path / "in" / path.name)
    frames = frames_of(tmp_path / "in", tmp_path / "out")
    assert list(frames) == [photo.rpartition("/")[2].replace("N", str(n)) for n in range(6)]
    assert difference(next(iter(frames.values())), PICTURE) < 4
    assert "Left out " in capsys.readouterr().out


def test_two_cameras_that_number_their_photos_alike_are_both_kept(tmp_path):
    for n in range(8):
        (folder := tmp_path / f"camera {n % 2}").mkdir(exist_ok=True)
        Image.fromarray(np.roll(PICTURE, 9 * n, axis=1)).reduce(1 + n % 2).save(
            folder / f"{n // 2}.png"
        )
    assert len(only_photos(paths := sorted(tmp_path.glob("*/*")))) == len(paths)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("kind", "white"), [("f4", 1), ("f4", 255), ("u2", 4095), ("u2", 65535)])
def test_pixels_of_any_depth_keep_their_brightness(tmp_path, channels, kind, white):
    pictures = [(PICTURE if channels == 3 else PICTURE[..., 1]) / dim for dim in (1, 1, 1, 1, 1, 5)]
    for n, picture in enumerate(pictures):
        assert cv2.imwrite(
            str(tmp_path / f"{n}.tif"),
            ((picture[..., ::-1] if channels == 3 else picture) * white / 255).astype(kind),
            [cv2.IMWRITE_TIFF_COMPRESSION, 1],
        )
    for frame, picture in zip(
        frames_of(tmp_path, tmp_path / "out").values(), pictures, strict=True
    ):
        assert difference(frame if channels == 3 else frame[..., 1], picture) < 4


def silence():
    with wave.open(content := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16000))
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "options", "change", "message"),
    [
        ("a.mp4", {}, lambda _: b"Shopping list\n" * 99, "a.mp4 isn't a video"),
        ("a.mov", {}, lambda _: b"", "a.mov isn't a video"),
        ("a.mov", {}, lambda _: silence(), "it has no pictures"),
        ("a.mov", {}, lambda data: data[: len(data) // 2], "a.mov is cut short"),
        ("a.mp4", {"movflags": "faststart"}, lambda data: data[:-20_000], "a.mp4 is cut short"),
        ("a.mkv", {}, lambda data: data[: len(data) // 2], "a.mkv is cut short"),
    ],
)
def test_a_bad_video_is_named(tmp_path, name, options, change, message):
    pictures = [np.roll(PICTURE, 40 * n, axis=n % 2) for n in range(40)]
    video = write_video(tmp_path / name, pictures, **options)
    video.write_bytes(change(video.read_bytes()))
    assert message in prepare(tmp_path / "out", InputVideoFile=video)


def test_too_few_frames(tmp_path):
    video = write_video(tmp_path / "a.mp4", [PICTURE] * 3)
    assert "only 3 images, and a splat needs at" in prepare(tmp_path / "o", InputVideoFile=video)


def test_unrelated_images_stop_with_the_count_and_advice(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (8, 96, 128, 3), np.uint8)
    problem = prepare(tmp_path / "out", InputVideoFile=write_video(tmp_path / "a.mp4", noise))
    assert problem.startswith("Only 0 of 8 images could be placed")
    assert "Walk slowly around" in problem
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["status"], summary["reason"]) == ("failed", problem)
    assert summary["name"] == "Gaussian splat"
    assert "Only 0 of 8 images could be placed" in (tmp_path / "out/report.html").read_text()


def test_a_refusal_leaves_another_runs_report_alone(tmp_path):
    (tmp_path / STATE / "local-1" / RUN_KEY).parent.mkdir(parents=True)
    (tmp_path / STATE / "local-1" / RUN_KEY).touch()
    assert "Give a capture" in prepare(tmp_path)
    assert not (tmp_path / "summary.json").exists()


@pytest.mark.long
def test_a_resumed_run_does_not_count_the_first_runs_steps(prepared, tmp_path):
    out = shutil.copytree(prepared, tmp_path / "out")
    assert list(step_seconds(out)) == ["Frames", "Cameras"]
    assert prepare(out, Resume=out) is None
    assert step_seconds(out) == {}


@pytest.mark.long
def test_incremental_mapping_takes_over_from_a_poor_global_model(tmp_path, monkeypatch):
    monkeypatch.setattr(mapping.pycolmap, "global_mapping", lambda *_: {})
    monkeypatch.setattr(matches, "FEATURES", 400)
    assert prepare(tmp_path / "out", InputVideoFile=write_capture(tmp_path / "a.mp4")) is None
    scene = Scene.load(tmp_path / "out/dataset")
    assert (len(scene.names), scene.method) == (12, "by incremental mapping")


def test_an_image_at_another_scale_is_not_counted_as_placed():
    model = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(num_frames_per_rig=5))
    placed = model.num_reg_images()
    model.image(1).frame.rig_from_world = pycolmap.Rigid3d(pycolmap.Rotation3d(), [0, 0, 1e7])
    mapping.drop_strays(model)
    assert model.num_reg_images() == placed - 1


def test_a_long_video_is_matched_along_its_path_and_where_it_meets_itself():
    places = np.random.default_rng(0).integers(0, 60, (150, 40, 128), np.uint8)
    pairs = choose_pairs(200, lambda n: places[n % 150], is_video=True)
    assert {(n, n + 1) for n in range(199)} | {(n, n + 150) for n in range(50)} <= pairs
    assert len(pairs) <= 15 * 200


def test_a_delivered_data_set_is_an_input_too(prepared, tmp_path):
    assert prepare(tmp_path / "out", InputImageDir=prepared / "dataset") is None
    again, first = (Scene.load(folder / "dataset") for folder in (tmp_path / "out", prepared))
    assert again.lenses == pytest.approx(first.lenses)
    assert first.lenses[0] == pytest.approx(np.array([[60, 0, 32], [0, 60, 24], [0, 0, 1]]))


@pytest.mark.long
def test_a_solved_data_set_that_lacks_an_image(tmp_path):
    solved = write_solved(tmp_path / "solved")
    shutil.rmtree(solved / "images/left side")
    assert "names left side/01.png, which is missing" in prepare(
        tmp_path / "o", InputImageDir=solved
    )


def test_the_gpu_benchmark_gives_the_reference_trainer_our_held_out_image(prepared, tmp_path):
    renamed = with_the_same_held_out(prepared / "dataset", tmp_path)
    assert (renamed / "images/0000.jpg").resolve().name == "0005.jpg"
    names = [image.name for image in pycolmap.Reconstruction(renamed / "sparse/0").images.values()]
    assert sorted(names) == sorted(path.name for path in (renamed / "images").iterdir())
