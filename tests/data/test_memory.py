"""Free memory, under the limits that containers and batch jobs set."""

from types import SimpleNamespace

import pytest

from leaveout._data import memory

HOST = 64_000


def version_2(group, limit, used=300):
    statistics = "anon 200\nactive_file 10\ninactive_file 40\n"
    files = {"memory.max": limit, "memory.current": used, "memory.stat": statistics}
    return {f"sys/fs/cgroup/{group}/{name}": text for name, text in files.items()}


def version_1(group, limit):
    statistics = "inactive_file 1\ntotal_active_file 10\ntotal_inactive_file 40\n"
    files = {"limit_in_bytes": limit, "usage_in_bytes": 300, "stat": statistics}
    return {f"sys/fs/cgroup/memory/{group}/memory.{name}": text for name, text in files.items()}


SYSTEMS = {
    "not Linux": (None, {}, HOST),
    "no limit": ("0::/", version_2("", "max"), HOST),
    "container": ("0::/", version_2("", 1000), 750),
    "batch job": ("0::/job/step", version_2("job", 1000) | version_2("job/step", "max"), 750),
    "past the limit": ("0::/", version_2("", 1000, used=2000), 0),
    "v1, no limit": ("4:memory:/\n0::/", version_1("", 2**63 - 4096), HOST),
    "v1 container": ("5:cpu,cpuacct:/\n4:memory:/docker/a:b", version_1("", 1000), 750),
    "v1 batch job": ("4:memory:/job", version_1("", 9000) | version_1("job", 1000), 750),
}


@pytest.mark.parametrize("name", SYSTEMS)
def test_free_memory(name, tmp_path, monkeypatch):
    groups, files, expected = SYSTEMS[name]
    for path, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(str(text))
    monkeypatch.setattr(memory, "_ROOT", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST))
    assert memory.free_memory() == expected
