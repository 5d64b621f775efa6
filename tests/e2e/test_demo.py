import re
import subprocess
import sys

from testbed import ROOT


def test_the_tour_shows_every_stage():
    tour = subprocess.run(
        [sys.executable, "-m", "demo", "--tour", "--products", "1000"], cwd=ROOT, capture_output=True, text=True
    )

    assert tour.returncode == 0, tour.stdout + tour.stderr
    for stage in ("origin", "memory", "filter", "postgres", "null", "tombstone"):
        assert f"detail={stage}" in tour.stdout
    after_rename = tour.stdout.partition("PATCH  /brands/3")[2]
    assert re.search(r"/products/52 .*detail=origin .*Acme", after_rename)
    assert re.search(r"/products/43 .*detail=memory", after_rename)
    assert re.search(r"/brands .*detail=origin .*Acme", after_rename)
    assert "100,000 got 404" in tour.stdout
