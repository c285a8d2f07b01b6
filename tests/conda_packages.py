"""Publishes tiny conda packages to a channel in the rehearsal cloud."""

import hashlib
import io
import json
import tarfile

from cuda_farm.constructs.channel import INDEX_KEY


def publish(s3, bucket, name, version):
    """The package holds one command, which prints its name and version."""
    record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": []}
    record |= {"subdir": "noarch", "noarch": "generic"}
    paths = [{"_path": f"bin/{name}", "path_type": "hardlink"}]
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:bz2") as tar:
        for path, text in {
            "info/index.json": json.dumps(record),
            "info/paths.json": json.dumps({"paths_version": 1, "paths": paths}),
            f"bin/{name}": f"#!/bin/sh\necho {name} {version}\n",
        }.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    content, filename = archive.getvalue(), f"{name}-{version}-0.tar.bz2"
    s3.put_object(Bucket=bucket, Key=INDEX_KEY.replace("repodata.json", filename), Body=content)
    index = json.load(s3.get_object(Bucket=bucket, Key=INDEX_KEY)["Body"])
    index["packages"][filename] = record | {"sha256": hashlib.sha256(content).hexdigest()}
    s3.put_object(Bucket=bucket, Key=INDEX_KEY, Body=json.dumps(index))
