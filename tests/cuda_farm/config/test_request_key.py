import shutil

from cuda_farm.config.request_key import keys_folder, own_public_key, private_key
from cuda_farm.jobs.planning.uploads.code_folder import Selection


def test_it_is_made_once_and_never_travels_with_a_project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    public = own_public_key()
    assert own_public_key() == private_key(public).public_key().public_bytes_raw().hex()
    (keys_folder().parent / "a-log.txt").write_text("of another job")
    shutil.copytree(keys_folder(), tmp_path / "copied")
    (tmp_path / "train.py").touch()
    code = Selection(tmp_path).of({tmp_path: True})
    assert list(map(str, code.sizes)) == ["train.py"]
