"""What a trial writes above its project, in its temporary folder and under a worker's `~`."""

import pytest

from cuda_farm.core.files import scan
from cuda_farm.worker.environments import side_folders
from tests.cuda_farm.worker.jobs import Job
from tests.cuda_farm.worker.test_checkpoints import on_another_worker, trial_states

WRITES = """
import tempfile
TEMP, HOME = Path(tempfile.gettempdir()), Path.home()
def write(path, text="mine"): path.parent.mkdir(parents=True, exist_ok=True); path.write_text(text)
"""
EVERYWHERE = """
places = [Path("../../results/a.txt"), Path("../../../../b.txt"), TEMP / "c/d.pt", HOME / "e/f.pt"]
if (SHARED / "written").exists():
    tell(found=[path.read_text() for path in (*places, Path("link.pt"))]); sys.exit()
for path in places: write(path)
write(private := Path(tempfile.mkdtemp(), "g.pt")); Path("link.pt").symlink_to(private)
(SHARED / "written").touch(); time.sleep(600)
"""


def on_a_worker(tmp_path, bucket, script, **parameters):
    (tmp_path / "home").mkdir(exist_ok=True)
    env = bucket.job() | {"HOME": str(tmp_path / "home")}
    return Job(tmp_path, WRITES + script, env=env, **parameters)


def stopped(job):
    process = job.start()
    job.await_file("written")
    process.terminate()
    job.wait(process, expect=143)
    return job


def delivered(job, trial="main"):
    return set(scan(job.file("", trial))) - {"output.log", "facts.json"}


@pytest.mark.long
def test_a_retry_finds_it_all_and_all_but_the_temporary_files_come_back(tmp_path, bucket):
    job = on_another_worker(stopped(on_a_worker(tmp_path, bucket, EVERYWHERE))).run()
    assert job.facts() == {"found": ["mine"] * 5}
    assert delivered(job) == {"results/a.txt", "b.txt", "home/e/f.pt", "link.pt"}
    assert not job.file("link.pt").is_symlink()
    assert "Dropped with its temporary folder: c/d.pt (4 bytes). To keep" in job.log
    assert not (tmp_path / "home/e").exists()
    [state] = trial_states(bucket)
    assert not [name for name in state["snapshots"][0]["files"] if name.startswith("temporary/")]


def test_caches_credentials_and_the_workers_own_files_are_never_collected(tmp_path, bucket):
    script = """
names = ".cache/hub/model.pt .aws/credentials .netrc nltk_data/a kaggle.json hf_token my-cache/b"
for name in [*names.split(), "venv/pyvenv.cfg", "datasets/new", "kept.txt"]: write(HOME / name)
for name in ("torchinductor_me/c", "gcp/credentials.json", "tmpa1b2c3d4.json", "kept.txt"):
    write(TEMP / name)
write(HOME / "project/key.pem", "BEGIN PRIVATE KEY")
assert (HOME / "datasets/old").read_text() == "theirs"
(SHARED / "written").touch(); time.sleep(600)
"""
    (tmp_path / "home/datasets").mkdir(parents=True)
    (tmp_path / "home/datasets/old").write_text("theirs")
    stopped(on_a_worker(tmp_path, bucket, script))
    [state] = trial_states(bucket)
    files = {
        name for name, entry in state["snapshots"][0]["files"].items() if "folder" not in entry
    }
    assert files == {"home/kept.txt", "temporary/kept.txt", "output.log"}
    assert (tmp_path / "home/.cache/hub/model.pt").exists()


@pytest.mark.long
def test_trials_get_none_of_each_others_files(tmp_path, bucket):
    script = """
import numpy
for folder in (HOME, TEMP, Path("../..")): write(folder / f"of-{ARGS['--n']}.txt")
time.sleep(0.5)
tell(seen=[len(list(folder.glob("of-*"))) for folder in (HOME, TEMP, Path("../.."))])
"""
    sweep = {"sweep": "grid: {n: [1, 2, 3, 4]}", "CoresPerTrial": 0.7}
    job = on_a_worker(tmp_path, bucket, script, **sweep).run()
    for n in range(1, 5):
        assert job.facts(f"trial-00{n}") == {"seen": [1, 1, 1]}
        assert delivered(job, f"trial-00{n}") == {f"of-{n}.txt", f"home/of-{n}.txt"}


def test_a_local_run_leaves_the_users_own_home_alone(tmp_path):
    job = Job(tmp_path, WRITES + "write(HOME / 'results/a.txt')", env={"HOME": str(tmp_path)}).run()
    assert (delivered(job), (tmp_path / "results/a.txt").read_text()) == (set(), "mine")


def test_unpacked_data_in_the_temporary_folder_is_not_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(side_folders, "MAX_TEMPORARY_FILES", 3)
    for name in ("data/1", "data/2", "data/a/3", "data/a/4", "run/model.pt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    folder = side_folders.Temporary(tmp_path)
    for changes in (folder.changes(), folder.changes()):
        assert [*changes.folders, *changes.files] == ["temporary/run", "temporary/run/model.pt"]
    assert folder.too_large == {"data"}


LINKS = """
write(Path("ckpt/3.pt")); write(TEMP / "export/m.pt"); write(Path("../up.pt")); write(OUT / "o.pt")
write(TEMP / "export/credentials.json")
links = {"latest": "ckpt", "last.pt": Path("ckpt/3.pt").resolve(), "export": TEMP / "export",
         "above.pt": "../up.pt", "output.pt": OUT / "o.pt", "ckpt/config.txt": "../config.txt",
         "data": SHARED, "nowhere": "gone"}
for name, target in links.items(): Path(name).symlink_to(target)
"""


@pytest.mark.parametrize("is_on_farm", [False, True])
def test_links_among_the_outputs_come_back_usable_or_are_named(tmp_path, bucket, is_on_farm):
    job = on_a_worker(tmp_path, bucket, LINKS) if is_on_farm else Job(tmp_path, WRITES + LINKS)
    (job.code / "config.txt").write_text("mine")
    job.run()
    names = ("latest/3.pt", "last.pt", "export/m.pt", "above.pt", "output.pt", "ckpt/config.txt")
    assert [job.file(name).read_text() for name in names] == ["mine"] * len(names)
    assert job.file("last.pt").is_symlink()
    assert job.file("latest").is_symlink() != is_on_farm
    assert not job.file("export/credentials.json").exists()
    assert f"don't come back: data -> {job.shared}, nowhere -> gone." in job.log


def test_a_link_to_the_latest_logs_is_no_second_training(tmp_path, bucket):
    script = """
    Path("logs/1").mkdir(parents=True); Path("logs/latest").symlink_to("1")
    Path("logs/1/metrics.csv").write_text("step,loss\\n1,2\\n2,1\\n")
    """
    job = Job(tmp_path, script, env=bucket.job()).run()
    assert job.file("logs/latest/metrics.csv").is_file()
    assert job.summary["metrics"] == {"loss": 1}
